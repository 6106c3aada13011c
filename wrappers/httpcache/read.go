package httpcache

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/identity"
	"github.com/reconcilethrottle/reconcile-throttle/internal/loader"
)

const (
	// maxSharedWait is how long a request may keep identical ones waiting. They are then sent
	// themselves, so that one connection that hangs does not stop all the workers.
	maxSharedWait = 10 * time.Second
	// tooLargeLifetime is how long a request is passed on after its body has turned out too large.
	// A body that does not announce its length would otherwise be copied in vain each time.
	tooLargeLifetime = 10 * time.Minute
)

// A read is one GET or HEAD that the cache may be able to answer.
type read struct {
	cache *Cache
	req   *http.Request
	id    identity.Request

	upstream     string
	reuse        time.Duration // zero if the upstream has none
	asksForToken bool
	hostWrites   *atomic.Uint64

	// These are set if the request is sent.
	sent   time.Time
	writes uint64
	leads  *loader.Load[*answer] // nil unless others may be waiting for it
}

// loadKey keeps a read that comes after a write from joining one that was sent before it.
type loadKey struct {
	id     identity.ID
	writes uint64
}

func (c *Cache) newRead(req *http.Request, settings *engine.Settings) *read {
	r := &read{cache: c, req: req, id: identity.Of(req), upstream: c.upstreamOf(req), hostWrites: c.writes.of(req)}
	r.asksForToken = c.store.isTokenRequest(req)
	if !r.asksForToken { // a token has a lifetime of its own
		r.reuse = settings.Reuse(r.upstream)
	}
	return r
}

func (r *read) do() (*http.Response, error) {
	ctx, stored := r.req.Context(), r.cache.store.get(r.id.ID)
	if stored != nil && stored.tooLarge {
		r.cache.results[bypass].Inc()
		return r.cache.send(r.req)
	}
	if ctx.Value(freshKey{}) != nil || ctx.Err() != nil {
		return r.fetch(stored)
	}
	if r.mayUse(stored) {
		return r.replay(stored, hit), nil
	}
	if r.reuse == 0 && !r.asksForToken {
		return r.fetch(stored)
	}
	return r.share(ctx)
}

// mayUse reports whether an answer, which may be nil, can be given without asking the upstream.
func (r *read) mayUse(a *answer) bool {
	switch {
	case a == nil || a.tooLarge:
		return false
	case !a.until.IsZero():
		return r.cache.store.isCurrentHandshake(a)
	}
	return time.Since(a.sent) < r.reuse && a.writes == r.hostWrites.Load()
}

func (r *read) replay(a *answer, as result) *http.Response {
	r.cache.results[as].Inc()
	r.cache.engine.Cached(r.req.Context())
	return a.replay(r.req)
}

// share sends the request for all that are identical, or waits for the one that is in flight.
// If that gives nothing to share, as when its caller cancels, each of the others sends its own.
func (r *read) share(ctx context.Context) (*http.Response, error) {
	key := loadKey{id: r.id.ID}
	patience := maxSharedWait
	if !r.asksForToken {
		key.writes = r.hostWrites.Load()
		patience = min(patience, r.reuse)
	}
	load, leads := r.cache.loads.Join(key)
	if leads {
		r.leads = load
	} else if a, _ := load.WaitUntil(ctx, load.Started.Add(patience)); r.mayUse(a) {
		if isRefusal(a.code, a.header) {
			r.cache.engine.Hold(ctx, r.upstream)
		}
		return r.replay(a, shared), nil
	}
	stored := r.cache.store.get(r.id.ID) // one may have come since the last look
	if ctx.Err() == nil && r.mayUse(stored) {
		r.finish(stored)
		return r.replay(stored, hit), nil
	}
	return r.fetch(stored)
}

// finish gives an answer, which may be nil, to those who wait for this read. It is called once.
func (r *read) finish(a *answer) {
	if r.leads != nil {
		r.leads.Finish(a)
	}
}

// fetch sends the request. stored is its last answer, or nil.
func (r *read) fetch(stored *answer) (*http.Response, error) {
	r.sent, r.writes = time.Now(), r.hostWrites.Load()
	outcome, copying := miss, false
	defer func() { // also on a panic
		r.cache.results[outcome].Inc()
		if !copying {
			r.finish(nil)
		}
	}()
	resp, confirmed, err := r.cache.revalidate(r.req, stored)
	if err != nil || resp == nil {
		return resp, err
	}
	keeps := r.isWorthKeeping(resp)
	resp.Request = r.req
	if confirmed {
		outcome = revalidated
	}
	refused := isRefusal(resp.StatusCode, resp.Header)
	// A refusal or a failure says nothing against the stored answer, whose ETag will be of use again.
	saysNothing := refused || resp.StatusCode >= http.StatusInternalServerError
	renews := confirmed && keeps
	if stored != nil && !saysNothing && !renews {
		r.cache.store.drop(r.id.ID)
	}
	if !keeps {
		return resp, nil
	}

	a := newAnswer(resp, refused)
	a.sent, a.writes, copying = r.sent, r.writes, true
	switch {
	case confirmed:
		a.body, a.mayHidePage = stored.body, stored.mayHidePage
		r.keep(a)
	case resp.Body == http.NoBody || r.req.Method == http.MethodHead:
		r.complete(a, nil, nil)
	default:
		record(resp, r.cache.store, func(body []byte, err error) { r.complete(a, body, err) })
	}
	return resp, nil
}

// isWorthKeeping reports whether a copy of a response can be made, and could serve another request.
func (r *read) isWorthKeeping(resp *http.Response) bool {
	isTooLarge := resp.ContentLength > r.cache.store.maxBody && r.req.Method != http.MethodHead
	if isTooLarge || !r.hasUse(resp) || isPrivate(resp.Header) || !canBeCopied(resp) {
		return false
	}
	if resp.Request == nil || resp.Request == r.req || resp.Request.URL == nil {
		return true
	}
	if identity.Of(resp.Request).Credential == r.id.Credential {
		return true
	}
	r.cache.warnInside.Do(func() {
		r.cache.engine.Log.Info("The HTTP cache keeps no answers to requests that get a credential inside it. "+
			"Wrap the cache in the authenticator, and not the authenticator in the cache.", "upstream", r.upstream)
	})
	return false
}

func (r *read) hasUse(resp *http.Response) bool {
	switch {
	case isRefusal(resp.StatusCode, resp.Header):
		return r.leads != nil && r.reuse > 0
	case resp.StatusCode != http.StatusOK:
		return isChallenge(r.req, r.id, resp)
	case r.asksForToken || r.reuse > 0:
		return true
	}
	condition, _ := conditionFor(r.req, resp.Header)
	return condition != ""
}

// complete gives an answer its body, which says what else is to be known about it.
func (r *read) complete(a *answer, body []byte, err error) {
	if errors.Is(err, errTooLarge) && a.code == http.StatusOK {
		r.cache.store.put(r.id.ID, &answer{tooLarge: true, sent: a.sent, until: time.Now().Add(tooLargeLifetime)})
	}
	if err != nil {
		r.finish(nil)
		return
	}
	a.body = body
	switch {
	case isRefusal(a.code, a.header):
		r.finish(a)
		return
	case a.code == http.StatusUnauthorized:
		a.until = a.sent.Add(challengeLifetime)
	case r.asksForToken:
		if !r.cache.store.acceptToken(a) {
			r.finish(nil)
			return
		}
	default:
		if condition, _ := conditionFor(r.req, a.header); condition != "" {
			a.mayHidePage = mayBeFullLastPage(r.req.URL, a)
		}
	}
	r.keep(a)
}

func (r *read) keep(a *answer) {
	if !r.cache.closed.Load() {
		r.cache.store.put(r.id.ID, a)
	}
	r.finish(a)
}

// isRefusal knows the refusals that need no body to be told. Any other is a failure like the rest,
// and Transport brings back the key of each request that gets it.
func isRefusal(status int, header http.Header) bool {
	return status >= http.StatusForbidden && httplimit.Reply{Status: status, Header: header}.Refused(time.Now())
}

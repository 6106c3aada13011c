package httpcache

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/loader"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// Cache is an [http.RoundTripper] that saves requests. Make one with [New].
// It is safe for concurrent use.
type Cache struct {
	next   http.RoundTripper // wrappers.Transport around the user's
	engine *engine.Engine    // nil with no Throttle, and then all below is unused

	upstreamOf func(*http.Request) string
	store      *store
	loads      loader.Group[loadKey, *answer]
	writes     writeCounts
	closed     atomic.Bool

	results    [len(resultNames)]prometheus.Counter
	warnInside sync.Once
}

// A result is what became of a request.
type result int

const (
	hit         result = iota // answered from memory
	shared                    // answered by another's request
	revalidated               // sent, and answered with a 304
	miss                      // sent, and answered otherwise or not at all
	bypass                    // sent, as one that the cache never answers
)

var resultNames = [...]string{hit: "hit", shared: "shared", revalidated: "revalidated", miss: "miss", bypass: "bypass"}

// New returns a cache in front of [wrappers.Transport], which gets the same arguments.
// It must be closed after use. With a nil t, or while t observes, no request changes.
//
// Put whatever adds credentials outside the cache, so that it sees them. Make one cache for
// each next, since next may hold a credential of its own, such as a client certificate.
func New(t *throttle.Throttle, next http.RoundTripper, opts ...wrappers.TransportOption) *Cache {
	c := &Cache{next: wrappers.Transport(t, next, opts...)}
	if t == nil {
		return c
	}
	c.engine = engine.Of(t)
	c.upstreamOf = c.next.(interface{ UpstreamOf(*http.Request) string }).UpstreamOf
	c.store = newStore(c.engine.Settings().HTTPCacheSize)
	for r, name := range resultNames {
		c.results[r] = c.engine.Metrics.HTTPCacheRequests(name)
	}
	return c
}

type freshKey struct{}

// Fresh makes the requests with the returned context reach the upstream. Use it for a read that
// decides a write, or that checks a registry's health. Later requests may reuse its answer.
func Fresh(ctx context.Context) context.Context {
	return context.WithValue(ctx, freshKey{}, true)
}

// RoundTrip implements [http.RoundTripper].
func (c *Cache) RoundTrip(req *http.Request) (*http.Response, error) {
	if c.engine == nil || req.URL == nil {
		return c.next.RoundTrip(req)
	}
	settings := c.engine.Settings()
	if isWrite(req) {
		c.results[bypass].Inc()
		return c.write(req, settings)
	}
	if settings.Observe || c.closed.Load() || !isPlainRead(req) {
		c.results[bypass].Inc()
		return c.send(req)
	}
	return c.newRead(req, settings).do()
}

// send is the one way to the upstream, so that no rejected token goes unseen.
func (c *Cache) send(req *http.Request) (*http.Response, error) {
	resp, err := c.next.RoundTrip(req)
	if err == nil && resp != nil {
		c.store.noteRejection(req, resp)
	}
	return resp, err
}

// Close drops the cache's contents and stops its goroutine. Requests in progress
// go on, and later ones go straight to [wrappers.Transport]. Closing twice is fine.
func (c *Cache) Close() {
	c.closed.Store(true)
	if c.store != nil {
		c.store.close()
	}
}

// CloseIdleConnections lets [http.Client.CloseIdleConnections] through.
func (c *Cache) CloseIdleConnections() {
	(&http.Client{Transport: c.next}).CloseIdleConnections()
}

// WrappedRoundTripper lets client-go find the transport underneath.
func (c *Cache) WrappedRoundTripper() http.RoundTripper { return c.next }

package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// world is the registry and the record of one run.
type world struct {
	scenario
	seed     uint64
	began    time.Time
	all      []*object          // in the order of their events
	byName   map[string]*object // names are unique across tenants
	finished chan struct{}      // closed when every timed object has succeeded

	mu      sync.Mutex
	rule    limit
	quotas  map[tenantQuota]limit
	seated  int             // requests that are being served now
	left    int             // timed objects that have not succeeded
	longest time.Duration   // the longest wait of a timed object that has
	done    []time.Duration // when each of those first succeeded
	refused []time.Duration // when each 429 was sent
}

// tenantQuota names the limit that one of the scenario's troubles sets for one tenant.
type tenantQuota struct{ trouble, tenant int }

func newWorld(s scenario, seed uint64) *world {
	w := &world{
		scenario: s, seed: seed, began: time.Now(), all: s.populate(seed), byName: map[string]*object{},
		finished: make(chan struct{}), rule: s.newLimit(), quotas: map[tenantQuota]limit{},
	}
	for _, o := range w.all {
		w.byName[o.key.Name] = o
		if o.timed {
			w.left++
		}
	}
	return w
}

func (w *world) now() time.Duration { return time.Since(w.began) }

// keys returns the objects that are queued at the start, in order.
func (w *world) keys() (keys []reconcile.Request) {
	for _, o := range w.all {
		if o.event == 0 {
			keys = append(keys, o.key)
		}
	}
	return keys
}

// sendEvents queues each of the other objects when its time comes.
func (w *world) sendEvents(ctx context.Context, q queue) {
	for _, o := range w.all {
		if o.event == 0 {
			continue
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(o.event - w.now()):
			w.note(o, "event")
			q.Add(o.key)
		}
	}
}

// note adds a line to the trace, if there is one.
func (w *world) note(o *object, what string) {
	if w.trace != nil {
		w.trace(w.now(), o.key.String()+" "+what)
	}
}

// spend sleeps for d, give or take half.
func (w *world) spend(o *object, d time.Duration) {
	w.mu.Lock()
	d = time.Duration(float64(d) * (0.5 + o.delays.Float64()))
	w.mu.Unlock()
	time.Sleep(d)
}

// RoundTrip is the registry.
func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	o := w.byName[req.URL.Path[1:]]
	resp := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
	served, retryAfter := w.admit(o)
	switch {
	case served:
		w.note(o, "200")
		defer w.unseat()
	case retryAfter > 0:
		header := strconv.Itoa(int(math.Ceil(retryAfter.Seconds())))
		resp.StatusCode = http.StatusTooManyRequests
		resp.Header = http.Header{"Retry-After": {header}}
		w.note(o, "429 Retry-After: "+header)
	default:
		resp.StatusCode = http.StatusTooManyRequests
		w.note(o, "429")
	}
	latency := cmp.Or(w.latency, requestTime)
	if !served && w.seats > 0 {
		latency = min(latency, requestTime) // the slow part is what needs the seat
	}
	w.spend(o, latency)
	return resp, nil
}

// admit decides and records one request. A request that is served takes a seat.
func (w *world) admit(o *object) (served bool, retryAfter time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.now()
	o.excuse(now, now)
	served, retryAfter = w.decide(o, now)
	if served {
		w.seated++
	} else {
		w.refused = append(w.refused, now)
	}
	return served, retryAfter
}

func (w *world) unseat() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seated--
}

// decide asks the scenario's troubles in order, then its seats, then its limit.
func (w *world) decide(o *object, now time.Duration) (served bool, retryAfter time.Duration) {
	if o.doomed {
		return false, 0
	}
	for i, t := range w.troubles {
		switch {
		case !t.hits(o, now):
		case t.quota != nil:
			name := tenantQuota{i, o.tenant}
			if w.quotas[name] == nil {
				w.quotas[name] = t.quota()
			}
			if ok, wait := w.quotas[name].admit(now.Seconds()); !ok {
				return false, w.hint(wait)
			}
		case t.share == 1:
			return false, min(t.retryAfter, t.end()-now)
		case o.luck.Float64() < t.share:
			retryAfter = min(t.retryAfter, t.end()-now)
			if w.excuseHints {
				o.excuse(now, now+retryAfter)
			}
			return false, retryAfter
		}
	}
	if w.seats > 0 && w.seated == w.seats {
		return false, w.hint(1)
	}
	served, wait := w.rule.admit(now.Seconds())
	return served, w.hint(wait)
}

// hint is the Retry-After for a limit that will serve again in so many seconds.
func (w *world) hint(wait float64) time.Duration {
	if !w.hints {
		return 0
	}
	return seconds(wait)
}

var errRefused = errors.New("failed to obtain root manifest: toomanyrequests")

// reconciler makes its requests in a row, and flattens errors as real ones do.
func (w *world) reconciler(client http.RoundTripper) reconcile.Reconciler {
	_, noTransport := client.(*world)
	return reconcile.Func(func(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
		o := w.byName[key.Name]
		if err := o.fetch(ctx, client, w.quoteHints && noTransport); err != nil {
			return reconcile.Result{}, fmt.Errorf("failed to look up release image: %v", err)
		}
		w.spend(o, cmp.Or(w.work, workTime))
		w.succeed(o)
		return reconcile.Result{}, nil
	})
}

// fetch makes the object's requests, and stops at the first that fails.
func (o *object) fetch(ctx context.Context, client http.RoundTripper, quoteHints bool) error {
	req := must(http.NewRequestWithContext(ctx, http.MethodGet, "https://"+o.host+"/"+o.key.Name, nil))
	for range o.requests {
		resp, err := client.RoundTrip(req)
		switch {
		case err != nil:
			return err
		case resp.StatusCode == http.StatusOK:
		case quoteHints && resp.Header.Get("Retry-After") != "":
			return fmt.Errorf("%w, retry after %ss", errRefused, resp.Header.Get("Retry-After"))
		default:
			return errRefused
		}
	}
	return nil
}

func (w *world) succeed(o *object) {
	w.note(o, "done")
	w.mu.Lock()
	defer w.mu.Unlock()
	if o.good || !o.timed {
		return
	}
	o.good = true
	w.longest = max(w.longest, o.waited(w.now()))
	w.done = append(w.done, w.now())
	w.left--
	if w.left == 0 {
		close(w.finished)
	}
}

// await waits for the timed objects to succeed, and returns the longest that one
// waited. It gives up as soon as one has waited for patience.
func (w *world) await(patience time.Duration) (longest time.Duration, gaveUp bool) {
	for _, o := range w.all {
		for waited, waiting := w.waiting(o); waiting; waited, waiting = w.waiting(o) {
			if waited >= patience {
				return patience, true
			}
			select {
			case <-w.finished:
			case <-time.After(patience - waited):
			}
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.longest, false
}

func (w *world) waiting(o *object) (waited time.Duration, waiting bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return o.waited(w.now()), o.timed && !o.good
}

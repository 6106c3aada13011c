package imagecache

import (
	"context"
	"errors"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/reconcilethrottle/reconcile-throttle/internal/loader"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

var errClosed = errors.New("the cache is closed")

// Cache remembers what a fetch function returned for each image. Make one with
// [New]. It is safe for concurrent use.
type Cache[T any] struct {
	*config
	fetch func(ctx context.Context, image string, pullSecret []byte) (T, error)
	clone func(T) T   // may be nil
	weigh func(T) int // may be nil

	parsed   *otter.Cache[string, query]      // by spelling, since parsing costs more than the rest of a hit
	values   *otter.Cache[key, entry[T]]      // with a resolver, these are by digest and shared by all secrets
	digests  *otter.Cache[key, entry[string]] // the resolver's answers, which say what digest a secret may read
	failures *otter.Cache[key, *failure]      // those of a moment ago, by the key of one secret
	loads    loader.Group[key, outcome[T]]

	lookups  map[string]prometheus.Counter // by result; empty with no Throttle
	staleLog rate.Sometimes
}

// New returns a cache around fetch, which must be closed after use. The name is
// the one used in metrics and errors. With a nil t there is no breaker and there
// are no metrics, and the settings are the defaults.
//
// fetch is given a full reference with either a tag or a digest, such as
// docker.io/library/nginx:latest. Its context has the values of one caller's,
// and ends when it returns, so return data and not a client's lazy handle.
//
// New panics if the function given to [WithClone] or [WithWeight] is not for T, which the
// compiler cannot check. If an option has a bad value, every lookup returns an error that says why.
func New[T any](t *throttle.Throttle, name string, fetch func(ctx context.Context, image string, pullSecret []byte) (T, error), opts ...Option) *Cache[T] {
	c := &Cache[T]{config: newConfig(t, name, opts), fetch: fetch, staleLog: rate.Sometimes{Interval: 10 * time.Minute}}
	c.clone = typed[func(T) T](c.config, "WithClone", c.cloneFunc)
	c.weigh = typed[func(T) int](c.config, "WithWeight", c.weighFunc)
	c.require(fetch != nil, "the fetch function is nil")
	if c.engine != nil {
		c.lookups = map[string]prometheus.Counter{}
		for _, result := range []string{"hit", "miss", "stale", "error"} {
			c.lookups[result] = c.engine.Metrics.Lookups(c.name, result)
		}
	}
	c.makeTables()
	if c.invalid != nil {
		c.stop(c.wrap(c.invalid))
		c.Close()
	}
	return c
}

// Lookup returns the value for an image, and calls the registry if it has none
// that is fresh. Callers share the value and must not change it, unless the
// cache has [WithClone].
//
// Errors from fetch and the resolver are passed on. If the registry is throttling
// and there is no stale value, the key of a wrapped reconcile waits for it and
// runs again, whatever the reconciler returns.
//
// A malformed reference, one over 1024 bytes and a pull secret over 1 MiB are
// refused without a call.
func (c *Cache[T]) Lookup(ctx context.Context, image string, pullSecret []byte) (T, error) {
	value, result, err := c.lookup(ctx, image, pullSecret)
	if counter := c.lookups[result]; counter != nil {
		counter.Inc()
	}
	if err == nil && c.clone != nil {
		value = c.clone(value)
	}
	return value, err
}

func (c *Cache[T]) lookup(ctx context.Context, image string, secret []byte) (none T, result string, err error) {
	if c.lifetime.Err() != nil {
		return none, "error", context.Cause(c.lifetime)
	}
	q, err := c.newQuery(image, secret)
	if err != nil {
		return none, "error", c.wrap(err)
	}
	last, state := c.peek(q)
	if state == fresh {
		return last, "hit", nil
	}
	value, f := c.load(ctx, q, state == stale)
	switch {
	case f == nil:
		return value, "miss", nil
	case state == stale && f.allowsStale:
		c.staleLog.Do(func() {
			c.log.Info("Serving a stale image lookup", "cache", c.name, "image", q.image, "cause", f.err.Error())
		})
		return last, "stale", nil
	}
	c.requeueIfThrottled(ctx, q.upstream, f)
	return none, "error", f.err
}

// Close cancels the calls in progress, stops the cache's goroutines and drops
// its contents. Lookups that are waiting, and all later ones, return an error.
// It does not wait for a fetch that ignores its context. Closing twice is fine.
func (c *Cache[T]) Close() {
	c.stop(c.wrap(errClosed))
	c.failures.StopAllGoroutines()
	c.failures.InvalidateAll()
	c.digests.InvalidateAll()
	c.values.InvalidateAll()
	c.parsed.InvalidateAll()
}

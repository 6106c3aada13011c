package imagecache

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/time/rate"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

const (
	// maxSecretBytes is the most that a Kubernetes Secret can hold.
	maxSecretBytes = 1 << 20
	maskedInterval = 10 * time.Minute
)

var errClosed = errors.New("the cache is closed")

// Cache remembers what a fetch function returned for each image. Make one with
// [New]. It is safe for concurrent use.
type Cache[T any] struct {
	*config
	clone    func(T) T
	counters counters
	broken   atomic.Pointer[error] // why every lookup fails: bad options, or Close
	masked   rate.Sometimes        // logs the errors that callers do not get to see

	parsed *otter.Cache[string, ref] // by spelling, since parsing costs more than the rest of a hit
	values *loader[T]

	// With a resolver, values are kept by digest for everyone, and these say which
	// of them a secret may have. They differ while a moved tag is being fetched.
	resolved *loader[string]                  // the resolver's latest answer
	served   *otter.Cache[key, entry[string]] // the latest answer that led to a value
}

// credential is the hash of a pull secret. The zero value stands for everyone.
type credential [sha256.Size]byte

// key is a canonical reference, and whose view of it is meant.
type key struct {
	image string
	owner credential
}

// query is one lookup.
type query struct {
	ref
	key        key
	secret     []byte
	credential credential
	hasStale   bool      // whether there is a value to fall back on
	began      time.Time // when it began to wait
}

// New returns a cache around fetch, which must be closed after use. The name is
// the one used in metrics and errors. With a nil t there is no breaker and there
// are no metrics, and the settings are the defaults.
//
// fetch is given a full reference with either a tag or a digest, such as
// docker.io/library/nginx:latest. Its context has the values of one caller's,
// and ends when it returns, so return data and not a client's lazy handle.
//
// If an option is wrong, every lookup returns an error that says why.
func New[T any](t *throttle.Throttle, name string, fetch func(ctx context.Context, image string, pullSecret []byte) (T, error), opts ...Option) *Cache[T] {
	c := &Cache[T]{config: newConfig(t, name, opts), masked: rate.Sometimes{Interval: maskedInterval}}
	c.counters = newCounters(c.engine, c.name)
	c.clone = typed[func(T) T](c.config, "WithClone", c.cloneFunc)
	weigh := typed[func(T) int](c.config, "WithWeight", c.weighFunc)
	c.require(fetch != nil, "the fetch function is nil")

	c.parsed = newTable[string, ref](c.maxRecords)
	c.served = newTable[key, entry[string]](c.maxRecords)
	c.values = newLoader(c.config, fetch, c.capacity, weigh, c.forget)
	c.resolved = newLoader(c.config, c.pin, c.maxRecords, nil, c.forget)
	if c.invalid != nil {
		c.stop(c.invalid)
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
	c.counters.count(result)
	if err == nil && c.clone != nil {
		value = c.clone(value)
	}
	return value, err
}

// Close cancels the calls in progress, stops the cache's goroutines and drops
// its contents. Lookups that are waiting, and all later ones, return an error.
// It does not wait for a fetch that ignores its context. Closing twice is fine.
func (c *Cache[T]) Close() { c.stop(errClosed) }

func (c *Cache[T]) stop(reason error) {
	err := c.wrap(reason)
	c.broken.Store(&err)
	c.values.close(err)
	c.resolved.close(err)
	c.served.InvalidateAll()
	c.parsed.InvalidateAll()
}

func (c *Cache[T]) lookup(ctx context.Context, image string, secret []byte) (T, result, error) {
	var none T
	if err := c.broken.Load(); err != nil {
		return none, resultError, *err
	}
	q, err := c.newQuery(image, secret)
	if err != nil {
		return none, resultError, c.wrap(err)
	}
	last, state := c.peek(q)
	if state == fresh {
		return last, resultHit, nil
	}
	q.hasStale, q.began = state == stale, time.Now()
	value, f := c.load(ctx, q)
	switch {
	case f == nil:
		return value, resultMiss, nil
	case q.hasStale && f.maskable():
		if f.kind == unknown {
			c.masked.Do(func() {
				c.log.Info("Serving a stale image lookup after an error of unknown kind", "cache", c.name, "image", q.image, "cause", fmt.Sprint(f.err))
			})
		}
		return last, resultStale, nil
	case f.refusedBy != "":
		c.engine.Hold(ctx, f.refusedBy)
	}
	return none, resultError, f.err
}

func (c *Cache[T]) newQuery(image string, secret []byte) (query, error) {
	if len(secret) > maxSecretBytes {
		return query{}, fmt.Errorf("the pull secret has %d bytes, and the limit is %d", len(secret), maxSecretBytes)
	}
	r, err := parseCached(c.parsed, image)
	if err != nil {
		return query{}, err
	}
	q := query{ref: r, key: key{image: r.image}, secret: secret, credential: sha256.Sum256(secret)}
	if !c.shared {
		q.key.owner = q.credential
	}
	return q, nil
}

// resolves reports whether q needs the resolver, to follow a tag or to check a secret.
func (c *Cache[T]) resolves(q query) bool {
	return c.resolve != nil && (!c.shared || !isDigest(q.image))
}

// peek returns the last good value for q, without waiting for anything.
func (c *Cache[T]) peek(q query) (value T, state freshness) {
	if !c.resolves(q) {
		if e, ok := c.values.table.GetIfPresent(q.key); ok {
			return e.value, e.freshness(c.config)
		}
	} else if digest, ok := c.served.GetIfPresent(q.key); ok {
		if e, ok := c.values.table.GetIfPresent(key{image: digest.value}); ok {
			return e.value, digest.freshness(c.config)
		}
	}
	return value, absent
}

// load gets a fresh value for q. A resolved tag is fetched by its digest, so
// that it does not matter if the tag moves in between.
func (c *Cache[T]) load(ctx context.Context, q query) (value T, _ *failure) {
	if !c.resolves(q) {
		e, f := c.values.get(ctx, q.key, q)
		return e.value, f
	}
	digest, f := c.resolved.get(ctx, q.key, q)
	if f != nil {
		return value, f
	}
	e, f := c.values.get(ctx, key{image: digest.value}, q)
	if f == nil {
		c.served.Set(q.key, digest)
		// A secret that may read the tag may read its digest, for as long.
		c.served.Set(key{digest.value, q.key.owner}, digest)
	}
	return e.value, f
}

// pin asks the resolver about an image, and returns its reference by digest. The
// repository stays in it, so that one registry cannot speak for another's images.
func (c *Cache[T]) pin(ctx context.Context, image string, secret []byte) (string, error) {
	digest, err := c.resolve(ctx, image, secret)
	if err != nil || isDigest(image) {
		return image, err
	}
	pinned, ok := withDigest(image, digest)
	if !ok {
		return "", c.wrap(errors.New("the resolver's answer is not of the form sha256:HEX"))
	}
	return pinned, nil
}

// forget drops what the registry has denied, or a later outage would bring it back.
func (c *Cache[T]) forget(q query) {
	if digest, ok := c.served.GetIfPresent(q.key); ok && digest.by == q.credential {
		c.served.Invalidate(key{digest.value, q.key.owner})
	}
	revoke(c.served, q)
	revoke(c.resolved.table, q)
	revoke(c.values.table, q)
}

package imagecache

import (
	"context"
	"time"
)

// Option adjusts a cache. It wins over the Throttle's options, also after an update.
type Option struct{ apply func(*config) }

// WithResolver adds a cheap check, usually a HEAD of the manifest, that returns
// an image's digest as "sha256:HEX". An expired tag is then fetched again only
// if it has moved, and a tag, its digest and all pull secrets share one value.
//
// Its success is the proof that a pull secret may read an image, so it must ask
// the registry with that secret even when the reference has a digest already.
func WithResolver(resolve func(ctx context.Context, image string, pullSecret []byte) (digest string, err error)) Option {
	return Option{func(c *config) {
		c.require(resolve != nil, "WithResolver was given a nil function")
		c.resolve = resolve
	}}
}

// WithSharedCredentials serves a cached value whatever the pull secret. Use it
// only if every caller may see every image.
func WithSharedCredentials() Option {
	return Option{func(c *config) { c.shared = true }}
}

// WithClone gives each caller its own copy of the value. [New] panics unless T is the cache's.
func WithClone[T any](clone func(T) T) Option {
	return Option{func(c *config) {
		c.require(clone != nil, "WithClone was given a nil function")
		c.cloneFunc = clone
	}}
}

// WithWeight bounds the cache by the total weight of its values, in any unit,
// instead of by their number. A value weighs at least 1, and one that is heavier
// than the limit is returned but not kept. [New] panics unless T is the cache's.
func WithWeight[T any](limit int, weigh func(T) int) Option {
	return Option{func(c *config) {
		c.require(limit > 0, "WithWeight needs a limit above zero")
		c.require(weigh != nil, "WithWeight was given a nil function")
		c.capacity, c.weighFunc = max(limit, 1), weigh
	}}
}

// WithTagTTL sets how long an answer is fresh, less up to a tenth. With zero,
// every lookup asks the registry.
func WithTagTTL(d time.Duration) Option {
	return Option{func(c *config) { c.tagTTL = c.duration("WithTagTTL", d) }}
}

// WithStaleLimit sets how long after its lifetime an answer may be served while
// the registry throttles or is down. With zero, it never is.
func WithStaleLimit(d time.Duration) Option {
	return Option{func(c *config) { c.staleLimit = c.duration("WithStaleLimit", d) }}
}

// WithFailureTTL sets how long a failure is remembered. With zero, it is not.
func WithFailureTTL(d time.Duration) Option {
	return Option{func(c *config) { c.failureTTL = c.duration("WithFailureTTL", d) }}
}

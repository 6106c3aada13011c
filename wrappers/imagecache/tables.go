package imagecache

import (
	"crypto/sha256"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/reconcilethrottle/reconcile-throttle/internal/loader"
)

// credential is the hash of a pull secret. The zero value stands for everyone.
type credential [sha256.Size]byte

// key names a question to the registry.
type key struct {
	image    string     // in canonical form: host, path, and either a tag or a digest
	owner    credential // who may have the answer
	resolves bool       // whether the resolver is asked first
}

// entry is an answer of the registry. It has no deadline of its own, so that a
// change of settings applies to what is already cached.
type entry[V any] struct {
	value  V
	by     credential // whose secret it was given to
	at     time.Time
	weight uint32
}

func (c *Cache[T]) makeTables() {
	c.parsed = otter.Must(&otter.Options[string, query]{MaximumSize: c.maxRecords, Executor: loader.Inline})
	c.digests = otter.Must(&otter.Options[key, entry[string]]{MaximumSize: c.maxRecords, Executor: loader.Inline})
	c.values = otter.Must(&otter.Options[key, entry[T]]{
		MaximumWeight: uint64(c.capacity),
		Weigher:       func(_ key, e entry[T]) uint32 { return max(e.weight, 1) }, // otter never evicts a zero
		Executor:      loader.Inline,
	})
	c.failures = otter.Must(&otter.Options[key, *failure]{
		MaximumSize: c.maxRecords,
		ExpiryCalculator: otter.ExpiryWritingFunc(func(otter.Entry[key, *failure]) time.Duration {
			return max(c.settings().FailureTTL, 1)
		}),
		Executor: loader.Inline,
	})
}

type freshness uint8

const (
	absent freshness = iota // or past the stale limit
	stale
	fresh
)

// peek returns the last good value for q, without waiting for anything.
func (c *Cache[T]) peek(q query) (none T, _ freshness) {
	if !q.resolves {
		if e, ok := c.values.GetIfPresent(q.key); ok {
			return e.value, c.freshness(q, e.at)
		}
	} else if digest, ok := c.digests.GetIfPresent(q.key); ok {
		if e, ok := c.values.GetIfPresent(key{image: digest.value}); ok {
			return e.value, c.freshness(q, digest.at)
		}
	}
	return none, absent
}

// freshness judges an answer to q that was given at a time. The contents of a
// digest never change, but a secret's right to read them can, so only a digest
// that is kept for everyone never expires.
func (c *Cache[T]) freshness(q query, at time.Time) freshness {
	if q.owner == (credential{}) && isDigest(q.image) {
		return fresh
	}
	// Up to a tenth is cut off, so that what was loaded together at startup does
	// not expire together.
	s := c.settings()
	lifetime := s.TagTTL - s.TagTTL/10/256*time.Duration(q.jitter^q.owner[0])
	switch overdue := time.Since(at) - lifetime; {
	case overdue < 0:
		return fresh
	case overdue < s.StaleLimit:
		return stale
	}
	return absent
}

// forget drops what the registry has denied, or a later outage would bring it
// back. What it gave to another secret stays.
func (c *Cache[T]) forget(q query) {
	if e, ok := c.values.GetIfPresent(q.key); ok && e.by == q.credential {
		c.values.Invalidate(q.key)
	}
	if e, ok := c.digests.GetIfPresent(q.key); ok && e.by == q.credential {
		c.digests.Invalidate(q.key)
		c.digests.Invalidate(key{e.value, q.owner, true})
	}
}

package imagecache

import (
	"math/rand/v2"
	"time"

	"github.com/maypok86/otter/v2"
)

// maxJitter is the largest part of a tag's lifetime that is cut off, so that
// tags loaded together at startup do not expire together.
const maxJitter = 0.1

// entry is an answer of the registry. It has no deadline of its own, so that a
// change of settings applies to what is already cached.
type entry[V any] struct {
	value  V
	by     credential // whose secret it was given to
	at     time.Time  // when it was given; zero if it never expires
	jitter float64
	weight uint32
}

// newEntry returns an answer for k. The contents of a digest never change, but a
// secret's right to read them can, so only a digest kept for everyone never expires.
func newEntry[V any](k key, value V, by credential) entry[V] {
	e := entry[V]{value: value, by: by, weight: 1}
	if !isDigest(k.image) || k.owner != (credential{}) {
		e.at, e.jitter = time.Now(), rand.Float64()*maxJitter
	}
	return e
}

type freshness uint8

const (
	absent freshness = iota // or past the stale limit
	stale
	fresh
)

func (e entry[V]) freshness(c *config) freshness {
	if e.at.IsZero() {
		return fresh
	}
	s := c.settings()
	lifetime := s.TagTTL - time.Duration(e.jitter*float64(s.TagTTL))
	switch overdue := time.Since(e.at) - lifetime; {
	case overdue < 0:
		return fresh
	case overdue < s.StaleLimit:
		return stale
	}
	return absent
}

// revoke drops q's entry from a table, unless it was given to another secret.
func revoke[V any](table *otter.Cache[key, entry[V]], q query) {
	if e, ok := table.GetIfPresent(q.key); ok && e.by == q.credential {
		table.Invalidate(q.key)
	}
}

func newTable[K comparable, V any](size int) *otter.Cache[K, V] {
	return otter.Must(&otter.Options[K, V]{MaximumSize: size, Executor: inline})
}

// inline keeps otter's upkeep on the caller's goroutine, so that none is left
// running after Close.
func inline(upkeep func()) { upkeep() }

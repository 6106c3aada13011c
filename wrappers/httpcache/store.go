package httpcache

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/reconcilethrottle/reconcile-throttle/internal/identity"
	"github.com/reconcilethrottle/reconcile-throttle/internal/loader"
)

const (
	// idleLifetime is how long an entry that nobody asks for is kept. It covers an hourly poll.
	idleLifetime = 2 * time.Hour

	// These estimate, from above, what the table and a map of headers take beside their text.
	bytesPerEntry  = 1024
	bytesPerHeader = 128
)

// A store holds answers by the identity of their requests, within a number of bytes. It also holds marks,
// which are entries with no answer. Losing any entry costs a request, and never gives a wrong answer.
type store struct {
	entries *otter.Cache[identity.ID, *answer]
	maxBody int64
	room    atomic.Int64 // the bytes left for bodies that are still arriving
}

// newStore keeps a quarter of the size for the bodies that are arriving, which is four of the largest.
func newStore(size int64) *store {
	s := &store{maxBody: min(size/16, math.MaxInt32/2)}
	s.room.Store(size / 4)
	s.entries = otter.Must(&otter.Options[identity.ID, *answer]{
		MaximumWeight:    uint64(size - size/4),
		Weigher:          weigh,
		ExpiryCalculator: otter.ExpiryAccessingFunc(lifetime),
		Executor:         loader.Inline,
	})
	return s
}

func weigh(_ identity.ID, a *answer) uint32 {
	if a == nil {
		return bytesPerEntry
	}
	size := bytesPerEntry + len(a.status) + cap(a.body)
	for name, values := range a.header {
		for _, value := range values {
			size += bytesPerHeader + len(name) + len(value)
		}
	}
	return uint32(min(size, math.MaxInt32))
}

func lifetime(e otter.Entry[identity.ID, *answer]) time.Duration {
	if e.Value == nil || e.Value.until.IsZero() {
		return idleLifetime
	}
	return max(min(time.Until(e.Value.until), idleLifetime), 1)
}

// get returns nil if there is no answer.
func (s *store) get(id identity.ID) *answer {
	a, _ := s.entries.GetIfPresent(id)
	return a
}

// put stores an answer, unless one to a later request has overtaken it.
func (s *store) put(id identity.ID, a *answer) {
	s.entries.Compute(id, func(old *answer, found bool) (*answer, otter.ComputeOp) {
		if found && old.sent.After(a.sent) {
			return old, otter.CancelOp
		}
		return a, otter.WriteOp
	})
}

func (s *store) mark(id identity.ID) { s.entries.Set(id, nil) }

func (s *store) isMarked(id identity.ID) bool {
	_, ok := s.entries.GetIfPresent(id)
	return ok
}

func (s *store) drop(id identity.ID) { s.entries.Invalidate(id) }

// reserve takes room for a body that is arriving, if there is enough.
func (s *store) reserve(bytes int64) bool {
	if s.room.Add(-bytes) >= 0 {
		return true
	}
	s.release(bytes)
	return false
}

func (s *store) release(bytes int64) { s.room.Add(bytes) }

func (s *store) close() {
	s.entries.StopAllGoroutines()
	s.entries.InvalidateAll()
}

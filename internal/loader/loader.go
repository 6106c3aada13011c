// Package loader lets the callers that need the same answer share one load of it.
//
// otter has a loader of its own, which the caches cannot use. It does not run for a stale entry, and
// it has to return the whole value, so it can neither outlive its caller nor end with a response's body.
package loader

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrSlow says that a caller has stopped waiting for a load, which goes on.
var ErrSlow = errors.New("the load is slow")

// A Group is the loads in progress, by key. The zero value is ready for use.
type Group[K comparable, V any] struct {
	mu    sync.Mutex
	loads map[K]*Load[V]
}

// A Load is work that one caller does, and any number wait for.
type Load[V any] struct {
	// Started is when its first caller came.
	Started time.Time

	leave func() // removes it from its group
	done  chan struct{}
	value V // set before done is closed
}

// Join returns the load in progress for a key. If there was none, the caller leads a new one, and
// has to see that [Load.Finish] is called once.
func (g *Group[K, V]) Join(key K) (load *Load[V], leads bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if load, ok := g.loads[key]; ok {
		return load, false
	}
	if g.loads == nil {
		g.loads = map[K]*Load[V]{}
	}
	load = &Load[V]{Started: time.Now(), done: make(chan struct{})}
	load.leave = func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.loads, key)
	}
	g.loads[key] = load
	return load, true
}

// Has reports whether a load is in progress for a key.
func (g *Group[K, V]) Has(key K) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.loads[key] != nil
}

// Finish gives a value to all who wait. Whoever comes later starts another load.
func (l *Load[V]) Finish(value V) {
	l.leave()
	l.value = value
	close(l.done)
}

// Wait returns the load's value, or the context's error if that ends first.
func (l *Load[V]) Wait(ctx context.Context) (V, error) { return l.wait(ctx, nil) }

// WaitUntil is Wait for a caller that has something to fall back on. It returns [ErrSlow] at the limit,
// or when half of the context's time has passed, so that the caller has time left to use it.
func (l *Load[V]) WaitUntil(ctx context.Context, limit time.Time) (V, error) {
	patience := time.Until(limit)
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2)
	}
	return l.wait(ctx, time.After(patience))
}

func (l *Load[V]) wait(ctx context.Context, tooSlow <-chan time.Time) (none V, _ error) {
	select {
	case <-l.done:
		return l.value, nil
	case <-tooSlow:
		return none, ErrSlow
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// Inline is the executor for a cache's otter tables. It keeps their upkeep on the
// caller's goroutine, so that none outlives the cache.
func Inline(upkeep func()) { upkeep() }

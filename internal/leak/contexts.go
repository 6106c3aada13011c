package leak

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
)

// Contexts makes the contexts of one wrapper's reconciles.
type Contexts[K comparable] struct {
	watch   *watch
	cancels func() bool  // whether cancel-context is in force
	seed    maphash.Seed // its own, so that the equal keys of two controllers with one name differ

	mu    sync.Mutex
	items map[K][]Ending // of the items of a queue that are not done
	open  atomic.Int64   // the length of items, so that Done mostly needs no lock
}

// NewContexts returns the contexts of the named controller.
func NewContexts[K comparable](f *Finder, name string, cancels func() bool) *Contexts[K] {
	return &Contexts[K]{watch: f.watch(name), cancels: cancels, seed: maphash.MakeSeed(), items: map[K][]Ending{}}
}

// An Ending is what is left to do when a reconcile returns.
type Ending struct {
	cancel  context.CancelFunc // nil unless cancel-context is in force
	sampled *sampled           // nil unless the context is in the sample
}

// Begin returns the context for one reconcile. In a busy controller that is mostly ctx itself.
func (c *Contexts[K]) Begin(ctx context.Context, key K) (context.Context, Ending) {
	var e Ending
	cancels := c.cancels()
	if weight := c.watch.pick(); weight > 0 {
		e.sampled = &sampled{Context: ctx, watch: c.watch, key: maphash.Comparable(c.seed, key), weight: weight, cancelled: cancels}
		ctx = e.sampled
	}
	if cancels {
		ctx, e.cancel = context.WithCancel(ctx)
	}
	return ctx, e
}

// End is called once, when the reconcile has returned.
func (e Ending) End() {
	if e.cancel != nil {
		e.cancel()
	}
	if e.sampled != nil {
		e.sampled.watch.follow(e.sampled)
	}
}

// BeginItem is Begin for a running item of a queue. It may be called several times before Done.
func (c *Contexts[K]) BeginItem(ctx context.Context, item K) context.Context {
	ctx, e := c.Begin(ctx, item)
	if e.cancel == nil && e.sampled == nil {
		return ctx
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.items[item] = append(c.items[item], e)
	c.open.Store(int64(len(c.items)))
	return ctx
}

// Done ends the contexts of an item.
func (c *Contexts[K]) Done(item K) {
	if c.open.Load() == 0 {
		return
	}
	c.mu.Lock()
	endings := c.items[item]
	delete(c.items, item)
	c.open.Store(int64(len(c.items)))
	c.mu.Unlock()
	for _, e := range endings {
		e.End()
	}
}

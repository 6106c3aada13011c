package engine

import (
	"context"
	"time"
)

// This file has what a wrapped workqueue asks of its gate, besides Start.

// Requeue is the RequeueAfter of a key that the gate brings back. A wrapped queue ignores it. It is a
// real delay all the same, so that the key is not lost if the queue turns out to be another.
const Requeue = time.Second + time.Nanosecond

// Alias lets a Reconciler with another name find the gate, when its queue is wrapped a second time.
func (g *Gate[K]) Alias(name string) {
	g.e.lock()
	defer g.e.unlock()
	g.register(name)
}

// Context returns ctx with the running attempt of a key, if it has one.
func (g *Gate[K]) Context(ctx context.Context, key K) context.Context {
	g.e.lock()
	defer g.e.unlock()
	if a := g.current[key]; a != nil {
		return &link{Context: ctx, attempt: a}
	}
	return ctx
}

// Report takes a key's result, and returns whether that is a refusal which needs no further handling.
func (g *Gate[K]) Report(key K, err error) (handled bool) {
	r := g.e.resultOf(err)
	now := g.e.lock()
	defer g.e.unlock()
	a := g.current[key]
	return a != nil && a.report(now, r)
}

// Done ends a key's attempt. It returns whether the key had one, and whether that was reported.
func (g *Gate[K]) Done(key K) (known, reported bool) {
	now := g.e.lock()
	defer g.e.unlock()
	a := g.current[key]
	if a == nil {
		return false, false
	}
	delete(g.current, key)
	g.finish(now, key, a)
	return true, a.reported
}

// Absorb reports whether the gate brings a key back, so that the controller's own retry can be left
// out. The key keeps the priority, if one is given.
func (g *Gate[K]) Absorb(key K, priority *int) bool {
	g.e.lock()
	defer g.e.unlock()
	a := g.current[key]
	if a != nil && a.promised && priority != nil {
		a.priority = *priority
	}
	return a != nil && a.promised
}

// Forget reports whether the workqueue should forget a key's backoff. A refusal leaves that as it was.
func (g *Gate[K]) Forget(key K) bool {
	g.e.lock()
	defer g.e.unlock()
	if a := g.current[key]; a != nil && a.promised {
		return false
	}
	delete(g.timing.failures, key)
	return true
}

// ErrorBackoff returns the delay of a key that is retried after an ordinary error, or zero if that is
// left to the workqueue.
func (g *Gate[K]) ErrorBackoff(key K) time.Duration {
	now := g.e.lock()
	defer g.e.unlock()
	if a := g.current[key]; g.settings.ErrorBackoff == 0 || g.e.Settings().Observe || a != nil && a.reported && !a.failed {
		return 0
	}
	return g.timing.failed(now, key, g.settings, false)
}

// Failures returns the number of delays that ErrorBackoff has given a key since it was forgotten.
func (g *Gate[K]) Failures(key K) int {
	g.e.lock()
	defer g.e.unlock()
	return g.timing.failures[key].count
}

// Waiting returns the number of waiting keys that are not in the workqueue.
func (g *Gate[K]) Waiting() int {
	g.e.lock()
	defer g.e.unlock()
	return g.waiting() - g.added + g.starting.Len()
}

// Close ends every wait, and drops the waiting keys.
func (g *Gate[K]) Close() {
	now := g.e.lock()
	defer g.e.unlock()
	g.close(now)
	for _, k := range g.keys {
		g.remove(k)
	}
	g.onHold.cancel()
}

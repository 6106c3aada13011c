package engine

import (
	"context"
	"slices"
	"time"
)

// This file has what a wrapped workqueue asks of its gate, besides Start.

// RequeueSentinel is a RequeueAfter value that a wrapped queue ignores, because the gate has already
// scheduled the retry. It is a real delay, so that the key is not lost if the queue is not wrapped.
const RequeueSentinel = time.Second + time.Nanosecond

// current returns a key's attempt between Get and Done, or nil.
func (g *Gate[K]) current(key K) *Attempt {
	if a := g.keys[key]; a != nil && a.state == running {
		return a
	}
	return nil
}

// Context returns ctx with the running attempt of a key, if it has one.
func (g *Gate[K]) Context(ctx context.Context, key K) (_ context.Context, running bool) {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	if a := g.current(key); a != nil {
		return &link{Context: ctx, attempt: a}, true
	}
	return ctx, false
}

// Report takes a key's result, and returns whether that is a refusal which needs no further handling.
func (g *Gate[K]) Report(key K, err error) (handled bool) {
	r := g.e.resultOf(err)
	g.e.mu.Lock()
	defer g.e.unlock()
	a := g.current(key)
	return a != nil && a.report(r)
}

// Done ends a key's attempt. It returns whether the key had one, and whether that was reported.
func (g *Gate[K]) Done(key K) (known, reported bool) {
	now := g.e.lock()
	defer g.e.unlock()
	a := g.current(key)
	if a == nil {
		return false, false
	}
	delete(g.keys, key)
	g.finish(now, key, a)
	return true, a.outcome != unreported
}

// Event is called when a key is added with no delay. The gate can tell that from a requeue by the time,
// except after an error, whose delay it does not know. That matters only while keys wait.
func (g *Gate[K]) Event(key K) {
	if g.parked.Load() == 0 {
		return
	}
	now := g.e.lock()
	defer g.e.unlock()
	if a := g.keys[key]; a != nil {
		a.due = time.Time{}
	} else if m, ok := g.memories.Get(now, key); ok && !m.due.IsZero() {
		m.due = time.Time{}
		g.memories.Set(now, key, m)
	}
}

// IsRunning reports whether a key is between Get and Done.
func (g *Gate[K]) IsRunning(key K) bool {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	return g.current(key) != nil
}

// Requeue is called when a key is added with a delay. If it is running, that is its own schedule and no event.
func (g *Gate[K]) Requeue(key K, after time.Duration) {
	now := g.e.lock()
	defer g.e.unlock()
	if a := g.current(key); a != nil {
		a.due = now.Add(after)
	}
}

// Retry is called when the controller retries a key. It reports whether the gate requeues the key
// by itself, at the priority if one is given. If not, it returns the delay of error-backoff, or zero if
// the delay is left to the workqueue.
func (g *Gate[K]) Retry(key K, priority *int, rateLimited bool) (absorbed bool, delay time.Duration) {
	now := g.e.lock()
	defer g.e.unlock()
	a := g.current(key)
	if a != nil && a.rerun == promised {
		if priority != nil {
			a.priority = *priority
		}
		return true, 0
	}
	if a != nil {
		a.due = now
	}
	switch {
	case !rateLimited, g.settings.ErrorBackoff == 0:
		return false, 0
	case a != nil && a.outcome == succeeded:
		return false, 0
	case g.e.Settings().Observe:
		g.observe(reasonErrorBackoff)
		return false, 0
	}
	return false, g.errors.failed(key, g.settings.ErrorBackoff)
}

// Forget reports whether the workqueue should forget a key's backoff. A refusal leaves that as it was.
func (g *Gate[K]) Forget(key K) bool {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	if a := g.current(key); a != nil && a.rerun == promised {
		return false
	}
	g.errors.forget(key)
	return true
}

// Failures returns the number of delays that Retry has given a key since it was forgotten.
func (g *Gate[K]) Failures(key K) int {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	return g.errors.count(key)
}

// Waiting returns the number of waiting keys that are not in the workqueue.
func (g *Gate[K]) Waiting() int {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	return g.waiting() - g.queued
}

// Close ends every wait, and drops the waiting keys and the callbacks that have not begun.
func (g *Gate[K]) Close() {
	now := g.e.lock()
	defer g.e.unlock()
	if isClosed(g.closed) {
		return
	}
	close(g.closed)
	g.onHold = g.onHold[:min(len(g.onHold), 1)]
	for _, a := range g.keys {
		if a.state != running {
			a.drop(now)
		}
	}
	g.memories.Clear()
	if !slices.ContainsFunc(g.e.controllers, func(c *controller) bool { return c.hasQueue && !isClosed(c.closed) }) {
		close(g.e.stopped)
		g.e.stopped = make(chan struct{})
	}
	if g.running.len == 0 {
		g.unregister()
	}
}

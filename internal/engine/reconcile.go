package engine

import (
	"context"
	"time"
)

// This file has what a wrapped reconciler asks of its gate.

// A Run is one call of a wrapped reconciler.
type Run struct {
	Context context.Context
	attempt *Attempt // nil if another wrapper around this one has it
}

// Enter finds or starts the attempt of a key. If retry is positive, the key may not run until then.
// same reports whether two contexts belong to one reconcile.
func (g *Gate[K]) Enter(ctx context.Context, key K, same func(a, b context.Context) bool) (_ Run, retry time.Duration) {
	outer := linkOf(ctx)
	a, inside := g.claim(key, outer.attempt, outer.attempt != nil && same(outer.Context, ctx))
	if inside {
		return Run{Context: ctx}, 0
	}
	if a == nil {
		a, retry = g.Start(ctx, key, 0)
	}
	return Run{&link{Context: ctx, attempt: a}, a}, retry
}

// claim returns the attempt that the controller's wrapped queue has started, if it has such a queue.
func (g *Gate[K]) claim(key K, outer *Attempt, sameReconcile bool) (_ *Attempt, inside bool) {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	if sameReconcile && outer.e == g.e && outer.c != nil && !outer.ended {
		return nil, true
	}
	for _, c := range g.e.controllers {
		if queue, ok := c.gate.(*Gate[K]); ok && c.name == g.name && queue.hasQueue() {
			if a := queue.current(key); a != nil && !a.claimed {
				a.claimed = true
				return a, false
			}
		}
	}
	return nil, false
}

// Outcome is how a reconciler ended.
type Outcome struct {
	Err                error
	Terminal, Panicked bool
}

// Leave ends a run. If retry is positive, the key has to run again, and handled says that the error
// needs no other handling.
func (g *Gate[K]) Leave(run Run, key K, o Outcome) (retry time.Duration, handled bool) {
	a := run.attempt
	if a == nil {
		return 0, false
	}
	r := g.e.resultOf(o.Err)
	r.failed = r.failed || o.Panicked
	now := g.e.lock()
	defer g.e.unlock()
	a.claimed = false
	if a.ended {
		// Two controllers have the same name and keys, and this was the other's attempt.
		return RequeueSentinel, false
	}
	handled, a.panicked = a.report(now, r), o.Panicked
	switch queued := a.c != &g.controller; {
	case queued && a.willRequeue:
		return RequeueSentinel, handled
	case queued:
		return 0, handled
	case a.willRequeue:
	case r.failed && !o.Terminal && g.settings.ErrorBackoff > 0:
		g.failed(now, key, g.settings, true)
	default:
		delete(g.failures, key)
	}
	return g.finish(now, key, a), handled
}

package engine

import (
	"context"
	"slices"
	"time"
)

// This file has what a wrapped reconciler asks of its gate.

// Queues has the gates of the queues that a controller's options have built. That is one, unless the options
// were dropped or used twice.
type Queues[K comparable] struct{ gates []*Gate[K] }

// Add adds the gate of a queue that has just been built.
func (q *Queues[K]) Add(g *Gate[K]) {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	q.gates = append(slices.DeleteFunc(q.gates, func(other *Gate[K]) bool { return !other.registered }), g)
}

// A Run is one call of a wrapped reconciler.
type Run struct {
	Context context.Context
	attempt *Attempt // nil if another wrapper around this one has it
}

// Nested reports whether another wrapper around this one has the attempt.
func (r Run) Nested() bool { return r.attempt == nil }

// Enter finds the attempt that one of the queues has started for a key, or else starts one. If retry is positive,
// the key may not run until then. same reports whether two contexts belong to one reconcile.
func (g *Gate[K]) Enter(ctx context.Context, key K, queues *Queues[K], same func(a, b context.Context) bool) (_ Run, retry time.Duration) {
	if outer := linkOf(ctx); outer.attempt != nil && same(outer.Context, ctx) && g.e.isRunning(&outer) {
		return Run{Context: ctx}, 0
	}
	a := queues.running(g.e, key)
	if a == nil {
		a, retry = g.Start(ctx, key, 0, g.NextNumber())
	}
	return Run{&link{Context: ctx, attempt: a}, a}, retry
}

func (e *Engine) isRunning(l *link) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return l.running(e) != nil
}

func (q *Queues[K]) running(e *Engine, key K) *Attempt {
	if q == nil {
		return nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, g := range q.gates {
		if a := g.current(key); a != nil {
			return a
		}
	}
	return nil
}

// Outcome is how a reconciler ended.
type Outcome struct {
	Err                error
	RequeueAfter       time.Duration
	Terminal, Panicked bool
}

// Leave ends a run that is not nested. If retry is positive, the key has to run again, and handled says that the error
// needs no other handling.
func (g *Gate[K]) Leave(run Run, key K, o Outcome) (retry time.Duration, handled bool) {
	a := run.attempt
	r := g.e.resultOf(o.Err)
	if o.Panicked {
		r.outcome = panicked
	}
	g.e.mu.Lock()
	defer g.e.unlock()
	if a.state != running {
		return RequeueSentinel, false // one set of options has built two controllers, and this was the other's attempt
	}
	handled = a.report(r)
	if !a.c.hasQueue {
		now := g.e.now()
		g.noteRequeue(now, key, a, o)
		return g.finish(now, key, a), handled
	}
	if a.rerun == promised {
		return RequeueSentinel, handled
	}
	return 0, handled
}

// noteRequeue records when the controller brings a key back by itself. A wrapped queue is told that directly.
func (g *Gate[K]) noteRequeue(now time.Time, key K, a *Attempt, o Outcome) {
	if a.outcome == succeeded && o.RequeueAfter > 0 {
		a.due = now.Add(o.RequeueAfter)
	}
	switch {
	case a.rerun == promised:
	case a.outcome == succeeded, o.Terminal:
		g.errors.forget(key)
	case g.settings.ErrorBackoff > 0:
		a.due, a.errorEnds = now, now.Add(g.errors.failed(key, g.settings.ErrorBackoff))
	default:
		a.due = now
	}
}

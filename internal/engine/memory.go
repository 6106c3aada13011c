package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// maxRemembered is the number of keys in each half of a gate's memory.
const maxRemembered = 50_000

// A memory is what one attempt of a key leaves to the next. A gate keeps it for an idle key for an hour or two,
// and only if it says anything.
type memory struct {
	hasRun bool    // whether routes is knowledge
	routes []route // the upstreams that it needed

	// due is when the key's own requeue brings it back. If it comes sooner, or due is zero, it has had an event.
	due       time.Time
	errorEnds time.Time // of error-backoff, if there is no queue to wait in
	lastStart time.Time // for min-interval

	history   *upstream.History
	refusedBy *host // that it has to run again for; nil once it has succeeded
	logged    bool  // whether that refusal has been logged
}

func (m *memory) isEmpty() bool { return !m.hasRun && m.due.IsZero() && m.history == nil }

// comeBack works out what has brought a key to a worker, if the gate has not.
func (a *Attempt) comeBack(now time.Time, number uint64, wasWaiting bool) {
	if !a.due.IsZero() && !now.Before(a.due) {
		a.due = time.Time{}
		if wasWaiting && a.trigger == byDefault {
			a.trigger = bySchedule
		}
		return
	}
	if wasWaiting || a.hasRun {
		a.trigger = byChange
	}
	if a.history.Event(now) {
		a.afterLull = now.Sub(a.c.lastEvent) >= upstream.Lull
		a.arrived, a.c.lastEvent = now, now
		a.event = number
	}
}

// remember returns what an attempt that needs no retry leaves behind.
func (a *Attempt) remember() memory {
	m := memory{hasRun: a.c.guarded, due: a.due, errorEnds: a.errorEnds}
	if a.maySkipWork() {
		m.routes, m.hasRun, m.history = a.routes, a.hasRun, a.history.BackoffOnly()
		return m
	}
	if m.hasRun {
		m.routes = a.routesUsed()
	}
	return m
}

// maySkipWork reports whether the retry of a refusal only asked to be requeued, with no call seen to be served.
// Some wrappers do that for a key that has just run. If its backoff began anew each time, it would never grow.
func (a *Attempt) maySkipWork() bool {
	if a.refusedBy == nil || a.due.IsZero() {
		return false
	}
	for _, v := range a.visits {
		if v.permit.Served() {
			return false
		}
	}
	return true
}

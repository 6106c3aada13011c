package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// dispatch starts the workers that can start.
func (e *Engine) dispatch(now time.Time) {
	if e.starts.Len() > 0 {
		e.startAlarm.set(e, e.starts.serve(now), e.dispatch)
	}
}

// startAt returns when an attempt's worker may start it, and what it waits for.
func (a *Attempt) startAt(now time.Time) (time.Time, string) {
	if most := a.e.Settings().MaxConcurrent; most > 0 && a.e.running >= most {
		return upstream.Never, reasonCap
	}
	if at := a.e.rate.ReadyAt(now); at.After(now) {
		return at, reasonQPS
	}
	if at := a.c.pause.ReadyAt(a.idleSince); at.After(now) {
		return at, reasonPause
	}
	return time.Time{}, ""
}

// start starts an attempt once its worker has waited for the pause, the rate and a slot. It returns a
// hold instead if the key has to wait without a worker, and false if the wait was ended.
func (a *Attempt) start(ctx context.Context, now time.Time) (h hold, ok bool) {
	h = a.obstacle(now)
	observe := a.e.Settings().Observe
	if h.reason == reasonUpstream && !a.c.gate.hasQueue() && !observe {
		// Polls come at random, so many turns would go unused if no key kept its worker for one that is near.
		if a.awaitWake(ctx, h, &a.place, time.Second) {
			h = a.obstacle(time.Now())
		}
		now = time.Now()
	}
	if h.reason != "" && !observe {
		return h, true
	}
	a.idleSince = a.c.pause.Claim()
	if _, why := a.startAt(now); observe || why == "" && a.e.starts.Len() == 0 {
		a.c.observe(cmp.Or(h.reason, why))
		a.begin(now, h)
		return hold{}, true
	}

	a.moveTo(&a.c.starting)
	if a.since.IsZero() {
		a.since = now
	}
	ok = a.await(ctx, forever, &a.e.starts, a.e.dispatch, func(now time.Time) (time.Time, bool) {
		observe := a.e.Settings().Observe
		if at, why := a.startAt(now); why != "" && !observe {
			a.hold.reason = why
			return at, why != reasonPause
		}
		// An upstream may have stopped being free meanwhile.
		if h = a.obstacle(now); h.reason == "" || observe {
			a.begin(now, h)
			h = hold{}
		}
		return now, false
	})
	return h, ok
}

// observe counts a start that would have been held. It does nothing if why is empty.
func (c *controller) observe(why string) {
	if why == "" {
		return
	}
	c.observed[why]++
	if c.observed[why] == 1 {
		c.e.info("A key would have been held", "controller", c.name, "reason", why)
	}
}

// begin starts an attempt, with a turn at the upstream of h if that has one.
func (a *Attempt) begin(now time.Time, h hold) {
	e, c := a.e, a.c
	a.started, a.observing = now, e.Settings().Observe
	a.moveTo(&c.running)
	e.running++
	c.workers = max(c.workers, c.running.Len())
	c.pause.Take(now)
	e.rate.Allow(now)
	if a.event {
		a.past.eventGap = min(2*max(a.past.eventGap, firstEventGap), maxEventGap)
	}
	if name, why, waited := c.name, a.hold.reason, now.Sub(a.since); !a.since.IsZero() && waited > 0 && why != "" {
		e.later(func() { e.Metrics.Waited(name, why, waited) })
	}
	if h.host != nil {
		v := a.visit(h.host, h.tenant.Kind)
		v.takeTurn(now)
		v.setStarting(true)
	}
}

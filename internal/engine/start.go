package engine

import (
	"context"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// This file has the last step before a start: the worker waits for the pause, the global rate and a slot.

// start starts an attempt, and returns the time after any wait. It returns a hold instead if the key has to wait
// without a worker. It does neither if ctx or a shutdown ends its wait.
func (a *Attempt) start(ctx context.Context, now time.Time) (*hold, time.Time) {
	c, e := a.c, a.c.e
	observe := e.Settings().Observe
	h, claims := a.obstacle(now)
	if h != nil && !observe && !c.hasQueue {
		h, claims, now = a.awaitNearTurn(ctx, now, h)
	}
	if h != nil && !observe {
		return h, now
	}
	idle := c.pause.Claim()
	_, why := c.startAt(now, idle)
	mustWait := why != "" || len(e.contenders) > 0
	if mustWait && !observe {
		return a.awaitStart(ctx, now, idle)
	}
	if h != nil {
		why = h.reason
	}
	a.observe(why)
	a.begin(now, claims)
	return nil, now
}

// startAt returns when a worker that has been idle since a time may start an attempt, and what it waits for.
func (c *controller) startAt(now, idle time.Time) (time.Time, string) {
	if most := c.e.Settings().MaxConcurrent; most > 0 && c.e.running >= most {
		return upstream.Never, reasonCap
	}
	if at := c.e.rate.ReadyAt(now); at.After(now) {
		return at, reasonQPS
	}
	if at := c.pause.ReadyAt(idle); at.After(now) {
		return at, reasonPause
	}
	return time.Time{}, ""
}

func (a *Attempt) awaitStart(ctx context.Context, now, idle time.Time) (h *hold, _ time.Time) {
	c, e, w := a.c, a.c.e, a.beginWait(now)
	w.idle = idle
	a.moveTo(&c.starting)
	if !slices.Contains(e.contenders, c) {
		e.contenders = append(e.contenders, c)
	}
	e.await(ctx, c.closed, forever, &c.starts, e.dispatch, func(now time.Time) upstream.Wait {
		observe := e.Settings().Observe
		if at, why := c.startAt(now, idle); why != "" && !observe {
			w.hold = hold{reason: why}
			return upstream.Wait{Until: at, Everyone: true}
		}
		// An upstream may have stopped being healthy meanwhile.
		var claims []claim
		if h, claims = a.obstacle(now); h == nil || observe {
			h = nil
			a.begin(now, claims)
		}
		return upstream.Wait{}
	})
	return h, e.now()
}

// dispatch starts the workers that can start. Controllers take turns, whatever their numbers of workers.
func (e *Engine) dispatch(now time.Time) {
	if len(e.contenders) == 0 {
		return
	}
	again := upstream.Never
	for i := 0; i < len(e.contenders); {
		c := e.contenders[i]
		if c.starts.Len() == 0 {
			e.contenders = slices.Delete(e.contenders, i, i+1)
			continue
		}
		if at := c.starts.serveFirst(now); at.After(now) {
			again = upstream.Earlier(again, at)
			i++
			continue
		}
		e.contenders = append(slices.Delete(e.contenders, i, i+1), c)
	}
	e.startAlarm.set(e, again, e.dispatch)
}

// observe counts an attempt that would have waited for one of the user's limits. It does nothing if why is empty.
func (a *Attempt) observe(why string) {
	if why != "" && !a.delayed {
		a.delayed = true
		a.c.observe(why)
	}
}

func (c *controller) observe(why string) {
	c.observed[why]++
	if c.observed[why] == 1 {
		c.e.info("A key would have been held", "controller", c.name, "reason", why)
	}
}

// begin starts an attempt, with a permit at each upstream that it is expected to call.
func (a *Attempt) begin(now time.Time, claims []claim) {
	c, e := a.c, a.c.e
	a.state, a.started, a.observing = running, now, e.Settings().Observe
	a.due, a.errorEnds = time.Time{}, time.Time{}
	a.moveTo(&c.running)
	e.running++
	c.workers = max(c.workers, c.running.len)
	c.pause.Take(now)
	e.rate.Allow(now)
	if a.trigger != byDefault {
		a.history.StartedByEvent()
	}
	if w := a.wait; w != nil && w.reason != "" && now.After(w.since) {
		name, why, waited := c.name, w.reason, now.Sub(w.since)
		e.later(func() { e.Metrics.Waited(name, why, waited) })
	}
	for i := range claims {
		a.visits = append(a.visits, claims[i].admit(now))
	}
}

func (c *claim) admit(now time.Time) visit {
	c.who.Started = now
	if c.early {
		return visit{host: c.host, permit: c.host.AdmitEarly(&c.who)}
	}
	return visit{host: c.host, permit: c.host.Admit(now, &c.who)}
}

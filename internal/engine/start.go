package engine

import (
	"context"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// Reason is what a key waits for.
type Reason string

// The reasons, as the status and the metrics show them.
const (
	ReasonUpstream     Reason = "upstream"
	ReasonBackoff      Reason = "backoff"
	ReasonMinInterval  Reason = "min-interval"
	ReasonErrorBackoff Reason = "error-backoff"
	ReasonPause        Reason = "pause"
	ReasonQPS          Reason = "qps"
	ReasonCap          Reason = "cap"
	ReasonWorkers      Reason = "workers" // in a status only: that wait is not the library's doing
)

// dispatch starts the workers that can start.
func (e *Engine) dispatch(now time.Time) {
	if again := e.starts.serve(now); e.startAlarm.due(again) {
		e.startAlarm.set(e, again, e.dispatch)
	}
}

// startAt returns when an attempt's worker may start it, what it waits for, and whether all workers do.
func (c *controller) startAt(now time.Time, a *Attempt) (at time.Time, why Reason, everyone bool) {
	e := c.e
	if most := e.Settings().MaxConcurrent; most > 0 && e.running >= most {
		return upstream.Never, ReasonCap, true
	}
	if at = e.rate.ReadyAt(now); at.After(now) {
		return at, ReasonQPS, true
	}
	if at = c.pause.ReadyAt(a.idleSince); at.After(now) {
		return at, ReasonPause, false
	}
	// With no guard, a ceiling counts reconciles.
	for _, x := range a.expects {
		if x.assumed && !x.host.guarded {
			if at, _ = x.host.SendAt(now, a.tenant, true); at.After(now) {
				return at, ReasonUpstream, false
			}
		}
	}
	return time.Time{}, "", false
}

// awaitStart makes a worker wait for the pause, the rate and a slot, and then starts its attempt. It
// returns a hold instead if an upstream has stopped being free meanwhile, and false if the wait was ended.
func (c *controller) awaitStart(ctx context.Context, now time.Time, a *Attempt) (_ time.Time, _ hold, ok bool) {
	a.idleSince = c.pause.Claim()
	if at, _, _ := c.startAt(now, a); c.e.starts.Len() == 0 && !at.After(now) {
		c.begin(now, a)
		return now, hold{}, true
	}
	var found hold
	element := c.starting.PushBack(a)
	defer c.starting.Remove(element)
	if a.since.IsZero() {
		a.since = now
	}
	now, ok = c.e.await(now, &c.e.starts, limit{ctx: ctx, shutdown: c.shutdown}, c.e.dispatch, func(now time.Time) (time.Time, bool) {
		if !c.e.Settings().Observe {
			if at, why, everyone := c.startAt(now, a); at.After(now) {
				a.reason = why
				return at, everyone
			}
			if !a.cleared {
				if found = c.obstacle(now, a); found.reason != "" {
					return now, false
				}
			}
		}
		c.begin(now, a)
		return now, false
	})
	return now, found, ok
}

// observe starts an attempt at once, and counts what would have held it.
func (c *controller) observe(now time.Time, a *Attempt) {
	a.idleSince = c.pause.Claim()
	why := c.obstacle(now, a).reason
	if why == "" {
		_, why, _ = c.startAt(now, a)
	}
	if why != "" {
		if c.observed[why]++; c.observed[why] == 1 {
			c.e.info("A key would have been held", "controller", c.name, "reason", string(why))
		}
	}
	c.begin(now, a)
}

// begin starts an attempt, with a turn at each upstream that it is expected to call.
func (c *controller) begin(now time.Time, a *Attempt) {
	e := c.e
	a.started, a.observing = now, e.Settings().Observe
	e.running++
	if !e.rate.ReadyAt(now).After(now) { // it is not when the throttle only observes
		e.rate.Take(now)
	}
	c.pause.Take(now)
	a.index, c.running = len(c.running), append(c.running, a)
	c.workers = max(c.workers, len(c.running))
	if a.event && a.history != nil {
		a.history.eventGap = min(2*max(a.history.eventGap, firstEventGap), maxEventGap)
	}
	if waited := now.Sub(a.since); !a.since.IsZero() && waited > 0 {
		why := a.reason
		e.later(func() { e.Metrics.Waited(c.name, string(why), waited) })
	}

	if a.turn != nil {
		a.visits = append(a.visits, a.turn)
	}
	retryAfter := a.history.retryAt(e.Settings()).After(now)
	for _, x := range a.expects {
		// A key that starts out of turn has a turn only where no guard can give it one, or if it is urgent.
		v := a.visit(x.host)
		if v == nil && (!a.cleared || x.assumed && !x.host.guarded || a.urgent && !retryAfter) {
			v = x.host.startKey(now, upstream.Tenant{Name: a.tenant, Kind: x.kind}, x.assumed)
			a.visits = append(a.visits, v)
		}
		if v != nil && x.assumed && !x.host.guarded {
			v.countAsRequest(now)
		}
	}
	c.freeLane(now, a.turn)
}

// freeLane lets the next parked key follow one that was given a turn.
func (c *controller) freeLane(now time.Time, turn *visit) {
	if turn != nil && turn.lane != nil {
		turn.lane.Busy, turn.lane = false, nil
		c.dropLane(turn.host)
		turn.host.dispatch(now)
	}
}

// returnTurn gives back the turn of a key that will not start.
func (c *controller) returnTurn(now time.Time, turn *visit) {
	if turn != nil {
		turn.assumed = false
		turn.end(now, false)
		c.freeLane(now, turn)
	}
}

// stop frees an attempt's slot.
func (c *controller) stop(now time.Time, a *Attempt) {
	last := len(c.running) - 1
	c.running[a.index], c.running[last].index = c.running[last], a.index
	c.running = slices.Delete(c.running, last, last+1)
	c.e.running--
	c.pause.Finish(now)
	if c.used = now; len(c.running) == 0 && isClosed(c.shutdown) {
		c.unregister()
	}
}

package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// keyID is a key of any type.
type keyID interface {
	add(priority int) // to the workqueue
	forget()
	String() string
}

// wait makes a key wait without a worker. It is parked in an upstream's line, or has an alarm set, or
// both. Without a queue to add it to, wait returns how long its controller should.
func (a *Attempt) wait(now time.Time, h hold) (retry time.Duration) {
	c := a.c
	if a.hold = h; a.since.IsZero() {
		a.since = now
	}
	a.countWaiting(1)
	if a.past.Alone || a.past.retryAfter > 0 && h.host != nil && h.host.report.State != status.Open {
		a.moveTo(&c.alone)
	} else {
		a.moveTo(&c.held)
	}
	if !c.gate.hasQueue() {
		return a.poll(now)
	}
	if !h.until.IsZero() {
		a.alarm.set(a.e, h.until, func(time.Time) { a.requeue() })
	}
	if h.reason != reasonUpstream {
		return 0
	}
	if c.lanes[h.host] == nil {
		c.lanes[h.host] = &upstream.Lane{}
	}
	a.place.Release = func(now time.Time) {
		a.turn, a.lane = a.takeTurn(now, h), c.lanes[h.host]
		a.lane.Busy = true
		a.requeue()
	}
	h.host.Park(now, c.lanes[h.host], &a.place, h.tenant, a.past.Refusals == 0, a.priority)
	h.host.dispatch(now)
	return 0
}

// poll returns the RequeueAfter of a key that has no queue. Such keys are in no line, so they are
// spread over the time that they need together.
func (a *Attempt) poll(now time.Time) time.Duration {
	const (
		longest = 2 * time.Minute       // so that a change of the settings is noticed
		perKey  = 10 * time.Millisecond // bounds the rate of polls
	)
	at, h := a.hold.until, a.hold.host
	if a.hold.reason == reasonUpstream {
		keys, turn := h.report.Waiting, h.TurnAt(now, a.hold.tenant, a.past.Refusals == 0, 0)
		spread := h.TurnAt(now, a.hold.tenant, false, keys).Sub(now) + h.SendWait(now, a.tenant, keys)
		spread = min(max(spread, time.Second), maxTurnWait+time.Duration(keys)*perKey)
		if turn = turn.Add(time.Duration(a.e.random.Float64() * float64(spread))); at.IsZero() || turn.Before(at) {
			at = turn
		}
	}
	retry := min(max(at.Sub(now), time.Millisecond), longest)
	a.polls = now.Add(retry)
	a.alarm.set(a.e, a.polls.Add(idleLifetime), a.drop) // nothing says when its controller has stopped
	return retry
}

func (a *Attempt) countWaiting(change int) {
	h := a.hold.host
	if h == nil {
		return
	}
	h.report.Waiting += change
	if h.waiting[a.hold.tenant.Name] += change; h.waiting[a.hold.tenant.Name] == 0 {
		delete(h.waiting, a.hold.tenant.Name)
	}
	if a.past.tries == 0 && !a.c.gate.hasQueue() && change > 0 || a.polling {
		h.Polling, a.polling = h.Polling+change, change > 0
	}
}

// requeue adds a waiting key to the workqueue, where a worker finds out whether it can start.
func (a *Attempt) requeue() {
	if !a.added && a.c.gate.hasQueue() {
		a.added = true
		a.c.added++
		id, priority := a.id, a.priority
		a.e.later(func() { id.add(priority) })
	}
}

// leave ends a key's wait without a worker.
func (a *Attempt) leave() {
	a.alarm.stop()
	a.countWaiting(-1)
	if h := a.hold.host; a.place.Parked() {
		if h.Unpark(&a.place); a.c.lanes[h].Empty() {
			delete(a.c.lanes, h)
		}
	}
	if a.added {
		a.c.added--
	}
	a.hold, a.added = hold{reason: a.hold.reason}, false
}

// freeLane lets the next parked key follow one that was released.
func (a *Attempt) freeLane(now time.Time, h *host) {
	if lane := a.lane; lane != nil {
		if lane.Busy, a.lane = false, nil; lane.Empty() {
			delete(a.c.lanes, h)
		}
		h.dispatch(now)
	}
}

// returnTurn gives back the turn of a key that does not start after all.
func (a *Attempt) returnTurn(now time.Time) {
	if v := a.turn; v != nil {
		a.turn, a.visits = nil, nil
		v.end(now, false)
		a.freeLane(now, v.host)
	}
}

// drop forgets a key that will not start.
func (a *Attempt) drop(now time.Time) {
	a.leave()
	a.moveTo(nil)
	a.id.forget()
	a.returnTurn(now)
}

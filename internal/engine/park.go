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
	if h.reason == reasonUpstream {
		a.place.call = a.requeue
		h.host.park(now, h.line, &a.place)
	}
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
		sent, _ := h.SendAt(now, a.hold.tenant, h.polling)
		spread := upstream.Later(sent, h.TurnAt(now, a.hold.tenant, 0, h.polling)).Sub(now)
		spread = min(max(spread, time.Second), maxTurnWait+time.Duration(h.polling)*perKey)
		turn := a.turnAt(now)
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
	upstream.Count(h.waiting, a.hold.tenant.Name, change)
	if !a.c.gate.hasQueue() {
		h.polling += change
	}
}

// turnAt estimates when a key that waits for an upstream has its turn, if it is the next.
func (a *Attempt) turnAt(now time.Time) time.Time {
	h, freshKeys := a.hold.host, 0
	if a.past.Refusals == 0 {
		freshKeys = h.report.Waiting
	}
	return h.TurnAt(now, a.hold.tenant, freshKeys, 0)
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
	if a.place.unpark(); a.added {
		a.c.added--
	}
	a.hold, a.added = hold{reason: a.hold.reason}, false
}

// drop forgets a key that will not start.
func (a *Attempt) drop(time.Time) {
	a.leave()
	a.moveTo(nil)
	a.id.forget()
}

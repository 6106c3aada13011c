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
// both. If the gate has no queue, wait returns the RequeueAfter for the controller.
func (a *Attempt) wait(now time.Time, h hold) (retry time.Duration) {
	c := a.c
	a.hold = h
	if a.since.IsZero() {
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
		a.place.wake, a.place.id = a.requeue, h.tenant
		h.host.park(now, h.line, &a.place)
	}
	return 0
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
	a.place.unpark()
	if a.added {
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

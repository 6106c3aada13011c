package engine

import (
	"container/list"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// keyID is a key of any type.
type keyID interface {
	add(priority int, urgent bool) // to the workqueue
	forget()
	String() string
}

// A wait is what an attempt needs only if it cannot start at once.
type wait struct {
	since time.Time
	hold            // the latest
	idle  time.Time // when its worker ended its last item, while that worker waits

	id      keyID // nil until it has waited without a worker
	place   place
	lane    upstream.Lane // that the upstream counts it in, while it waits for a turn
	guess   *list.Element // its entry among the keys that wait on a guess, or nil
	alarm   alarm
	returns time.Time // without a queue: when its controller hands it over again
}

func (a *Attempt) beginWait(now time.Time) *wait {
	if a.wait == nil {
		a.wait = &wait{since: now, place: place{attempt: a}}
	}
	return a.wait
}

// park makes a key wait without a worker. It is in an upstream's line, or has an alarm set, or both.
// If the gate has no queue, park returns the RequeueAfter for the controller.
func (a *Attempt) park(now time.Time, h *hold) (retry time.Duration) {
	c, w := a.c, a.wait
	a.state, w.hold = waiting, *h
	a.count(1)
	if a.backsOffAlone() {
		a.moveTo(&c.alone)
	} else {
		a.moveTo(&c.held)
	}
	if h.reason == reasonUpstream {
		w.lane = h.host.Lane(now, &h.who)
		h.host.Join(w.lane)
	}
	if !c.hasQueue {
		return a.poll(now)
	}
	if !h.until.IsZero() {
		w.alarm.set(c.e, h.until, func(time.Time) { a.requeue() })
	}
	if h.reason == reasonUpstream {
		a.joinLine(now)
	}
	return 0
}

func (a *Attempt) backsOffAlone() bool {
	if a.refusedBy == nil {
		return false
	}
	if a.history.Alone() {
		return true
	}
	return a.history.RetryAfter() > 0 && a.refusedBy.report.State != status.Open
}

func (a *Attempt) joinLine(now time.Time) {
	w, h := a.wait, a.wait.host
	if h.line == nil {
		h.line = newLine(h)
	}
	w.place.class = a.class()
	h.line.add(&w.place, w.lane)
	if !w.guessEnds.IsZero() {
		w.guess = a.c.guessing.PushBack(a)
	}
	h.dispatch(now, a.tenant)
}

func (a *Attempt) class() class {
	switch {
	case a.wait.who.SkipsLearned && a.urgent:
		return urgentKeys
	case a.arrived.IsZero(), !a.history.New():
		return oldKeys
	case a.history.Unrefused():
		return unrefusedKeys
	}
	return refusedKeys
}

// count changes the number of keys that wait.
func (a *Attempt) count(change int) {
	a.c.parked.Add(int32(change))
	if h := a.wait.host; h != nil {
		h.report.Waiting += change
		upstream.Count(h.waiting, a.tenant, change)
	}
}

// requeue adds a waiting key to the workqueue, where a worker finds out whether it can start.
func (a *Attempt) requeue() {
	if a.state != waiting || !a.c.hasQueue {
		return
	}
	a.leaveLine()
	a.state = queued
	a.c.queued++
	id, priority, urgent := a.wait.id, a.priority, a.urgent
	a.c.e.later(func() { id.add(priority, urgent) })
}

// wasExpected reports whether the gate has brought a waiting key back. If not, it has had an event.
func (a *Attempt) wasExpected(now time.Time) bool {
	if a.c.hasQueue {
		return a.state == queued
	}
	return !now.Before(a.wait.returns)
}

func (a *Attempt) leaveLine() {
	w := a.wait
	w.alarm.stop()
	w.place.remove()
	if w.guess != nil {
		a.c.guessing.Remove(w.guess)
		w.guess = nil
	}
}

// leave ends a key's wait without a worker.
func (a *Attempt) leave() {
	w := a.wait
	a.leaveLine()
	a.count(-1)
	if w.reason == reasonUpstream {
		w.host.Leave(w.lane)
	}
	if a.state == queued {
		a.c.queued--
	}
}

// drop forgets a waiting key that will not start.
func (a *Attempt) drop(time.Time) {
	a.leave()
	a.state = ended
	a.moveTo(nil)
	a.wait.id.forget()
}

// nextTry estimates when a key that is held can start, if it is the next in line.
func (a *Attempt) nextTry(now time.Time, h *hold) time.Time {
	if h.host == nil {
		return h.until
	}
	if h.reason == reasonUpstream {
		return upstream.Ahead(now, h.host.TurnAt(now, &h.who))
	}
	who := a.who(h.host)
	return upstream.Later(h.until, upstream.Ahead(now, h.host.TurnAt(now, &who)))
}

package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/heap"
)

// schedule is what dispatch works through.
type schedule struct {
	ready  heap.Heap[*contender, byLastStart] // gates that may have a key to start
	alarms heap.Heap[*alarm, byTime]
	starts uint64 // counts the keys started, to order the gates

	timer *time.Timer
	wake  time.Time // when the timer fires, or zero
}

// contender is a gate's place in the schedule, whatever its type of key.
type contender struct {
	// start starts one waiting key if it can. Otherwise it sees to it that the gate is
	// made ready again when it may.
	start     func(now time.Time) bool
	lastStart uint64
	index     int32
}

// alarm calls ring, under the lock, once its time has come.
type alarm struct {
	ring  func(now time.Time)
	at    time.Time
	index int32
}

// setAlarm replaces the time of an alarm. The zero time turns it off.
func (e *Engine) setAlarm(a *alarm, at time.Time) {
	a.at = at
	e.alarms.Set(a, !at.IsZero())
}

func (e *Engine) full() bool {
	limit := e.Settings().MaxConcurrent
	return limit > 0 && e.running.count >= limit
}

// dispatch starts everything that may start, and sets the timer for the first alarm. Call
// it after any change that could let something start. The gate that has gone longest
// without a start goes first, so controllers take turns for the cap and for an upstream.
func (e *Engine) dispatch(now time.Time) {
	for {
		if a := e.alarms.First(); a != nil && !a.at.After(now) {
			e.setAlarm(a, time.Time{})
			a.ring(now)
			continue
		}
		g := e.ready.First()
		if g == nil || e.full() {
			break
		}
		started := g.start(now)
		if started {
			e.starts++
			g.lastStart = e.starts
		}
		e.ready.Set(g, started)
	}
	e.setTimer(now)
}

func (e *Engine) setTimer(now time.Time) {
	var wake time.Time
	if a := e.alarms.First(); a != nil {
		wake = a.at
	}
	switch {
	case wake.Equal(e.wake):
	case wake.IsZero():
		e.timer.Stop()
	case e.timer == nil:
		e.timer = time.AfterFunc(wake.Sub(now), e.ring)
	default:
		e.timer.Reset(wake.Sub(now))
	}
	e.wake = wake
}

func (e *Engine) ring() {
	now := e.lock()
	defer e.unlock()
	e.wake = time.Time{}
	e.dispatch(now)
}

type (
	byLastStart struct{}
	byTime      struct{}
)

func (byLastStart) Position(c *contender) *int32 { return &c.index }
func (byLastStart) Less(a, b *contender) bool    { return a.lastStart < b.lastStart }

func (byTime) Position(a *alarm) *int32 { return &a.index }
func (byTime) Less(a, b *alarm) bool    { return a.at.Before(b.at) }

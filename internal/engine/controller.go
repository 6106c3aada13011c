package engine

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// A controller is the part of a [Gate] that does not depend on the type of its keys.
type controller struct {
	e        *Engine
	name     string
	hasQueue bool
	settings ControllerSettings
	own      *host // the upstream that a refusal counts against if no guard saw it
	workers  int   // as its options say, or else the most attempts that have run at once
	pause    pacing.Pause
	closed   chan struct{}

	registered bool
	used       time.Time

	// Each attempt that has not ended is in one of these lists, oldest first. alone has the keys that wait for their
	// own backoff or Retry-After while others are served, and held the other keys that wait without a worker.
	alone, held, starting, running attemptList

	starts   waitList          // the workers that wait for the pause, the global rate or a slot
	parked   atomic.Int32      // keys that are waiting or queued. It may be read without the lock.
	taken    atomic.Uint64     // see NextNumber
	queued   int               // those that are in the workqueue
	observed map[string]uint64 // starts that would have been held, by reason

	guarded              bool // whether a guard has ever seen one of its calls
	byAPIServer, byOther binding
	guesses
}

func (c *controller) configure(now time.Time) {
	c.settings = c.e.Settings().For(c.name)
	c.pause.Gap = c.settings.Pause
	c.own = c.e.host(now, c.settings.Upstream)
}

// register adds the controller to the engine's list, which Status reads.
func (c *controller) register(now time.Time) {
	c.used = now
	if c.registered || isClosed(c.closed) {
		return
	}
	for _, other := range slices.Clone(c.e.controllers) {
		if other.hasStopped(now) {
			other.unregister()
		}
	}
	c.registered, c.e.controllers = true, append(c.e.controllers, c)
	c.configure(now)
}

// hasStopped guesses, since nothing says when the controller of a gate with no queue has stopped.
func (c *controller) hasStopped(now time.Time) bool {
	return !c.hasQueue && c.running.len+c.waiting() == 0 && now.Sub(c.used) > idleLifetime
}

func (c *controller) unregister() {
	e, name := c.e, c.name
	c.registered = false
	c.guessAlarm.stop()
	e.controllers = slices.DeleteFunc(e.controllers, func(other *controller) bool { return other == c })
	if !slices.ContainsFunc(e.controllers, func(other *controller) bool { return other.name == name }) {
		e.later(func() { e.Metrics.Forget(name) })
	}
}

func (c *controller) waiting() int { return c.alone.len + c.held.len + c.starting.len }

// eachWaiting gives the attempts that have no worker.
func (c *controller) eachWaiting(yield func(*Attempt) bool) {
	for _, l := range [...]*attemptList{&c.alone, &c.held} {
		for a := range l.all {
			if a.state != starting && !yield(a) {
				return
			}
		}
	}
}

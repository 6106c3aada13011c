package engine

import (
	"container/list"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// A controller is the part of a [Gate] that does not depend on the type of its keys.
type controller struct {
	e        *Engine
	name     string
	settings ControllerSettings
	own      *host // answers for the refusals that no guard sees
	gate     interface{ hasQueue() bool }
	workers  int // as its options say, or else the most attempts that have run at once

	registered bool
	used       time.Time
	shutdown   chan struct{}

	pause    pacing.Pause
	running  []*Attempt
	starting list.List // of the attempts whose workers wait for the pause, the rate or a slot

	// Each waiting key is in one of these lists, oldest first.
	alone   list.List // it backs off alone
	guessed list.List // it is parked only because the controller's other keys call that upstream
	others  list.List
	added   int // waiting keys that are on their way through the workqueue
	lanes   map[*host]*upstream.Lane
	trial   alarm // see tryGuess
	tried   time.Time

	habits
	observed map[Reason]uint64 // starts that would have been held
}

func (c *controller) configure(now time.Time) {
	c.settings = c.e.Settings().For(c.name)
	c.pause.Gap = c.settings.Pause
	c.own = c.e.host(now, c.settings.Upstream)
}

// register lists the controller under a name, for the status and for its other wrappers to find.
func (c *controller) register(name string) {
	if !slices.Contains(c.e.controllers[name], c) {
		c.e.controllers[name] = append(c.e.controllers[name], c)
	}
	c.registered = true
	c.configure(c.used)
}

func (c *controller) unregister() {
	c.registered = false
	for name, all := range c.e.controllers {
		if c.e.controllers[name] = slices.DeleteFunc(all, func(other *controller) bool { return other == c }); len(c.e.controllers[name]) == 0 {
			delete(c.e.controllers, name)
			c.e.later(func() { c.e.Metrics.Forget(name) })
		}
	}
}

func (e *Engine) eachController(yield func(*controller) bool) {
	for name, all := range e.controllers {
		for _, c := range all {
			if c.name == name && !yield(c) {
				return
			}
		}
	}
}

func (c *controller) lists() [3]*list.List { return [...]*list.List{&c.alone, &c.guessed, &c.others} }

func (c *controller) waiting() int { return c.alone.Len() + c.guessed.Len() + c.others.Len() }

// eachWaiting allows the key to be removed.
func (c *controller) eachWaiting(yield func(*entry) bool) {
	for _, l := range c.lists() {
		for next := l.Front(); next != nil; {
			k := next.Value.(*entry)
			if next = next.Next(); !yield(k) {
				return
			}
		}
	}
}

func (c *controller) lane(h *host) *upstream.Lane {
	if c.lanes[h] == nil {
		c.lanes[h] = &upstream.Lane{}
	}
	return c.lanes[h]
}

func (c *controller) dropLane(h *host) {
	if l := c.lanes[h]; l != nil && l.Empty() {
		delete(c.lanes, h)
	}
}

// close ends every wait. The workqueue is shutting down, so no key can come back.
func (c *controller) close(now time.Time) {
	if isClosed(c.shutdown) {
		return
	}
	close(c.shutdown)
	c.trial.stop()
	for k := range c.eachWaiting {
		c.remove(k)
		c.returnTurn(now, k.turn)
	}
	if len(c.running) == 0 {
		c.unregister()
	}
}

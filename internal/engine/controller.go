package engine

import (
	"container/list"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// A controller is the part of a [Gate] that does not depend on the type of its keys.
type controller struct {
	e        *Engine
	gate     interface{ hasQueue() bool }
	name     string
	settings ControllerSettings
	own      *host // the upstream that a refusal counts against if no guard saw it
	workers  int   // as its options say, or else the most attempts that have run at once
	pause    pacing.Pause
	closed   chan struct{}

	registered bool
	used       time.Time

	// Each attempt is in one of these lists, oldest first. alone has the keys that wait for their own
	// backoff or Retry-After, and held the other keys that wait without a worker. starting has those
	// whose worker waits for the pause, the global rate or a slot.
	alone, held, starting, running list.List

	added    int               // waiting keys that are on their way through the workqueue
	observed map[string]uint64 // starts that would have been held, by reason
	callPattern
}

func (c *controller) configure(now time.Time) {
	c.settings = c.e.Settings().For(c.name)
	c.pause.Gap = c.settings.Pause
	c.own = c.e.host(now, c.settings.Upstream)
}

// register adds the controller to the engine's list. Status reads that list, and a wrapped reconciler
// finds its wrapped queue in it.
func (c *controller) register(now time.Time) {
	c.used = now
	if !c.registered && !isClosed(c.closed) {
		c.registered, c.e.controllers = true, append(c.e.controllers, c)
		c.configure(now)
	}
}

func (c *controller) unregister() {
	c.registered, c.e.controllers = false, slices.DeleteFunc(c.e.controllers, func(other *controller) bool { return other == c })
	if name := c.name; !slices.ContainsFunc(c.e.controllers, func(other *controller) bool { return other.name == name }) {
		c.e.later(func() { c.e.Metrics.Forget(name) })
	}
}

func (c *controller) waiting() int { return c.alone.Len() + c.held.Len() + c.starting.Len() }

// eachWaiting gives the attempts that have no worker.
func (c *controller) eachWaiting(yield func(*Attempt) bool) {
	for _, l := range []*list.List{&c.alone, &c.held} {
		for element := l.Front(); element != nil && yield(element.Value.(*Attempt)); {
			element = element.Next()
		}
	}
}

// moveTo puts an attempt at the end of one of its controller's lists, or in none.
func (a *Attempt) moveTo(l *list.List) {
	if a.list == l {
		return
	}
	if a.list != nil {
		a.list.Remove(a.element)
	}
	a.list = l
	if l != nil {
		a.element = l.PushBack(a)
	}
}

package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// controller is what the gates of one name share.
type controller struct {
	e      *Engine
	name   string
	gates  []contender // those that have keys
	queues []contender // those whose running items its reconciler can claim
	pause  pacing.Pause

	// home answers for the refusals that name no upstream. It governs the
	// controller only from the first of those until it has let go.
	home      *upstream
	bound     bool
	refusedAt time.Time

	unpaced bool // whether the options give it no pause, rate or ceiling
	walks   uint // items that have walked in

	running int
	streak  streak
}

// streak counts the items served without a break while no upstream governed
// them, so that the first refusal has something to start its estimate from.
type streak struct {
	since, last time.Time
	items       int
}

// see notes that an item started, and begins a new streak after a lull.
func (s *streak) see(started time.Time) {
	const lull = 5 * time.Second
	if started.Sub(s.last) > lull {
		s.since, s.items = started, 0
	}
	s.last = latest(s.last, started)
}

func (e *Engine) controller(name string, now time.Time) *controller {
	name = names.Clean(name)
	c := e.controllers[name]
	if c == nil {
		c = &controller{e: e, name: name}
		e.controllers[name] = c
		c.configure(now)
	}
	return c
}

func (c *controller) configure(now time.Time) {
	s := c.e.Settings().For(c.name)
	c.pause.Gap = s.Pause
	if home := c.e.upstream(s.Upstream, now); home != c.home {
		if c.home != nil {
			c.home.users--
		}
		home.users++
		c.home, c.bound = home, home.adopted
	}
	for _, g := range c.gates {
		g.configure(now)
	}
	c.unpaced = s.Pause == 0 && c.e.rate.QPS() == 0 && c.home.ceiling.QPS() == 0
}

// sweep forgets the keys that never came back, and so the gates of controllers
// that have stopped.
func (c *controller) sweep(now time.Time) {
	for _, g := range slices.Clone(c.gates) {
		g.sweep(now)
	}
}

// governor returns the upstream that every item has to pass, if there is one.
func (c *controller) governor() *upstream {
	if c.bound || c.home.ceiling.QPS() > 0 {
		return c.home
	}
	return nil
}

// bind puts the controller under its home upstream.
func (c *controller) bind(now time.Time) *upstream {
	// What others met long ago must not make them wait for this refusal.
	const memory = 5 * time.Minute
	if c.home.review(now); c.home.state == Healthy {
		for _, other := range c.e.controllers {
			other.bound = other.bound && (other.home != c.home || now.Sub(other.refusedAt) < memory)
		}
	}
	if c.governor() == nil && !c.streak.since.IsZero() && now.Sub(c.streak.last) < time.Minute {
		c.home.learned.Credit(now, c.streak.since, c.streak.items)
	}
	c.bound, c.refusedAt, c.streak = true, now, streak{}
	return c.home
}

// checkOverrides warns of an override that names no controller. It runs at the
// first item, when the controllers have been set up.
func (e *Engine) checkOverrides() {
	e.checked = true
	known := slices.Sorted(maps.Keys(e.controllers))
	for _, name := range slices.Sorted(maps.Keys(e.Settings().Controllers)) {
		if e.controllers[name] == nil {
			e.later(func() {
				e.Log.Info("Ignoring an override that names no controller", "override", name, "nearest", names.Nearest(name, known))
			})
		}
	}
}

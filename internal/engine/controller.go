package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

const (
	// bindingTime is how long a refusal puts a controller under its own upstream, if that
	// stays healthy. It outlasts the longest backoff of a key.
	bindingTime = 15 * time.Minute
	// controllerLifetime is how long a controller with no queue and no work is remembered.
	// Nobody says when one that has only a wrapped reconciler stops.
	controllerLifetime = 20 * time.Minute
)

// controller is what the gates of one name share.
type controller struct {
	e       *Engine
	name    string
	gates   map[member]struct{} // queues that are being served, and other gates that have keys
	aliased map[member]struct{} // queues of other controllers that were wrapped again under this name
	pause   pacing.Pause

	// home answers for the refusals that name no upstream.
	home       *host
	boundUntil time.Time // when those stop binding the controller to it, or zero

	running int
	used    time.Time
	gone    bool // whether it has expired
}

// member is a gate, whatever its type of key.
type member interface {
	// resume ends the suspensions of one line.
	resume(route)
	// reconsider works out every wait again, after the settings have changed. If a host is
	// given, it is that one's holds that have, and the gate drops its own delays for it.
	reconsider(now time.Time, reset *host)
	// sweep forgets the keys that nobody will run. It reports whether it may have to again.
	sweep(now time.Time) (more bool)
	survey(s *survey)
}

func (e *Engine) controller(name string, now time.Time) *controller {
	name = names.Clean(name)
	c := e.controllers[name]
	if c == nil {
		c = &controller{e: e, name: name, gates: map[member]struct{}{}, aliased: map[member]struct{}{}}
		e.controllers[name] = c
		c.configure(now)
	}
	c.used = now
	return c
}

func (c *controller) configure(now time.Time) {
	s := c.e.Settings().For(c.name)
	c.pause.Gap = s.Pause
	home := c.e.host(s.Upstream, now)
	if home != c.home {
		if c.home != nil {
			c.home.release()
		}
		home.users++
		c.home = home
		c.boundUntil = time.Time{}
	}
	c.e.overrides.note(c)
}

// boundTo returns the upstream that every key has to pass, or nil. A controller that was
// never refused is never held, unless by a ceiling or on another replica's word.
func (c *controller) boundTo() *host {
	if !c.boundUntil.IsZero() || c.home.HasCeiling() || c.home.Adopted() {
		return c.home
	}
	return nil
}

// unthrottled reports whether a key that arrives now can start at once.
func (c *controller) unthrottled() bool {
	e := c.e
	return c.pause.Gap == 0 && e.rate.QPS() == 0 && c.boundTo() == nil && !e.full() && e.ready.Len() == 0
}

// expire reports whether the controller will have more to forget.
func (c *controller) expire(now time.Time, keysToo bool) (more bool) {
	if c.home.state == upstream.Healthy && now.After(c.boundUntil) {
		c.boundUntil = time.Time{}
	}
	more = !c.boundUntil.IsZero() || len(c.gates) == 0 || !keysToo
	if keysToo {
		for g := range c.gates {
			more = g.sweep(now) || more
		}
	}
	if len(c.gates)+len(c.aliased) > 0 || c.running > 0 || now.Sub(c.used) < controllerLifetime {
		return more
	}
	c.gone = true
	c.home.release()
	delete(c.e.controllers, c.name)
	c.e.logs = append(c.e.logs, func() { c.e.Metrics.Forget(c.name) })
	return false
}

// overrides finds the overrides that name no controller.
type overrides struct {
	matched map[string]bool
	checked bool
}

func (o *overrides) note(c *controller) {
	if _, named := c.e.Settings().Controllers[c.name]; named {
		if o.matched == nil {
			o.matched = map[string]bool{}
		}
		o.matched[c.name] = true
	}
}

// checkOverrides runs at the first attempt, when the controllers have been set up.
func (e *Engine) checkOverrides() {
	e.overrides.checked = true
	known := slices.Sorted(maps.Keys(e.controllers))
	for _, name := range slices.Sorted(maps.Keys(e.Settings().Controllers)) {
		if !e.overrides.matched[name] {
			e.info("Ignoring an override that names no controller", "override", name, "nearest", names.Nearest(name, known))
		}
	}
}

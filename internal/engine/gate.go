package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/metrics"
)

// Hooks are the user's functions for one controller. Either may be nil.
type Hooks[K comparable] struct {
	Urgent func(K) bool
	OnHold func(key K, upstream string, until time.Time)
}

// gate keeps the keys of one queue or reconciler that cannot start yet.
type gate[K comparable] struct {
	e     *Engine
	ctl   *controller
	hooks Hooks[K]
	host  host[K]

	keys    map[K]*entry[K]
	listed  bool // whether it is among its controller's gates
	most    int  // the largest len(keys) since the map was made
	sweepAt int  // the len(keys) at which to look for keys that never came back

	// A waiting key is in exactly one line.
	urgent, plain, resting line[K]
	held                   map[*upstream]*line[K]
	waiting                int

	reason    metrics.Reason // what last kept a key from starting
	blockedAt time.Time
}

// host is what runs the keys that a gate starts.
type host[K comparable] struct {
	idle      func() int // returns the number of workers that could take a key
	started   func(*entry[K])
	sendsAway bool // whether keys do their waiting outside the gate
}

// run is the state of an entry that is running.
type run struct {
	a     *Admission
	ready chan struct{} // closed when a is set, for a Door
	open  bool          // whether the inner queue awaits Done
	retry bool          // whether the gate, and not the caller, brings it back
	final bool          // whether nobody does

	// What the events that came while it ran have asked for.
	dirty, urgent bool
	priority      int
}

func (g *gate[K]) init(e *Engine, name string, hooks Hooks[K], h host[K]) {
	now := e.lock()
	defer e.unlock()
	*g = gate[K]{e: e, ctl: e.controller(name, now), hooks: hooks, host: h}
	g.keys, g.held, g.resting.resting = map[K]*entry[K]{}, map[*upstream]*line[K]{}, true
	g.ctl.sweep(now)
}

// isUrgent asks the user's function. A queue has no controller around it to
// recover a panic.
func (g *gate[K]) isUrgent(key K) (urgent bool) {
	if g.hooks.Urgent != nil {
		g.e.deliver(func() { urgent = g.hooks.Urgent(key) })
	}
	return urgent
}

// start implements contender.
func (g *gate[K]) start(now time.Time) (bool, time.Time) {
	idle := g.host.idle()
	if idle == 0 {
		return false, time.Time{}
	}
	for n := g.resting.head(); n != nil && !n.due.After(now); n = g.resting.head() {
		g.unpark(n)
		g.park(n, now)
	}
	l, retry := g.next(now)
	if l == nil {
		return g.blocked(now, metrics.Upstream, retry)
	}
	if at := g.ctl.pause.ReadyAt(idle); at.After(now) {
		return g.blocked(now, metrics.Pause, at)
	}
	if at := g.e.rate.ReadyAt(now); at.After(now) {
		return g.blocked(now, metrics.QPS, at)
	}
	n := g.pick(l)
	g.unpark(n)
	g.settle()
	g.observe(n, now)
	if n.run == nil {
		n.run = &run{}
	}
	n.run.a = g.admit(n, now)
	g.host.started(n)
	return true, time.Time{}
}

// next returns the line whose head goes first among those that their upstreams
// let through, or else the time at which there may be one.
func (g *gate[K]) next(now time.Time) (best *line[K], retry time.Time) {
	if g.urgent.Len() > 0 {
		return &g.urgent, retry
	}
	if at := g.ctl.governor().readyAt(now); at.After(now) {
		return nil, at
	}
	if n := g.resting.head(); n != nil {
		retry = n.due
	}
	if g.plain.Len() > 0 {
		best = &g.plain
	}
	for u, l := range g.held {
		if at := u.needed().readyAt(now); at.After(now) {
			retry = sooner(retry, at)
		} else if best == nil || l.head().before(best.head()) {
			best = l
		}
	}
	return best, retry
}

// pick returns the head of a line, unless the upstream is in doubt.
func (g *gate[K]) pick(l *line[K]) *entry[K] {
	for _, u := range [...]*upstream{l.on, g.ctl.governor()} {
		if u != nil && u.choosing && l != &g.urgent {
			return l.witness(u.wantsLast())
		}
	}
	return l.head()
}

func (g *gate[K]) blocked(now time.Time, why metrics.Reason, until time.Time) (bool, time.Time) {
	g.reason, g.blockedAt = why, until
	return false, until
}

// observe puts a wait down to whatever ended last.
func (g *gate[K]) observe(n *entry[K], now time.Time) {
	why := g.reason
	switch {
	case !now.After(n.since):
		return
	case n.past.alone():
		why = metrics.Backoff
	case n.on != nil:
		why = metrics.Upstream
	case g.e.fullAt.After(latest(n.since, g.blockedAt)):
		why = metrics.Cap
	case !g.blockedAt.After(n.since):
		return // only the controller's own workers were busy
	}
	g.e.Metrics.Waited(g.ctl.name, why, now.Sub(n.since))
}

// admit takes everything that an item needs but the slot.
func (g *gate[K]) admit(n *entry[K], now time.Time) *Admission {
	e, c := g.e, g.ctl
	if !e.checked {
		e.checkOverrides()
	}
	c.running++
	c.pause.Take(now)
	e.rate.Take(now)
	a := &Admission{Context: context.Background(), e: e, ctl: c, started: now, past: n.past}
	if n.urgent {
		return a
	}
	home := c.governor()
	if home != nil {
		a.enter(home, now)
	}
	if n.on.needed() != nil && n.on != home {
		a.enter(n.on, now)
	}
	return a
}

// release ends an item and frees its slot.
func (g *gate[K]) release(a *Admission, now time.Time) {
	a.end(now)
	g.ctl.running--
	g.ctl.pause.Rest(now)
	if g.e.slots.Full() {
		g.e.fullAt = now
	}
	g.e.slots.Release()
}

// carry moves what a held item has met into its entry.
func (g *gate[K]) carry(n *entry[K], a *Admission, now time.Time) {
	if n.on != nil && a.heldOn != n.on && !n.urgent {
		if a.past == nil {
			a.past = &history{}
		}
		a.past.hadTurn(n.on)
	}
	n.since, n.due = now, now.Add(a.rest(now))
	// A key that was only held back has done nothing to lose its place.
	n.ahead = n.ahead && (a.ahead || a.past == nil || a.past.refusedAt.Before(a.started))
	n.on, n.past, n.urgent = a.heldOn, a.past, false
	a.past = nil

	// On a tight limit, two refusals of a blameless key are not rare.
	if h := n.past; h.alone() && h.backoffs > 1 && !h.announced {
		h.announced = true
		key, upstream := n.key, h.u.name
		g.e.later(func() {
			g.e.Log.Info("A key is refused while others are served, and backs off alone",
				"controller", g.ctl.name, "key", fmt.Sprint(key), "upstream", upstream)
		})
	}
	g.notify(n, n.on, now)
}

// notify tells the user that a key is on hold.
func (g *gate[K]) notify(n *entry[K], u *upstream, now time.Time) {
	if g.hooks.OnHold == nil || u == nil {
		return
	}
	key, until := n.key, latest(now, latest(n.due, u.expectAt(now)))
	g.e.later(func() { g.hooks.OnHold(key, u.name, until) })
}

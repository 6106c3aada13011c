package engine

import (
	"context"
	"hash/maphash"
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/holdqueue"
	"github.com/reconcilethrottle/reconcile-throttle/internal/metrics"
	"github.com/reconcilethrottle/reconcile-throttle/internal/quota"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// Hooks are the user's functions for one controller. Any may be nil.
type Hooks[K comparable] struct {
	Urgent func(K) bool
	Tenant func(K) string
	OnHold func(key K, upstream string, until time.Time)
}

// route is what a key needs in order to start, besides its controller's own upstream. Keys
// with the same route wait in one line. The zero route needs nothing.
type route struct {
	host  *host           // where a guard stopped its last attempt
	quota *quota.Resource // what that call was to spend
	// urgent keys do not wait for their controller's upstream, and go first.
	urgent bool
}

// waiter is what the gate keeps of a key.
type waiter struct {
	priority  int
	since     moment // when it began to wait
	ran       moment // when its last attempt ended
	notBefore moment // the end of a delay that the gate itself has set
	waited    *hostList
	run       *run // set while it runs, or while a caller waits for it to

	events  uint8 // how many events in quick succession have run it while it was held
	bounces uint8 // how many attempts in a row were stopped by an upstream with no wait to offer
	owner   owner // of the refusal that it waits out
	logged  bool  // whether it has been logged as backing off alone
}

type entry[K comparable] = holdqueue.Entry[K, route, waiter]

// gate keeps the keys of one queue or reconciler that cannot start yet.
type gate[K comparable] struct {
	contender
	e     *Engine
	ctl   *controller
	hooks Hooks[K]
	seed  maphash.Seed // makes the numbers by which upstreams know its keys
	holds callbacks    // delivers the calls of OnHold

	keys  holdqueue.Queue[K, route, waiter]
	alarm alarm
	self  member // the Queue or Inline that it is part of

	idle    func() int // returns the number of workers that could take a key
	started func(*entry[K])

	reason       metrics.Reason // what last kept a key from starting
	blockedUntil time.Time      // when that was to end
}

func (g *gate[K]) init(e *Engine, name string, hooks Hooks[K], self member) {
	now := e.lock()
	defer e.unlock()
	g.e = e
	g.ctl = e.controller(name, now)
	g.hooks = hooks
	g.seed = maphash.MakeSeed()
	g.self = self
	g.start = g.startNext
	g.alarm.ring = func(time.Time) { g.makeReady() }
}

// attach renews the gate's controller, if that has expired while it had no work.
func (g *gate[K]) attach(now time.Time) {
	if g.ctl.gone {
		g.ctl = g.e.controller(g.ctl.name, now)
	}
}

func (g *gate[K]) makeReady() { g.e.ready.Set(&g.contender, true) }

// detach lets the engine forget a gate that has no keys.
func (g *gate[K]) detach(now time.Time) {
	delete(g.ctl.gates, g.self)
	for _, c := range g.e.controllers {
		delete(c.aliased, g.self)
	}
	g.ctl.used = now
	g.e.setAlarm(&g.alarm, time.Time{})
	for _, h := range g.e.hosts {
		for s := range h.suspended {
			if s.gate == g.self {
				delete(h.suspended, s)
			}
		}
	}
	g.e.needSweep()
}

// arrival is a key that a workqueue or a controller hands over.
type arrival[K comparable] struct {
	key      K
	id       uint64
	priority int
	tenant   string
	urgent   bool
}

// describe asks the user's functions about a key. Call it without the lock.
func (g *gate[K]) describe(key K, priority int) arrival[K] {
	v := arrival[K]{key: key, id: g.id(key), priority: priority}
	if g.hooks.Urgent != nil {
		g.e.contain(func() { v.urgent = g.hooks.Urgent(key) })
	}
	if g.hooks.Tenant != nil {
		g.e.contain(func() { v.tenant = g.hooks.Tenant(key) })
	}
	return v
}

func (g *gate[K]) id(key K) uint64 { return max(maphash.Comparable(g.seed, key), 1) }

// attempt returns an attempt for a key that has not begun.
func (v arrival[K]) attempt(ctx context.Context) Attempt {
	return Attempt{Context: ctx, key: v.id, tenant: v.tenant, urgent: v.urgent}
}

func (g *gate[K]) caller(n *entry[K]) upstream.Caller {
	p := n.Place()
	return upstream.Caller{Key: g.id(n.Key), Tenant: p.Tenant, Since: g.e.time(n.Data.since), Queued: true, Quota: p.Line.quota}
}

// hosts returns the upstreams that a key on the route has to pass. Either may be nil.
func (g *gate[K]) hosts(r route) [2]*host {
	home := g.ctl.boundTo()
	if r.urgent || home == r.host {
		home = nil
	}
	return [2]*host{r.host, home}
}

// needsToken reports whether keys have to wait for a host's tokens.
func (g *gate[K]) needsToken(h *host) bool { return h != nil && (!h.unneeded || h == g.ctl.boundTo()) }

// wait returns when a key's upstreams let it start.
func (g *gate[K]) wait(n *entry[K], now time.Time) (w upstream.Wait) {
	c := g.caller(n)
	for _, h := range g.hosts(n.Place().Line) {
		if g.needsToken(h) {
			w = w.And(h.Wait(now, c))
		} else if h != nil {
			w = w.And(upstream.Wait{Key: h.Wait(now, c).Key})
		}
	}
	return w
}

// startNext implements the start of a contender.
func (g *gate[K]) startNext(now time.Time) bool {
	idle := g.idle()
	if idle == 0 || g.keys.Waiting() == 0 {
		g.e.setAlarm(&g.alarm, time.Time{})
		return false
	}
	g.keys.Wake(now)
	n := g.next(now)
	if n == nil {
		return g.blocked(metrics.Upstream, g.keys.NextWake())
	}
	if at := g.ctl.pause.ReadyAt(idle); at.After(now) {
		return g.blocked(metrics.Pause, at)
	}
	if at := g.e.rate.ReadyAt(now); at.After(now) {
		return g.blocked(metrics.QPS, at)
	}
	g.observe(n, now)
	g.admit(n, now)
	return true
}

func (g *gate[K]) blocked(why metrics.Reason, until time.Time) bool {
	g.reason = why
	g.blockedUntil = until
	g.e.setAlarm(&g.alarm, until)
	return false
}

// next returns the first key that its upstreams let start, or nil. It suspends the lines and
// lanes before it, so that they cost nothing until they can go.
func (g *gate[K]) next(now time.Time) *entry[K] {
	for n := g.keys.Front(); n != nil; n = g.keys.Front() {
		r := n.Place().Line
		for _, h := range g.hosts(r) {
			// Calls that wait in place come first, even if their alarm is a moment later.
			if h != nil && len(h.calls.list) > 0 && h.calls.alarm.at.Sub(now) < giveWay/2 {
				h.serveCalls(now)
			}
		}
		w := g.wait(n, now)
		scope, until := upstream.Tenant, w.Tenant
		switch {
		case w.Probing == upstream.Everybody:
			scope = upstream.Everybody
			n, until = g.witness(n, n.Line(), w.Pick, now)
		case w.Everybody.After(now):
			scope, until = upstream.Everybody, w.Everybody
		case w.Probing == upstream.Tenant:
			n, until = g.witness(n, n.Lane(), w.Pick, now)
		case !until.After(now) && w.Key.After(now):
			g.keys.Enqueue(n, n.Place(), now, w.Key)
			continue
		}
		if !until.After(now) {
			return n
		}
		if scope == upstream.Everybody {
			g.keys.SuspendLine(n, until)
		} else {
			g.keys.SuspendLane(n, until)
		}
		for _, h := range g.hosts(r) {
			if h != nil {
				h.suspend(suspension{g.self, r}, until)
			}
		}
	}
	return nil
}

// witness returns the key among the candidates that is most likely to be served and may go
// now, or else the front and the time at which one may.
func (g *gate[K]) witness(front *entry[K], candidates func(func(*entry[K]) bool), pick upstream.Pick, now time.Time) (*entry[K], time.Time) {
	var best *entry[K]
	var soonest time.Time
	least, equals := math.MaxInt, 0
	for n := range candidates {
		w := g.wait(n, now)
		if w.Until().After(now) {
			soonest = times.Sooner(soonest, w.Until())
			continue
		}
		if n.Place().Line.urgent || w.Suspicion > least {
			if best == nil {
				best = n
			}
			continue
		}
		if w.Suspicion < least {
			least, equals = w.Suspicion, 0
		}
		equals++
		if equals == 1 || g.prefers(n, best, pick, equals) {
			best = n
		}
	}
	if best == nil {
		return front, soonest
	}
	return best, now
}

// prefers reports whether n is a better pick than the best of the equals before it.
func (g *gate[K]) prefers(n, best *entry[K], pick upstream.Pick, equals int) bool {
	switch p, q := n.Place().Priority, best.Place().Priority; {
	case pick == upstream.Random:
		return g.e.random.IntN(equals) == 0
	case pick == upstream.Last:
		return n.Arrival() > best.Arrival()
	case p != q:
		return p > q
	}
	return n.Arrival() < best.Arrival()
}

// admit starts a key, with a permit for each upstream that it has waited for.
func (g *gate[K]) admit(n *entry[K], now time.Time) {
	c, p := g.caller(n), n.Place()
	if n.Data.run == nil {
		n.Data.run = &run{}
	}
	a := &n.Data.run.Attempt
	*a = arrival[K]{id: c.Key, tenant: c.Tenant, urgent: p.Line.urgent}.attempt(context.Background())
	a.waited = n.Data.waited
	a.spare = n.Data.owner == maybeMine
	a.begin(now, g.ctl)
	a.since = n.Data.since
	for _, h := range g.hosts(p.Line) {
		if g.needsToken(h) {
			a.hold(h, h.Admit(now, c))
			h.calls.longWent = false
		}
	}
	g.keys.Start(n)
	g.started(n)
}

// observe puts a wait down to whatever ended last.
func (g *gate[K]) observe(n *entry[K], now time.Time) {
	why, since := g.reason, g.e.time(n.Data.since)
	if !now.After(since) {
		return
	}
	switch h, _ := g.alone(n, now); {
	case h != nil:
		why = metrics.Backoff
	case n.Place().Line.host != nil || g.keys.Due(n).After(since):
		why = metrics.Upstream
	case g.e.fullAt.After(times.Later(since, g.blockedUntil)):
		why = metrics.Cap
	case !g.blockedUntil.After(since):
		return // only the controller's own workers were busy
	}
	g.e.Metrics.Waited(g.ctl.name, why, now.Sub(since))
}

// alone returns the upstream on which a key backs off alone, or nil.
func (g *gate[K]) alone(n *entry[K], now time.Time) (*host, upstream.Hold) {
	for _, h := range g.hosts(n.Place().Line) {
		if h != nil {
			if hold, alone := h.Key(now, g.caller(n)); alone {
				return h, hold
			}
		}
	}
	return nil, upstream.Hold{}
}

// resume implements member.
func (g *gate[K]) resume(r route) {
	g.keys.Resume(r)
	g.makeReady()
}

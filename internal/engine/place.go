package engine

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/holdqueue"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// This file decides where a key waits, after an event or an attempt.

const (
	// An event runs a held key at once, but no sooner than firstEventGap after its last attempt.
	// The gap doubles while events keep coming, since the attempts themselves may cause them.
	firstEventGap     = time.Second
	maxEventDoublings = 5
	// maxBounceDoublings bounds the delay of a key whose upstream has no wait to offer.
	maxBounceDoublings = 7
)

// add returns a new entry for a key.
func (g *gate[K]) add(v arrival[K], now time.Time) *entry[K] {
	g.ctl.gates[g.self] = struct{}{}
	n := g.keys.Add(v.key, holdqueue.Place[route]{Tenant: v.tenant}, now)
	at := g.e.moment(now)
	n.Data = waiter{priority: v.priority, since: at, notBefore: at}
	g.reroute(n, route{urgent: v.urgent})
	return n
}

func (g *gate[K]) remove(n *entry[K]) {
	g.reroute(n, route{})
	g.keys.Remove(n)
}

// reroute takes a key out of its line and gives it a new route.
func (g *gate[K]) reroute(n *entry[K], r route) {
	p := n.Place()
	if p.Line.host != nil {
		p.Line.host.release()
	}
	if r.host != nil {
		r.host.users++
	}
	p.Line = r
	g.keys.Release(n, p, g.keys.Due(n))
}

// due returns the end of the delays that are the key's own.
func (g *gate[K]) due(n *entry[K], now time.Time) time.Time {
	return times.Later(g.e.time(n.Data.notBefore), g.wait(n, now).Key)
}

// enqueue makes a key wait in the line of its route. The caller then dispatches.
func (g *gate[K]) enqueue(n *entry[K], now time.Time) {
	p := n.Place()
	p.Priority = n.Data.priority
	if p.Line.urgent {
		p.Priority = math.MaxInt
	}
	g.keys.Enqueue(n, p, now, g.due(n, now))
	if n.State() == holdqueue.Queued && n.Suspended() {
		// It may make a better witness than any key that was there.
		g.keys.Hasten(n, times.Later(g.wait(n, now).Until(), now))
	}
	g.makeReady()
}

// event applies an event to a key that is held. Where a guard protects the upstream, the key
// may run, since it may no longer need that upstream.
func (g *gate[K]) event(n *entry[K], v arrival[K], now time.Time) {
	d, r := &n.Data, n.Place().Line
	for _, h := range g.hosts(r) {
		if h != nil {
			h.Event(v.id)
		}
	}
	if v.urgent && !r.urgent {
		d.notBefore = g.e.moment(now)
		if d.events > 0 {
			d.notBefore = d.ran + moment(firstEventGap)
		}
		d.events = max(d.events, 1)
	} else if r.host != nil {
		if now.Sub(g.e.time(d.ran)) > 2*firstEventGap<<d.events {
			d.events = 0
		}
		d.notBefore = d.ran + moment(firstEventGap<<d.events)
		d.events = min(d.events+1, maxEventDoublings)
		if d.owner == claimed { // no guard can tell its calls from others', and hold them to its backoff
			d.notBefore = max(d.notBefore, g.e.moment(times.Later(g.wait(n, now).Key, now)))
		}
	}
	d.owner = mine
	g.reroute(n, route{urgent: v.urgent})
	p := n.Place()
	p.Tenant = v.tenant
	g.keys.Release(n, p, g.keys.Due(n))
}

// hold gives a key the route of the refusal that stopped its attempt.
func (g *gate[K]) hold(n *entry[K], stop refusal, now time.Time) {
	d := &n.Data
	from, to := n.Place().Line, stop.route
	// A key that needs several upstreams would be sent from one line to the next for ever.
	if from.host != nil && from.host != to.host && !d.waited.has(from.host) {
		d.waited = &hostList{from.host, d.waited}
	}
	sent := stop.kind == answered || stop.kind == unguarded
	// Only a guard can hold an urgent key to its backoff, so with none it waits like any other.
	to.urgent = from.urgent && stop.kind != unguarded
	if stop.kind == unguarded {
		to.host = nil // the whole controller now waits for that upstream
	}
	g.reroute(n, to)
	d.ran = g.e.moment(now)
	d.notBefore = d.ran
	d.owner = stop.owner
	if sent {
		g.keys.SendBack(n) // or a bad key would be first in line again and again
	}
	// In each of these cases the key could start again and again with nothing to slow it down.
	heldBackAfterWaiting := !sent && (stop.host == from.host || stop.host == g.ctl.boundTo())
	noWait := !g.wait(n, now).Until().After(now)
	noBackoff := sent && stop.owner == maybeMine // the upstream does not know the key
	if heldBackAfterWaiting || noWait || noBackoff {
		g.bounce(d, stop)
	} else {
		d.bounces = 0
	}

	if h, hold := g.alone(n, now); h != nil && hold.Lasting && !d.logged {
		d.logged = true
		key, controller := n.Key, g.ctl.name
		g.e.logs = append(g.e.logs, func() {
			g.e.Log.Info("A key is refused while others are served, and backs off alone",
				"controller", controller, "key", names.Clean(fmt.Sprint(key)), "upstream", h.name, "cause", string(hold.Cause))
		})
	}
	if stop.owner != maybeMine {
		g.notify(n, stop.host, now)
	}
}

// bounce delays a key whose upstream would let it start again at once.
func (g *gate[K]) bounce(d *waiter, stop refusal) {
	if d.bounces > 0 || stop.kind != heldBack {
		longest := g.e.Settings().Breaker.MinCooldown.Seconds() * float64(int(1)<<d.bounces)
		d.notBefore += moment(times.Seconds(longest * (1 + g.e.random.Float64()) / 2))
	}
	d.bounces = min(d.bounces+1, maxBounceDoublings)
}

// expect returns when a key is likely to start, and the upstream that it waits for longest.
func (g *gate[K]) expect(n *entry[K], now time.Time) (at time.Time, last *host) {
	for _, h := range g.hosts(n.Place().Line) {
		if h == nil {
			continue
		}
		t := h.Wait(now, g.caller(n)).Key
		if g.needsToken(h) {
			t = h.Expect(now, g.caller(n), patience)
		}
		if last == nil || t.After(at) {
			at, last = t, h
		}
	}
	return times.Later(at, g.e.time(n.Data.notBefore)), last
}

// notify tells the user that a key is on hold.
func (g *gate[K]) notify(n *entry[K], h *host, now time.Time) {
	if g.hooks.OnHold == nil {
		return
	}
	// A witness may go sooner, but few keys are picked as one.
	c := g.caller(n)
	c.Queued = false
	key, until := n.Key, times.Later(times.Later(now, g.e.time(n.Data.notBefore)), h.Expect(now, c, patience))
	g.holds.send(g.e, func() { g.hooks.OnHold(key, h.name, until) })
}

// notifyArrival tells the user of a new key that an open breaker holds.
func (g *gate[K]) notifyArrival(n *entry[K], now time.Time) {
	if home := g.hosts(n.Place().Line)[1]; home != nil && g.hooks.OnHold != nil && g.wait(n, now).Probing != upstream.Nobody {
		g.notify(n, home, now)
	}
}

// reconsider implements member.
func (g *gate[K]) reconsider(now time.Time, reset *host) {
	longest := g.e.moment(now.Add(times.Seconds(g.e.Settings().Breaker.MinCooldown.Seconds() * (1 << maxBounceDoublings))))
	for n := range g.keys.All() {
		n.Data.notBefore = min(n.Data.notBefore, longest)
		if reset != nil && cmp.Or(n.Place().Line.host, g.ctl.home) == reset {
			n.Data.notBefore = g.e.moment(now)
			n.Data.bounces = 0
		}
		switch n.State() {
		case holdqueue.Delayed:
			g.enqueue(n, now)
		case holdqueue.Queued:
			if n.Suspended() {
				g.keys.Resume(n.Place().Line)
			}
		}
	}
	g.makeReady()
}

// finish ends the attempt of a key that has an entry.
func (g *gate[K]) finish(n *entry[K], a *Attempt, now time.Time) {
	regroup := false
	for _, p := range a.holdings {
		regroup = regroup || p.Regroups()
	}
	a.end(now)
	if regroup {
		g.keys.Regroup(n.Place(), n.Arrival())
	}
}

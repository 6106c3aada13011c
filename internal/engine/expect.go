package engine

import (
	"slices"
	"strings"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// This file says which upstreams a key is expected to call.

const (
	// maxRoutes is the number of upstreams that are remembered for a key, and for a controller.
	maxRoutes = 4
	// boundFor is how long after a refusal that no guard saw the controller's keys are still expected
	// to call that upstream, if it is healthy again.
	boundFor = 15 * time.Minute
)

// A route is an upstream's name, and what a key asks of it.
type route struct {
	host string
	upstream.Use
}

// A claim is an upstream that a key needs a turn at.
type claim struct {
	host *host
	who  upstream.Who
	// guessEnds is when a guess that the claim rests on stops counting. It is zero if there is no guess.
	guessEnds time.Time
	early     bool // whether the key starts without the turn
}

// expected returns a claim for each upstream that the key is expected to call. The result is valid until the next call.
// Knowledge comes before a guess:
//
//  1. what WithUpstreamOf names,
//  2. or else what the key called when it last ran,
//  3. or else, if it has never run, what its controller's last attempts all called.
//
// Beside those come the upstreams that it has to run again for, or that its controller is bound to.
func (a *Attempt) expected(now time.Time) []claim {
	e, c := a.c.e, a.c
	e.claims = e.claims[:0]
	switch {
	case a.named != "":
		a.expectNamed(now)
	case a.hasRun:
		for _, r := range a.routes {
			a.expect(e.hosts[r.host], r.Use)
		}
	default:
		for i := range c.streaks {
			a.expectGuess(now, &c.streaks[i])
		}
	}
	for h := range a.bound(now) {
		a.expect(h, upstream.Use{})
	}
	return e.claims
}

// expect adds a claim, unless the upstream has one already or is not tracked.
func (a *Attempt) expect(h *host, use upstream.Use) {
	if h != nil {
		who := a.who(h)
		who.Use = use
		a.c.e.addClaim(claim{host: h, who: who})
	}
}

func (e *Engine) addClaim(c claim) {
	if !slices.ContainsFunc(e.claims, func(other claim) bool { return other.host == c.host }) {
		e.claims = append(e.claims, c)
	}
}

// expectNamed adds the upstream of WithUpstreamOf. What the key asks of it may still have to be guessed.
func (a *Attempt) expectNamed(now time.Time) {
	h := a.c.e.host(now, a.named)
	if i := slices.IndexFunc(a.routes, func(r route) bool { return r.host == a.named }); i >= 0 {
		a.expect(h, a.routes[i].Use)
	} else if s := a.c.streakOf(a.named); s != nil {
		a.guessKind(now, h, s)
	}
	a.expect(h, upstream.Use{})
}

// bound gives the upstreams that the attempt is assumed to call without a guard having seen it: its controller's
// own if the user or another replica has limited that, and the ones that last refused the controller.
func (a *Attempt) bound(now time.Time) func(yield func(*host) bool) {
	c := a.c
	return func(yield func(*host) bool) {
		if c.own.HasLimits() && !yield(c.own) {
			return
		}
		if c.byAPIServer.holds(now) && !yield(c.byAPIServer.host) {
			return
		}
		if a.named != "" {
			return
		}
		if c.follows() && !yield(c.own) {
			return
		}
		if c.byOther.holds(now) {
			yield(c.byOther.host)
		}
	}
}

// A binding is the upstream that gave a controller's last refusal, if no guard saw it in the reconcile.
type binding struct {
	host *host
	at   time.Time
}

func (b *binding) holds(now time.Time) bool {
	if b.host == nil {
		return false
	}
	return now.Sub(b.at) < boundFor || b.host.report.State != status.Healthy
}

// bind makes all of the controller's keys wait for an upstream. One that is still limited is not replaced.
func (c *controller) bind(now time.Time, to *host) {
	b := &c.byOther
	if to.name == defaults.Kubernetes {
		b = &c.byAPIServer
	}
	if b.host == nil || b.host == to || b.host.report.State == status.Healthy {
		*b = binding{to, now}
	}
}

// follows reports whether another replica has said that the controller's own upstream refuses it.
func (c *controller) follows() bool {
	news := c.own.Adopted()
	if news.At.IsZero() {
		return false
	}
	return news.Controllers == "" || slices.Contains(strings.Split(news.Controllers, ","), c.name)
}

// needs reports whether the attempt could not do without a visit, and returns what it asked for.
func (a *Attempt) needs(v *visit) (upstream.Use, bool) {
	use, needed := v.permit.Used()
	didWithout := v.permit.Failing() && a.outcome == succeeded && !v.noted
	return use, needed && !didWithout
}

// routesUsed returns the upstreams that an attempt's key should wait for next time.
func (a *Attempt) routesUsed() []route {
	routes := a.routes[:0]
	for i := range a.visits {
		v := &a.visits[i]
		use, needed := a.needs(v)
		// A cache will answer most of the key's later runs.
		callsAgain := needed && v.uncached && len(routes) < maxRoutes
		if callsAgain || v.permit.NeedsRetry() {
			routes = append(routes, route{v.host.name, use})
		}
	}
	return routes
}

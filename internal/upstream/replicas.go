package upstream

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/circuit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/share"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

const (
	// forgetShared is how long a breaker that another replica opened waits for a probe.
	// Had that one's probe failed, it would have said so.
	forgetShared = 30 * time.Second
	// maxSpread is the most by which replicas that heard of one cooldown outstay it.
	maxSpread = 5 * time.Second
	// outageRefusals, with nothing served since a cut of the shared rate, show an outage.
	outageRefusals = 5
)

// News is what one replica tells the others. With no cooldown and no rate, it lifts what
// was said before.
type News struct {
	At time.Time
	// Open says that the breaker is open until Plan.Start.
	Open bool
	Plan share.Plan
}

// Lifts reports whether the news takes back what was said before.
func (n News) Lifts() bool { return !n.Open && n.Plan.QPS == 0 }

// replicas is an upstream's side of that exchange.
type replicas struct {
	share   share.Share
	news    News // this replica's own, unless another's has overtaken it
	refused bool // whether it has told of a refusal since it last heard from another
	adopted bool // whether it has heard from one since the upstream was healthy
	cut     cut
}

// cut is this replica's latest revision of the shared rate.
type cut struct {
	at       time.Time
	from     float64 // the rate that the plan had reached
	served   bool    // whether a call that started after it has been served
	refusals int     // told of since, with nothing served
}

// News returns this replica's latest news. Its time is zero if there is none.
func (u *Upstream) News() News { return u.news }

// Adopted reports whether another replica's news has held the upstream since it was healthy.
func (u *Upstream) Adopted() bool { return u.adopted }

func (u *Upstream) probePatience() time.Duration {
	if u.adopted && !u.refused {
		return forgetShared
	}
	return forgetOpen
}

// planLimits returns what the settings accept of another replica's plan.
func (c Config) planLimits() share.Limits {
	l := share.Limits{MaxHold: c.MaxRetryAfter, MaxWait: c.MaxRetryAfter, MinQPS: c.MinQPS}
	if c.BreakerDisabled {
		l.MaxHold = 0
	}
	return l
}

func (u *Upstream) configureShare(now time.Time) {
	if u.config.AdaptiveDisabled {
		u.share = share.Share{}
	}
	u.share.Limit(now, u.config.planLimits(), u.random)
}

// publish makes news of a refusal of work begun at the given time, unless it may be one
// tenant's trouble.
func (u *Upstream) publish(now, started time.Time) {
	l := &u.whole
	n := News{At: now, Open: !l.circuit.Closed()}
	oneSuspect := l.refused.tenants == 1 || n.Open && len(l.trip.tenants) == 1 && l.trip.cause != byCaller
	if oneSuspect && u.callers.tenants > 1 && !u.share.Active(now) {
		return
	}
	start := now.Add(u.config.MinCooldown)
	if n.Open {
		start = l.circuit.Until()
	}
	switch {
	case !u.share.Active(now):
		u.share = share.Share{}
		n.Plan.Start = start
		n.Plan.QPS, n.Plan.Climb = l.law.Estimate()
	case !started.Before(u.share.Plan().Start):
		n.Plan = u.revise(now, start)
		n.Plan.QPS = max(n.Plan.QPS, u.config.MinQPS)
		u.share.Refund(now)
		u.share.Follow(now, now, n.Plan, u.random)
	case n.Open && start.After(u.share.Plan().Start.Add(time.Second)):
		n.Plan = u.share.Plan() // already cut for this, but the Retry-After is new
		n.Plan.Start = start
	default:
		return
	}
	u.refused = true
	u.news = n
}

// revise returns the plan to follow from start on, after a refusal. An outage says nothing of
// the rate. So the rate is not cut again until something is served, and if that takes long, the
// cut with which the outage began is taken back.
func (u *Upstream) revise(now, start time.Time) share.Plan {
	if !u.refused || u.cut.served {
		u.cut = cut{at: now, from: u.share.QPS(now)}
		return u.share.Revise(now, start)
	}
	p := u.share.Plan()
	p.Start = start
	if u.cut.refusals++; u.cut.refusals >= outageRefusals {
		p.QPS = max(p.QPS, u.cut.from)
	}
	return p
}

// publishLift takes back a cooldown that has turned out not to be the whole upstream's.
func (u *Upstream) publishLift(now time.Time) {
	const worthLifting = 2 * time.Second
	if u.news.Open && u.news.Plan.Start.Sub(now) > worthLifting {
		u.news = News{At: now, Plan: share.Plan{Start: now}}
		u.share = share.Share{}
	}
}

// Adopt takes over another replica's news, or that of an earlier process. It holds nothing
// for longer than the longest Retry-After.
func (u *Upstream) Adopt(now time.Time, n News) {
	c, l := u.config, &u.whole
	limit := now.Add(c.MaxRetryAfter)
	n.Plan.Start = times.Sooner(times.Later(n.Plan.Start, now), limit)
	hold := n.Plan.Start.Sub(now)

	// Among hundreds of replicas, one may wait minutes for its turn to probe.
	l.circuit.Interrupt(now)
	switch {
	case n.Open && hold > 0 && !c.BreakerDisabled:
		if l.circuit.Closed() {
			l.trip = trip{cause: byReplica}
		}
		spread := time.Duration(u.random.Float64() * float64(min(hold/10, maxSpread)))
		l.circuit.OpenUntil(now, times.Sooner(n.Plan.Start.Add(spread), limit), c.Limits)
	case n.Lifts() && u.adopted:
		u.share = share.Share{}
		if l.trip.cause == byReplica {
			l.circuit = circuit.Circuit{}
		}
	}
	if n.Plan.QPS > 0 && !c.AdaptiveDisabled {
		l.law.Lift()
		// Time that passed before this process knew was not spent at the plan's rate.
		u.share.Follow(now, times.Later(n.At, now.Add(-time.Second)), c.planLimits().Apply(now, n.Plan), u.random)
	}
	// Replicas that were refused together need to say so only once.
	if !u.news.Open || !u.news.Plan.Start.After(n.Plan.Start.Add(time.Second)) {
		u.news = News{}
	}
	u.refused = false
	u.adopted = u.State(now) != Healthy
	u.eased = true
}

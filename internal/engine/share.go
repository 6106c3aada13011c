package engine

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/told"
)

// soloCuts is how many times in a row a replica has to be the one that is
// refused to conclude that it is alone, and go by its own, finer estimate.
const soloCuts = 3

// News is what one replica tells the others after a refusal.
type News struct {
	Upstream string
	At       time.Time
	// Open says that the breaker is open until Plan.Start.
	Open bool
	Plan told.Plan
}

// sharing is an upstream's side of that exchange.
type sharing struct {
	share   told.Share
	news    News // this replica's own, unless another's has overtaken it
	cuts    int  // this replica's refusals since it last heard from another
	adopted bool // whether it has heard from one since the upstream was healthy
}

// planLimits returns what the settings accept of another replica's plan.
func (s *Settings) planLimits() told.Limits {
	l := told.Limits{MaxHold: s.Breaker.MaxRetryAfter, MaxWait: s.Breaker.MaxRetryAfter, MinQPS: s.AdaptiveMinQPS}
	if s.BreakerDisabled {
		l.MaxHold = 0
	}
	return l
}

// Subscribe returns a channel that is signalled when there is news.
func (e *Engine) Subscribe() (changed <-chan struct{}, cancel func()) {
	ch := make(chan struct{}, 1)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.watchers = append(e.watchers, ch)
	return ch, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.watchers = slices.DeleteFunc(e.watchers, func(c chan struct{}) bool { return c == ch })
	}
}

// News returns this replica's latest news of each upstream that has any.
func (e *Engine) News() []News {
	e.mu.Lock()
	defer e.mu.Unlock()
	var all []News
	for _, u := range e.upstreams {
		if u.state != Healthy && !u.news.At.IsZero() {
			all = append(all, u.news)
		}
	}
	return all
}

// publish makes news of a refusal of work begun at the given time.
func (u *upstream) publish(now, started time.Time) {
	s := u.e.Settings()
	n := News{Upstream: u.name, At: now, Open: !u.closed(now)}
	start := now.Add(s.Breaker.MinCooldown)
	if n.Open {
		start = u.breaker.ReadyAt()
	}
	switch u.cuts++; {
	case !u.share.Active(now) || u.cuts >= soloCuts && u.learned.Measured():
		u.share, n.Plan.Start = told.Share{}, start
		n.Plan.QPS, n.Plan.Climb = u.learned.Estimate()
	case !started.Before(u.share.Plan().Start):
		n.Plan = u.share.Revise(now, start)
		n.Plan.QPS = max(n.Plan.QPS, s.AdaptiveMinQPS)
		u.share.Refund(now)
		u.share.Follow(now, now, n.Plan)
	case n.Open && start.After(u.share.Plan().Start.Add(time.Second)):
		n.Plan = u.share.Plan() // already cut for this, but the hint is new
		n.Plan.Start = start
	default:
		u.cuts--
		return
	}
	u.news = n
	for _, ch := range u.e.watchers {
		select {
		case ch <- struct{}{}:
		default:
		}
	}
}

// Adopt takes over another replica's news, or that of an earlier process. It
// counts as a refusal, and holds nothing for longer than the longest hint.
func (e *Engine) Adopt(n News) {
	now := e.lock()
	defer e.unlock()
	s, u := e.Settings(), e.upstream(n.Upstream, now)
	limit := now.Add(s.Breaker.MaxRetryAfter)
	n.Plan.Start = sooner(latest(n.Plan.Start, now), limit)
	hold := n.Plan.Start.Sub(now)

	if n.Open && hold > 0 && !s.BreakerDisabled {
		if u.closed(now) {
			u.trippedAt = now
		}
		u.cooledAt = now
		spread := rand.N(min(hold/10, 5*time.Second) + 1)
		u.breaker.Trip(sooner(n.Plan.Start.Add(spread), limit))
	}
	if n.Plan.QPS > 0 && !s.AdaptiveDisabled {
		u.learned.Reset()
		// Time that passed before this process knew was not spent at the plan's rate.
		u.share.Follow(now, latest(n.At, now.Add(-time.Second)), s.planLimits().Apply(now, n.Plan))
	}
	// Replicas that were refused together need to say so only once.
	if !u.news.Open || !u.news.Plan.Start.After(n.Plan.Start.Add(time.Second)) {
		u.news = News{}
	}
	u.cuts = 0
	if u.review(now); u.state != Healthy {
		u.adopted = true
		for _, c := range e.controllers {
			c.bound = c.bound || c.home == u
		}
	}
	e.dispatch(now)
}

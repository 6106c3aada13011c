package upstream

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// replicaGap is the time that a replica has for a probe of its own, and in which being served shows that it is not refused.
const replicaGap = 5 * time.Second

// News is the cooldown and the learned rate of an upstream, as one replica shares them with the others.
// With no cooldown and no rate, it cancels what was shared before.
type News struct {
	At      time.Time
	Open    bool
	Until   time.Time     // when calls may resume
	QPS     float64       // calls a second, for each replica
	Horizon time.Duration // the time in which that rate doubles
	// Controllers has the names of those that returned the refusals, if no guard saw them, separated by
	// commas. The engine fills it in. If it is empty, the news is for every controller that has the upstream as its own.
	Controllers string
}

// News returns this replica's latest news. Its time is zero if there is none.
func (u *Upstream) News() News { return u.news }

// publish tells the other replicas of the measured rate, and of a cooldown if open is set. It leaves them
// time for a probe of their own between two cooldowns.
func (u *Upstream) publish(now time.Time, open bool) {
	if open && u.news.Open && now.Before(u.news.Until.Add(replicaGap)) {
		return
	}
	u.news, u.adopted = News{At: now, Open: open, Until: now.Add(u.scope.breaker.Cooldown())}, News{}
	if p := u.scope.pacer; !u.config.AdaptiveDisabled {
		u.news.QPS, u.news.Horizon = p.Measured()*u.usual.calls, p.Horizon()
	}
}

// Adopt follows another replica's news, or that of an earlier process, as if the trip had been here.
func (u *Upstream) Adopt(now time.Time, n News) {
	if !n.Open && n.QPS == 0 {
		if !u.adopted.At.IsZero() {
			u.scope, u.adopted = nil, News{}
		}
		return
	}
	if n.Open && now.Sub(u.served.at) < replicaGap {
		return // this replica is being served, so the refusal concerns only the other
	}
	if n.Open && !u.news.Until.After(n.Until.Add(time.Second)) {
		u.news.At = time.Time{} // replicas that were refused together need to say so only once
	}
	if u.scope == nil {
		u.scope = u.newScope(now)
	}
	u.scope.follow(now, n)
	if n.Until.After(now) { // replicas resume at different moments
		spread := min(pacing.Gap(u.scope.pacer.Estimate()), replicaGap)
		n.Until = n.Until.Add(time.Duration(u.random.Float64() * float64(spread)))
	}
	u.adopted = n
}

func (s *scope) follow(now time.Time, n News) {
	if s.healthy(now) {
		s.pace(now)
		s.standby = true
	}
	if n.QPS > 0 {
		s.pacer.Follow(now, n.QPS/s.of.usual.calls, n.Horizon, s.of.random.Float64())
	}
	if n.Open {
		s.breaker.Open(now, n.Until.Sub(now))
		s.openSince = now
	} else {
		s.breaker.Close()
	}
	s.configure()
	s.tolerance *= keptAtCut
	// Work that began before the news must not cut the rate a second time.
	s.lastTrip.at, s.lastTrip.cause = now.Add(-time.Nanosecond), Never
	s.evidence, s.spare = evidence{}, false
	s.gapFrom, s.waitEnds = now, Later(now, n.Until)
}

// Adopted returns the news of another replica that the upstream's state comes from. Its time is zero if there is none.
func (u *Upstream) Adopted() News { return u.adopted }

// heldUntil returns the end of a cooldown that was adopted. No key is tried before it: after a restart every
// key is new, and the replica that was refused sends the probes.
func (u *Upstream) heldUntil() time.Time {
	if u.config.BreakerDisabled {
		return time.Time{}
	}
	return Earlier(u.adopted.Until, u.adopted.At.Add(u.config.MaxRetryAfter))
}

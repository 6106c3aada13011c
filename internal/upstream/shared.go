package upstream

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// News is the cooldown and the learned rate of an upstream, as one replica shares them with the others.
// With no cooldown and no rate, it cancels what was shared before.
type News struct {
	At      time.Time
	Open    bool
	Until   time.Time     // when calls may resume
	QPS     float64       // calls a second, for each replica
	Horizon time.Duration // the time in which that rate doubles
}

// News returns this replica's latest news. Its time is zero if there is none.
func (u *Upstream) News() News { return u.news }

// publish tells the other replicas of the estimate, and of a cooldown if open is set. It leaves them
// time for a probe of their own between two cooldowns.
func (u *Upstream) publish(now time.Time, open bool) {
	if open && u.news.Open && now.Before(u.news.Until.Add(freshGap)) {
		return
	}
	u.news, u.adopted = News{At: now, Open: open, Until: now.Add(u.scope.breaker.Cooldown())}, News{}
	if p := u.scope.pacer; !u.config.AdaptiveDisabled {
		u.news.QPS, u.news.Horizon = p.Estimate()*u.calls, p.Horizon()
	}
}

// Adopt follows another replica's news, or that of an earlier process, as if the trip had been here.
func (u *Upstream) Adopt(now time.Time, n News) {
	if !n.Open && n.QPS == 0 {
		if u.Following() {
			u.scope, u.adopted = nil, News{}
		}
		return
	}
	if n.Open && now.Sub(u.served.at) < freshGap {
		return // this replica is being served, so the refusal concerns only the other
	}
	if n.Open && !u.news.Until.After(n.Until.Add(time.Second)) {
		u.news.At = time.Time{} // replicas that were refused together need to say so only once
	}
	if u.scope == nil {
		u.scope = u.newScope()
	}
	s := u.scope
	s.standby = s.standby || s.free(now)
	if s.pacer == nil {
		s.pacer = pacing.NewPacer(now)
	}
	if n.QPS > 0 {
		s.pacer.Follow(now, n.QPS/u.calls, n.Horizon)
	}
	// Work that began before the news must not cut the rate a second time.
	s.breaker.Open(now, n.Until.Sub(now))
	if !n.Open {
		s.breaker.Close()
	}
	s.configure()
	s.lastStart, s.waitEnds, s.spare = now, Later(now, n.Until), false
	if n.Until.After(now) { // replicas resume at different moments
		n.Until = n.Until.Add(time.Duration(u.random.Float64() * float64(min(pacing.Gap(s.pacer.Estimate()), freshGap))))
	}
	u.adopted = n
}

// Following reports whether the scope's state is another replica's.
func (u *Upstream) Following() bool { return !u.adopted.At.IsZero() }

// heldUntil returns the end of a cooldown that was adopted. Unlike this replica's own, it binds fresh
// keys too: after a restart every key is fresh, and the replica that was refused sends the probes.
func (u *Upstream) heldUntil() time.Time {
	if u.config.BreakerDisabled {
		return time.Time{}
	}
	return Earlier(u.adopted.Until, u.adopted.At.Add(u.config.MaxRetryAfter))
}

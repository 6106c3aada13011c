package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/told"
	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

const (
	// forgetOpen is how long a breaker waits for a probe. If nothing needs the
	// upstream any more, it would otherwise be reported as open for ever.
	forgetOpen = 10 * time.Minute
	// forgetShared is the same for another replica's trip. Had that one's probe
	// failed, it would have said so.
	forgetShared = 30 * time.Second
)

// upstream is a name with a breaker and its rates.
type upstream struct {
	e    *Engine
	name string

	breaker *breaker.Breaker
	ceiling pacing.Rate     // from the options
	quota   told.Quota      // from the headers
	learned pacing.Adaptive // from the refusals
	sharing                 // from other replicas

	users   int       // waiting keys, visits and controllers, which keep it in the table
	waiting int       // keys in its lines
	pausing int       // reconciles that wait in place for their first turn
	midway  int       // calls of admitted work that wait for a turn
	lenders []*visit  // open visits that a call with no context may join
	used    time.Time // latest lookup
	state   State     // as last announced
	since   time.Time // when it was announced

	servedAt    time.Time // start of the latest visit that was served
	heldBackAt  time.Time // when a call was last refused without being sent
	trippedAt   time.Time // when the breaker last opened
	cooledAt    time.Time // when its latest cooldown began
	dueAt       time.Time // when that was to end
	recoveredAt time.Time // when it last closed after more than a brief spell
	strikes     int       // refusals since it last served, or since it opened
	choosing    bool      // whether the next key is to be a witness
	unneeded    bool      // whether a key has left its turn unused, and none has called since
	unclaimed   bool      // whether the latest stray refusal found no key

	refusals, trips uint64
}

func (u *upstream) configure(now time.Time) {
	s := u.e.Settings()
	limit := s.Upstreams[names.Host(u.name)]
	u.ceiling.Set(now, limit.QPS, limit.Burst)
	if s.BreakerDisabled && !u.closed(now) {
		u.breaker = breaker.New(s.Breaker)
		u.learned.Reset() // it would wait for ever to hear of the reopening
	}
	u.breaker.Update(s.Breaker)
	if s.AdaptiveDisabled {
		u.learned.Reset()
		u.quota, u.share = told.Quota{}, told.Share{}
	}
	u.quota.ResetBy(now.Add(s.Breaker.MaxRetryAfter))
	u.share.Limit(now, s.planLimits())
	if s.AdaptiveMinQPS > max(u.learned.MinQPS, u.learned.QPS(now)) {
		u.learned.Refund(now) // its turn was set at a rate that is now too low
	}
	u.learned.MinQPS = s.AdaptiveMinQPS
	u.review(now)
}

func (u *upstream) closed(now time.Time) bool {
	return u.breaker.State(now) == breaker.Closed
}

// turnAt returns when the rates allow the next call.
func (u *upstream) turnAt(now time.Time) time.Time {
	return latest(latest(u.ceiling.ReadyAt(now), u.quota.ReadyAt()), latest(u.learned.ReadyAt(), u.share.ReadyAt()))
}

// readyAt returns when the next visit may begin. A nil upstream is always ready.
func (u *upstream) readyAt(now time.Time) time.Time {
	if u == nil {
		return time.Time{}
	}
	if u.state != Healthy {
		u.review(now)
	}
	at := latest(u.breaker.ReadyAt(), u.turnAt(now))
	if u.midway > 0 { // work under way has first claim on the next turn
		at = latest(at, now).Add(time.Millisecond)
	}
	return at
}

// expectAt is readyAt for those who will not be told when it changes. A probe
// that is out will report long before it expires.
func (u *upstream) expectAt(now time.Time) time.Time {
	at := u.readyAt(now)
	if u != nil && u.breaker.State(now) == breaker.HalfOpen {
		at = latest(u.turnAt(now), sooner(at, now.Add(patience)))
	}
	return at
}

// needed returns u, or nil if its waiting keys seem to have no call to make, as
// when a cache has filled. Then they need no turn, until one of them calls.
func (u *upstream) needed() *upstream {
	if u == nil || u.unneeded {
		return nil
	}
	return u
}

// holdsBack reports whether the upstream can have caused a local refusal lately.
func (u *upstream) holdsBack(now time.Time) bool {
	return u != nil && (now.Sub(u.heldBackAt) < time.Minute || u.readyAt(now).After(now))
}

// take uses one turn of the rates.
func (u *upstream) take(now time.Time) {
	u.ceiling.Take(now)
	u.quota.Take(now)
	u.learned.Take(now)
	u.share.Take(now)
}

// refund gives back a turn that no call used.
func (u *upstream) refund(now time.Time) {
	u.ceiling.Refund(now)
	u.learned.Refund(now)
	u.share.Refund(now)
}

// served records a visit that ended with no refusal.
func (u *upstream) served(now, started time.Time, calls int) {
	wasClosed := u.closed(now)
	u.breaker.Served(started)
	u.learned.Finished(calls, now.Sub(started))
	if !wasClosed && u.closed(now) {
		if now.Sub(u.trippedAt) > briefSpell {
			u.recoveredAt = now
		}
		u.learned.Reopened(now, u.dueAt, started)
	}
	if u.closed(now) {
		u.strikes, u.choosing = 0, false
	}
	u.servedAt = latest(u.servedAt, started)
	u.review(now)
}

// refused records a refusal that the upstream answers for. If that leaves the
// breaker closed, the fault may yet be the key's, and nothing is learned until
// the caller passes the mark to teach.
func (u *upstream) refused(now, started time.Time, hint time.Duration, again bool) (mark pacing.Mark, isolated bool) {
	s := u.e.Settings()
	wasClosed := u.closed(now)
	if s.BreakerDisabled || !u.breaker.Refused(started, hint) {
		if !wasClosed || started.Before(u.trippedAt) {
			return mark, false
		}
		if u.share.Active(now) { // too many others are sending to wait for proof
			u.publish(now, started)
		}
		u.strikes++
		u.choosing = u.strikes > 1 || u.learned.Wary()
		return u.learned.Refused(now, again), true
	}
	if wasClosed {
		u.trips++
		u.trippedAt, u.strikes = now, 0
	}
	u.strikes++
	u.choosing, u.cooledAt = true, now
	if !s.AdaptiveDisabled {
		patience := u.learned.Blocked(now, min(hint, s.Breaker.MaxRetryAfter))
		u.breaker.Trip(now.Add(min(patience, s.Breaker.MaxCooldown)))
	}
	u.dueAt = u.breaker.ReadyAt()
	u.publish(now, started)
	u.review(now)
	return mark, false
}

// teach accepts that an isolated refusal was the upstream's limit.
func (u *upstream) teach(now time.Time, mark pacing.Mark) {
	if !u.e.Settings().AdaptiveDisabled && u.learned.Cut(now, mark) {
		if !u.share.Active(now) {
			u.publish(now, now)
		}
		u.review(now)
	}
}

// review announces a change of state. Probing is part of being open, or an
// outage would write two lines for every probe.
func (u *upstream) review(now time.Time) {
	forget := forgetOpen
	if u.adopted && u.cuts == 0 {
		forget = forgetShared
	}
	if u.state == Open && now.Sub(u.breaker.ReadyAt()) > forget {
		u.breaker, u.strikes = breaker.New(u.e.Settings().Breaker), 0
		u.learned.Reset()
	}
	u.learned.Relax(now)
	state := Healthy
	if !u.closed(now) {
		state = Open
	} else if u.learned.QPS(now) > 0 || u.share.Active(now) {
		state = Limited
	}
	if state == u.state {
		return
	}
	u.state, u.since = state, now
	if state == Healthy && u.breaker.ReadyAt().IsZero() {
		u.adopted = false
		for _, c := range u.e.controllers {
			c.bound = c.bound && c.home != u
		}
	}
	u.e.announce(u.status(now))
}

// wantsLast reports whether a witness should come from the end of its line. That
// is after 2, 4, 8... failures in a row, so that order is mostly kept, or after
// any if keys have lately been at fault.
func (u *upstream) wantsLast() bool {
	return u.strikes&(u.strikes-1) == 0 && (u.strikes > 1 || u.learned.Wary())
}

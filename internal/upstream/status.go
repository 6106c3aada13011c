package upstream

import (
	"iter"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

// State is an upstream's condition, as users see it.
type State string

// The states. Package throttle documents them.
const (
	Healthy State = "healthy"
	Limited State = "limited"
	Open    State = "open"
)

// Cause is why a tenant or a key is held alone.
type Cause string

// The causes. Package throttle documents them.
const (
	RetryAfter Cause = "retry-after"
	Refused    Cause = "refused"
	Rate       Cause = "rate"
	Quota      Cause = "quota"
)

// Status is a snapshot of the whole upstream.
type Status struct {
	State State
	// Until is when the next call or probe may go. It may be in the past.
	Until time.Time
	// QPS is the lowest of its rates, or zero if it has none.
	QPS             float64
	QuotaSpent      bool
	Refusals, Trips uint64
}

// State returns the upstream's condition.
// Probing is part of being open, or an outage would write two lines for every probe.
func (u *Upstream) State(now time.Time) State {
	_, spent := u.quotas.SpentUntil(now)
	switch {
	case !u.whole.circuit.Closed():
		return Open
	case u.whole.paced() || u.share.Active(now) || spent:
		return Limited
	}
	return Healthy
}

// Status returns a snapshot.
func (u *Upstream) Status(now time.Time) Status {
	s := Status{State: u.State(now), QPS: u.QPS(now), Refusals: u.refusals, Trips: u.trips}
	s.Until, s.QuotaSpent = u.quotas.SpentUntil(now)
	s.Until = times.Later(s.Until, times.Later(u.rateWait(now).Until(), u.whole.until()))
	return s
}

// until returns when the cooldown and the rate allow a call. A probe that is out is left
// aside, since it will report long before it is presumed lost.
func (l *limiter) until() time.Time {
	if l.circuit.Closed() {
		return l.law.ReadyAt()
	}
	return times.Later(l.circuit.Until(), l.law.ReadyAt())
}

// Expect is [Upstream.Wait] for those who will not be told when the wait gets shorter. It
// takes a probe that is out to report within the given time.
func (u *Upstream) Expect(now time.Time, c Caller, report time.Duration) time.Time {
	at := u.Wait(now, c).Until()
	for _, l := range u.limiters(c) {
		if l != nil && at.Equal(l.circuit.ProbeAt()) {
			return times.Later(l.until(), now.Add(report))
		}
	}
	return at
}

// QPS returns the lowest of the upstream's rates, or zero if it has none.
func (u *Upstream) QPS(now time.Time) (lowest float64) {
	for _, qps := range [...]float64{u.ceiling.QPS(), u.whole.law.QPS(now), u.share.QPS(now)} {
		if lowest == 0 || qps > 0 && qps < lowest {
			lowest = qps
		}
	}
	return lowest
}

// Hold is why a tenant or a key is held alone, and when it next tries.
type Hold struct {
	Cause Cause
	Until time.Time
	// Lasting says that it has gone on, or will, for longer than a chance refusal explains.
	Lasting bool
}

// Tenants returns the tenants that are held alone. One may come twice, with two causes.
func (u *Upstream) Tenants(now time.Time) iter.Seq2[string, Hold] {
	return func(yield func(string, Hold) bool) {
		for name := range u.tenants {
			if hold, held := u.Tenant(name); held && !yield(name, hold) {
				return
			}
		}
		for name, until := range u.quotas.SpentTenants(now) {
			if !yield(name, Hold{Cause: Quota, Until: until}) {
				return
			}
		}
	}
}

// Tenant reports whether a tenant has a breaker or a rate of its own that holds it.
func (u *Upstream) Tenant(name string) (h Hold, held bool) {
	t := u.tenants[name]
	if t == nil || t.own == nil || !t.own.holds() {
		return h, false
	}
	switch h.Until = t.own.until(); {
	case t.own.circuit.Closed():
		h.Cause = Rate
	case t.own.circuit.Asked():
		h.Cause = RetryAfter
	default:
		h.Cause = Refused
	}
	return h, true
}

// Key reports whether the caller's key backs off alone: because it is refused while others
// are served, or has a Retry-After that binds nobody else.
func (u *Upstream) Key(now time.Time, c Caller) (h Hold, alone bool) {
	k := u.keys[c.Key]
	if k == nil {
		return h, false
	}
	h = Hold{Cause: Refused, Until: k.until(u.config)}
	if k.retryAfter > 0 {
		h.Cause = RetryAfter
	}
	h.Lasting = k.retryAfter > time.Minute || k.refusals >= lastingRefusals
	// With nothing else held, such a key is alone even if no other has called.
	unexplained := (h.Lasting || k.retryAfter > 0 && h.Until.After(now)) && u.answerable(c).circuit.Closed()
	return h, k.atFault || unexplained && k.run == u.answerable(c).run.number || unexplained && k.retryAfter > 0
}

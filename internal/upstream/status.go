package upstream

import (
	"cmp"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
)

const healthy = status.Healthy

// State returns the upstream's condition.
func (u *Upstream) State(now time.Time) status.State {
	switch {
	case u.config.Observe:
		return u.observedState(now)
	case u.scope.open():
		return status.Open
	case !u.scope.healthy(now) || now.Before(u.spentUntil):
		return status.Limited
	}
	return healthy
}

// observedState is the condition of an upstream that nothing is paced for. It comes from the answers alone.
func (u *Upstream) observedState(now time.Time) status.State {
	const (
		outage = 30 * time.Second // of refusals with nothing served
		quiet  = 20 * time.Minute // with no refusal, which is longer than a controller's longest backoff
	)
	m := &u.meter
	switch {
	case !u.config.Observe, now.Sub(m.refusedAt) > quiet:
		return healthy
	case !m.dry.IsZero() && m.refusedAt.Sub(m.dry) >= outage:
		return status.Open
	}
	return status.Limited
}

// HealthyAt returns when a limited upstream is healthy again, if it makes nobody wait until then.
func (u *Upstream) HealthyAt() time.Time {
	if u.scope == nil {
		return u.spentUntil
	}
	return Later(u.scope.healthyAt(), u.spentUntil)
}

// Used reports whether anything has called the upstream, or another replica has told of it.
func (u *Upstream) Used() bool { return u.meter.calls > 0 || u.seats.taken > 0 || u.scope != nil }

// Describe fills in what the policy knows.
func (u *Upstream) Describe(now time.Time, s *status.Upstream) {
	s.State, s.Trips = u.State(now), u.trips
	s.Calls, s.Refusals = u.meter.calls, u.meter.refusals
	s.QuotaSpent = now.Before(u.spentUntil)
	s.Until = Ahead(now, Later(u.everyoneAt(now, Lane{flags: laneFlags{guarded: true}}, 0), u.spentUntil))
	s.QPS = u.config.QPS
	if learned := u.learnedQPS(now); learned > 0 {
		s.QPS = min(learned, cmp.Or(s.QPS, learned))
	}
	s.ServedQPS = rounded(u.meter.best.qps)
	if s.Calls > 0 {
		s.RefusedShare = rounded(float64(s.Refusals) / float64(s.Calls))
	}
	for _, q := range u.byCredential {
		if left := int(q.left(now)); s.QuotaRemaining == nil || left < *s.QuotaRemaining {
			s.QuotaRemaining = &left
		}
	}
}

// learnedQPS returns the rate that a limited upstream was last measured to serve, or zero. The pacer's own
// rate begins as a guess and is always on the move, so it would mislead.
func (u *Upstream) learnedQPS(now time.Time) float64 {
	if u.scope.healthy(now) || u.config.AdaptiveDisabled || u.config.Observe {
		return 0
	}
	qps := u.adopted.QPS
	if latest := u.meter.latest; latest.at.After(u.scope.pacedSince) {
		qps = latest.qps
	}
	if qps == 0 {
		return 0
	}
	return max(rounded(qps), u.config.MinQPS)
}

// Refusals returns the number so far.
func (u *Upstream) Refusals() uint64 { return u.meter.refusals }

// Answered returns the time of the upstream's latest answer.
func (u *Upstream) Answered() time.Time { return Later(u.meter.servedAt, u.meter.refusedAt) }

// Tenants lists those that back off alone. One with several kinds of work can come more than once.
func (u *Upstream) Tenants(now time.Time) (all []status.Tenant) {
	for id, t := range u.tenants {
		if t.healthy(now) {
			continue
		}
		cause := "rate"
		if t.open() {
			cause = Cause(t.retryAfter)
		}
		all = append(all, status.Tenant{Name: id.name, Cause: cause, Until: Ahead(now, t.turnAt(now, u.tenantInLine[id]))})
	}
	for id, q := range u.byCredential {
		at := Later(u.spentAt(q, id.account, 0), u.reservedAt(q, wanted{own: 1}))
		if !id.anyTenant && at.After(now) {
			all = append(all, status.Tenant{Name: id.tenant, Cause: "quota", Until: at})
		}
	}
	return all
}

// Cause says why a tenant or a key backs off.
func Cause(retryAfter bool) string {
	if retryAfter {
		return "retry-after"
	}
	return "refused"
}

package upstream

import (
	"cmp"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
)

// State returns the upstream's condition.
func (u *Upstream) State(now time.Time) status.State {
	switch {
	case u.scope.open():
		return status.Open
	case !u.scope.free(now) || u.QuotaSpent(now):
		return status.Limited
	}
	return status.Healthy
}

// Describe fills in what the policy knows.
func (u *Upstream) Describe(now time.Time, s *status.Upstream) {
	s.QPS, s.Trips, s.QuotaSpent = u.config.QPS, u.trips, u.QuotaSpent(now)
	s.Until = Ahead(now, Later(u.TurnAt(now, Everyone, 0, 0), u.spentUntil))
	if !u.scope.free(now) && !u.config.AdaptiveDisabled {
		learned := u.scope.pacer.Measured() * u.calls
		s.QPS = min(learned, cmp.Or(s.QPS, learned))
	}
	for _, q := range u.byTenant {
		if left := int(q.left(now)); s.QuotaRemaining == nil || left < *s.QuotaRemaining {
			s.QuotaRemaining = &left
		}
	}
}

// Tenants lists those that back off alone. One with several kinds of work can come more than once.
func (u *Upstream) Tenants(now time.Time) (all []status.Tenant) {
	for id, t := range u.tenants {
		cause := "rate"
		if t.open() {
			cause = Cause(t.retryAfter)
		}
		if !t.free(now) {
			all = append(all, status.Tenant{Name: id.Name, Cause: cause, Until: Ahead(now, t.turnAt(now, 0))})
		}
	}
	for id, q := range u.byTenant {
		if at := q.readyAt(&u.config, u.config.Reserve, 0); at.After(now) {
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

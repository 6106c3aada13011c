package upstream

import (
	"cmp"
	"iter"
	"maps"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
)

// The causes for which a tenant or a key backs off alone.
const (
	CauseRetryAfter = "retry-after"
	CauseRefused    = "refused"
	CauseRate       = "rate"
	CauseQuota      = "quota"
)

const (
	// An open scope that nobody has come to probe for this long after its cooldown is closed.
	abandoned = 30 * time.Second
	// What is known of a tenant, and a rate that a standby has not used, is kept for this long.
	shortMemory = 10 * time.Minute
	quotaMemory = time.Hour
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

// QuotaSpent reports whether a quota of any tenant is spent, or is down to its reserve.
func (u *Upstream) QuotaSpent(now time.Time) bool { return now.Before(u.spentUntil) }

// Trips returns the number of times that the breaker went from closed to open.
func (u *Upstream) Trips() uint64 { return u.trips }

// QPS returns the lower of the estimated rate and the ceiling, in calls, or zero if there is neither.
func (u *Upstream) QPS(now time.Time) float64 {
	if u.scope.free(now) || u.config.AdaptiveDisabled {
		return u.config.QPS
	}
	learned := u.scope.pacer.Estimate() * u.calls
	return min(learned, cmp.Or(u.config.QPS, learned))
}

// Until returns when the next call or probe may go.
func (u *Upstream) Until(now time.Time) time.Time {
	return Later(Later(u.heldUntil(), u.scope.turnAt(now)), u.spentUntil)
}

// Remaining returns the fewest requests that are left of any quota, if one has been announced.
func (u *Upstream) Remaining(now time.Time) (left float64, announced bool) {
	for _, q := range u.byTenant {
		if n := max(q.left(now), 0); !announced || n < left {
			left, announced = n, true
		}
	}
	return left, announced
}

// A Hold says why a tenant backs off alone, and until when.
type Hold struct {
	Cause string
	Until time.Time
}

// Holds lists the tenants that back off alone. One with several kinds of work can come more than once.
func (u *Upstream) Holds(now time.Time) iter.Seq2[string, Hold] {
	return func(yield func(string, Hold) bool) {
		for id, t := range u.tenants {
			if !t.scope.free(now) && !yield(id.Name, Hold{t.cause(), t.scope.turnAt(now)}) {
				return
			}
		}
		for id, q := range u.byTenant {
			if at := q.readyAt(&u.config, u.config.Reserve); at.After(now) && !yield(id.tenant, Hold{CauseQuota, at}) {
				return
			}
		}
	}
}

// Isolated reports whether a tenant's own breaker is open.
func (u *Upstream) Isolated(id Tenant) bool { return u.scopeOf(id).open() }

func (t *tenant) cause() string {
	switch {
	case !t.scope.open():
		return CauseRate
	case t.retryAfter:
		return CauseRetryAfter
	}
	return CauseRefused
}

// Expire forgets what is out of date. waiting counts the keys that wait for the upstream, by tenant.
func (u *Upstream) Expire(now time.Time, waiting map[string]int) {
	if s := u.scope; s != nil && len(waiting) == 0 {
		if s.open() && now.Sub(Later(s.turnAt(now), s.lastStart)) > abandoned {
			s.breaker.Close()
		}
		s.standby = s.standby && now.Sub(s.waitEnds) < shortMemory
	}
	if u.scope.free(now) {
		u.heard = News{}
	}
	maps.DeleteFunc(u.tenants, func(id Tenant, t *tenant) bool {
		idle := waiting[id.Name] == 0 && t.parked == 0
		return idle && (t.scope == nil || now.Sub(Later(t.scope.turnAt(now), Later(t.refusedAt, t.scope.waitEnds))) > shortMemory)
	})
	maps.DeleteFunc(u.tenantCeilings, func(_ string, c *ceiling) bool {
		return now.Sub(c.used) > shortMemory && !c.startAt(now).After(now) && !c.sendAt(now).After(now)
	})
	maps.DeleteFunc(u.byTenant, func(_ quotaID, q *quota) bool {
		return now.Sub(Later(q.heard, q.readyAt(&u.config, u.config.Reserve))) > quotaMemory
	})
	maps.DeleteFunc(u.common, func(_ string, c *commonQuota) bool { return now.After(c.reset) })
}

// Remembers reports whether Expire has anything to do, now or later.
func (u *Upstream) Remembers(now time.Time) bool {
	return len(u.tenants)+len(u.tenantCeilings)+len(u.byTenant) > 0 || !u.scope.free(now)
}

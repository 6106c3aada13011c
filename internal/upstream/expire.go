package upstream

import (
	"maps"
	"time"
)

const (
	// An open scope that nobody has come to probe for this long is closed.
	abandoned = 30 * time.Second
	// What is known of a tenant, and another replica's rate that has not been used, is kept for shortMemory.
	shortMemory, longMemory = 10 * time.Minute, time.Hour
)

// Expire forgets what is out of date. waiting counts the keys that wait for the upstream, by tenant.
func (u *Upstream) Expire(now time.Time, waiting map[string]int) {
	if s := u.scope; s != nil && len(waiting) == 0 {
		lastUse := Later(Later(s.gapFrom, s.usedAt).Add(u.config.Breaker.MinCooldown), u.heldUntil())
		if s.open() && now.Sub(lastUse) > abandoned {
			s.breaker.Close()
		}
		s.standby = s.standby && now.Sub(s.waitEnds) < shortMemory
	}
	if u.scope.healthy(now) {
		u.adopted = News{}
	}
	maps.DeleteFunc(u.tenants, func(id tenantID, s *scope) bool {
		return waiting[id.name] == 0 && now.Sub(Later(s.blamedAt, Later(s.gapFrom, s.waitEnds))) > shortMemory
	})
	maps.DeleteFunc(u.tenantCeilings, func(_ string, c *ceiling) bool { return c.idle(now) })
	maps.DeleteFunc(u.byCredential, func(_ credentialID, q *quota) bool { return u.stale(now, q) })
	maps.DeleteFunc(u.byTenant, func(_ account, q *tenantQuota) bool { return u.stale(now, &q.quota) })
	maps.DeleteFunc(u.byName, func(_ string, q *commonQuota) bool { return u.stale(now, &q.quota) && len(u.byTenant) == 0 })
}

func (u *Upstream) stale(now time.Time, q *quota) bool {
	back := q.leftAt(1+u.config.Reserve*q.limit, 0)
	return now.Sub(Later(q.heard, back)) > longMemory
}

// Remembers reports whether Expire has anything to do, now or later.
func (u *Upstream) Remembers(now time.Time) bool {
	return len(u.tenants)+len(u.tenantCeilings)+len(u.byName) > 0 || !u.scope.healthy(now) || u.observedState(now) != healthy
}

// Idle reports whether the upstream is unused and makes nobody wait, so that forgetting it breaks no limit.
func (u *Upstream) Idle(now time.Time) bool {
	if u.permits+u.seats.taken > 0 || u.State(now) != healthy || !u.ceiling.idle(now) {
		return false
	}
	for _, c := range u.tenantCeilings {
		if !c.idle(now) {
			return false
		}
	}
	return true
}

package upstream

import (
	"maps"
	"time"
)

const (
	// An open scope that nobody has come to probe for this long after its cooldown is closed.
	abandoned = 30 * time.Second
	// What is known of a tenant, and another replica's rate that has not been used, is kept for this long.
	shortMemory = 10 * time.Minute
	quotaMemory = time.Hour
)

// Expire forgets what is out of date. waiting counts the keys that wait for the upstream, by tenant.
func (u *Upstream) Expire(now time.Time, waiting map[string]int) {
	if s := u.scope; s != nil && len(waiting) == 0 {
		if s.open() && now.Sub(Later(s.turnAt(now, 0), s.probed)) > abandoned {
			s.breaker.Close()
		}
		s.standby = s.standby && now.Sub(s.waitEnds) < shortMemory
	}
	if u.scope.free(now) {
		u.adopted = News{}
	}
	maps.DeleteFunc(u.tenants, func(id Tenant, s *scope) bool {
		return waiting[id.Name] == 0 && now.Sub(Later(s.turnAt(now, 0), Later(s.refusedAt, s.waitEnds))) > shortMemory
	})
	maps.DeleteFunc(u.ceilings, func(_ Tenant, c *ceiling) bool { return c.starts.Idle(now) && c.requests.Idle(now) })
	maps.DeleteFunc(u.byTenant, func(_ quotaID, q *quota) bool {
		return now.Sub(Later(q.heard, q.readyAt(&u.config, u.config.Reserve, 0))) > quotaMemory
	})
	maps.DeleteFunc(u.common, func(_ string, c *commonQuota) bool { return now.After(c.reset) })
}

// Remembers reports whether Expire has anything to do, now or later.
func (u *Upstream) Remembers(now time.Time) bool {
	return len(u.tenants)+len(u.ceilings)+len(u.byTenant) > 0 || !u.scope.free(now)
}

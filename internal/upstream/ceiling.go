package upstream

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// Limits are what the user has declared for an upstream. Zero means none.
type Limits struct {
	QPS         float64
	Burst       int
	MaxInFlight int
	TenantQPS   float64
	Reserve     float64 // the share of an announced quota to leave unspent
}

// A ceiling is a declared rate of requests. A nil ceiling allows everything.
//
// Requests wait for it in place. To keep those waits short, a second bucket of the same rate spaces
// the starts: a start pays for its first request there, and each later request delays the next start.
type ceiling struct {
	requests, starts pacing.Rate
	lastStart        time.Time
	used             time.Time
}

func (c *ceiling) set(now time.Time, qps float64, burst int) {
	c.requests.Set(now, qps, burst)
	c.starts.Set(now, qps, burst)
}

func (c *ceiling) startAt(now time.Time) time.Time {
	if c == nil {
		return time.Time{}
	}
	at := c.starts.ReadyAt(now)
	if !at.After(now) {
		return at
	}
	// Other callers that use the whole rate must not keep the keys from ever starting.
	const turns = 10
	return Earlier(at, c.lastStart.Add(max(freshGap, pacing.Gap(c.starts.QPS()/turns))))
}

func (c *ceiling) sendAt(now time.Time) time.Time {
	if c == nil {
		return time.Time{}
	}
	return c.requests.ReadyAt(now)
}

type ceilings struct {
	ceiling        *ceiling
	tenantCeilings map[string]*ceiling
	inFlight       int
	// Busy is the number of keys that have started and are about to make a request, or are making one.
	Busy int
}

func (u *Upstream) configureCeilings(now time.Time) {
	if u.config.QPS == 0 {
		u.ceiling = nil
	} else {
		if u.ceiling == nil {
			u.ceiling = &ceiling{}
		}
		u.ceiling.set(now, u.config.QPS, u.config.Burst)
	}
	for _, c := range u.tenantCeilings {
		c.set(now, u.config.TenantQPS, 1)
	}
}

// eachCeiling calls f for the ceilings that apply to a tenant.
func (u *Upstream) eachCeiling(now time.Time, tenant string, f func(*ceiling)) {
	if u.ceiling != nil {
		f(u.ceiling)
	}
	if u.config.TenantQPS == 0 {
		return
	}
	c := u.tenantCeilings[tenant]
	if c == nil {
		if u.tenantCeilings == nil {
			u.tenantCeilings = map[string]*ceiling{}
		}
		c = &ceiling{}
		c.set(now, u.config.TenantQPS, 1)
		u.tenantCeilings[tenant] = c
	}
	c.used = now
	f(c)
}

// take runs up no debt while nothing is held, since nothing would pay that off.
func (u *Upstream) take(now time.Time, r *pacing.Rate) {
	if !u.config.Observe || !r.ReadyAt(now).After(now) {
		r.Take(now)
	}
}

// HasCeiling reports whether the user has limited the requests.
func (u *Upstream) HasCeiling() bool {
	return u.config.QPS > 0 || u.config.TenantQPS > 0 || u.config.MaxInFlight > 0
}

func (u *Upstream) startAllAt(now time.Time) time.Time {
	if u.config.MaxInFlight > 0 && u.Busy >= u.config.MaxInFlight {
		return Never
	}
	return u.ceiling.startAt(now)
}

// StartAt returns when the ceilings let a tenant start a key.
func (u *Upstream) StartAt(now time.Time, id Tenant) time.Time {
	return Later(u.startAllAt(now), u.tenantCeilings[id.Name].startAt(now))
}

// Prepay takes the start of a key from the ceilings.
func (u *Upstream) Prepay(now time.Time, tenant string) {
	u.eachCeiling(now, tenant, func(c *ceiling) {
		c.lastStart = now
		u.take(now, &c.starts)
	})
}

// Refund undoes Prepay, for a key that made no request.
func (u *Upstream) Refund(now time.Time, tenant string) {
	u.eachCeiling(now, tenant, func(c *ceiling) { c.starts.Refund(now) })
}

// SendAt returns when the ceilings let a request go, and whether every tenant has to wait as long.
// A request that is part of a call in flight takes no place of its own.
func (u *Upstream) SendAt(now time.Time, tenant string, takesPlace bool) (at time.Time, everyone bool) {
	if takesPlace && u.config.MaxInFlight > 0 && u.inFlight >= u.config.MaxInFlight {
		return Never, false
	}
	if at = u.ceiling.sendAt(now); at.After(now) {
		return at, true
	}
	return u.tenantCeilings[tenant].sendAt(now), false
}

// SendWait estimates how long a request waits for the rates, behind some others.
func (u *Upstream) SendWait(now time.Time, tenant string, ahead int) time.Duration {
	at := Later(now, Later(u.ceiling.sendAt(now), u.tenantCeilings[tenant].sendAt(now)))
	if u.ceiling != nil && ahead > 0 {
		at = at.Add(pacing.Gap(u.config.QPS / float64(ahead)))
	}
	return at.Sub(now)
}

// Send counts a request against the rates.
func (u *Upstream) Send(now time.Time, tenant string, prepaid bool) {
	u.eachCeiling(now, tenant, func(c *ceiling) {
		u.take(now, &c.requests)
		if !prepaid {
			u.take(now, &c.starts)
		}
	})
}

// AddInFlight changes the number of calls in flight.
func (u *Upstream) AddInFlight(change int) { u.inFlight += change }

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

// A ceiling is a declared rate of requests. The zero value allows everything.
//
// Requests wait for it in place. To keep those waits short, a second bucket of the same rate spaces
// the starts: a start pays for its first request there, and each later request delays the next start.
type ceiling struct{ requests, starts pacing.Rate }

func (c *ceiling) set(now time.Time, qps float64, burst int) {
	c.requests.Set(now, qps, burst)
	c.starts.Set(now, qps, burst)
}

type ceilings struct {
	ceiling, unlimited ceiling
	tenantCeilings     map[string]*ceiling
	// InFlight counts the requests that wait for an answer, and Prepaid the keys that have started
	// and have not made one yet.
	InFlight, Prepaid int
}

func (u *Upstream) ceilingOf(now time.Time, tenant string) *ceiling {
	if u.config.TenantQPS == 0 {
		return &u.unlimited
	}
	if u.tenantCeilings[tenant] == nil {
		u.tenantCeilings[tenant] = &ceiling{}
		u.tenantCeilings[tenant].set(now, u.config.TenantQPS, 1)
	}
	return u.tenantCeilings[tenant]
}

// HasCeiling reports whether the user has limited the requests.
func (u *Upstream) HasCeiling() bool {
	return u.config.QPS > 0 || u.config.TenantQPS > 0 || u.config.MaxInFlight > 0
}

// startAnyAt waits until the burst has room for all the requests of a usual reconcile. On a slow
// ceiling, a deadline would otherwise stop every key after its first.
func (u *Upstream) startAnyAt(now time.Time) time.Time {
	if u.config.MaxInFlight > 0 && u.InFlight+u.Prepaid >= u.config.MaxInFlight {
		return Never
	}
	return u.ceiling.starts.ReadyFor(now, u.calls)
}

// StartAt returns when the ceilings let a tenant start a key.
func (u *Upstream) StartAt(now time.Time, tenant string) time.Time {
	return Later(u.startAnyAt(now), u.ceilingOf(now, tenant).starts.ReadyAt(now))
}

// Charge delays the next start by the time of one request.
func (u *Upstream) Charge(now time.Time, tenant string) {
	u.take(now, &u.ceiling.starts, &u.ceilingOf(now, tenant).starts)
}

// Refund undoes Charge, for a key that made no request.
func (u *Upstream) Refund(now time.Time, tenant string) {
	u.ceiling.starts.Refund(now)
	u.ceilingOf(now, tenant).starts.Refund(now)
}

// SendAt returns when the ceilings let a request go, and whether every tenant has to wait as long.
// A request that is part of a call in flight takes no place of its own.
func (u *Upstream) SendAt(now time.Time, tenant string, takesPlace bool) (at time.Time, everyone bool) {
	if takesPlace && u.config.MaxInFlight > 0 && u.InFlight >= u.config.MaxInFlight {
		return Never, false
	}
	if at = u.ceiling.requests.ReadyAt(now); at.After(now) {
		return at, true
	}
	return u.ceilingOf(now, tenant).requests.ReadyAt(now), false
}

// SendWait estimates how long a request waits for the rates, behind some others.
func (u *Upstream) SendWait(now time.Time, tenant string, ahead int) time.Duration {
	at := Later(now, Later(u.ceiling.requests.ReadyAt(now), u.ceilingOf(now, tenant).requests.ReadyAt(now)))
	if u.config.QPS > 0 {
		at = at.Add(pacing.Gap(u.config.QPS / float64(ahead)))
	}
	return at.Sub(now)
}

// Send counts a request against the rates.
func (u *Upstream) Send(now time.Time, tenant string) {
	u.take(now, &u.ceiling.requests, &u.ceilingOf(now, tenant).requests)
}

// take runs up no debt while nothing is held, since nothing would pay that off.
func (u *Upstream) take(now time.Time, rates ...*pacing.Rate) {
	for _, r := range rates {
		if !u.config.Observe || !r.ReadyAt(now).After(now) {
			r.Take(now)
		}
	}
}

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

// A ceiling is a declared rate of requests, which wait for it in place. To keep those waits short, a
// second bucket spaces the starts, at that rate divided by the calls of a usual reconcile.
type ceiling struct {
	requests, starts pacing.Rate
	qps              float64
}

// ceiling returns the ceiling of a tenant, or of Everyone.
func (u *Upstream) ceiling(now time.Time, id Tenant) *ceiling {
	qps, burst := u.config.TenantQPS, 1
	if id = (Tenant{Name: id.Name, everyone: id.everyone}); id.everyone {
		qps, burst = u.config.QPS, u.config.Burst
	}
	if qps == 0 {
		return &u.unlimited
	}
	c := u.ceilings[id]
	if c == nil {
		c = &ceiling{}
		u.ceilings[id] = c
	}
	c.qps = qps
	c.requests.Set(now, qps, burst)
	c.starts.Set(now, qps/u.calls, int(float64(burst)/u.calls))
	return c
}

// HasCeiling reports whether the user has limited the requests.
func (u *Upstream) HasCeiling() bool {
	return u.config.QPS > 0 || u.config.TenantQPS > 0 || u.config.MaxInFlight > 0
}

// StartAt returns when the ceiling of a tenant, or of Everyone, lets a key start.
func (u *Upstream) StartAt(now time.Time, id Tenant) time.Time {
	c, most := u.ceiling(now, id), u.config.MaxInFlight
	if id.everyone && most > 0 && u.InFlight+u.Starting >= most {
		return Never
	}
	// Requests that have piled up for more than a second go first.
	if c.qps > 0 && float64(u.queued[Tenant{Name: id.Name, everyone: id.everyone}]) > c.qps {
		return now.Add(time.Second)
	}
	return c.starts.ReadyAt(now)
}

// SendAt returns when the ceilings let a request go, behind some others, and whether every tenant has
// to wait as long.
func (u *Upstream) SendAt(now time.Time, id Tenant, ahead int) (at time.Time, everyone bool) {
	at = Later(now, u.ceiling(now, Everyone).requests.ReadyAt(now))
	if u.config.QPS > 0 {
		at = at.Add(pacing.Gap(u.config.QPS / float64(ahead)))
	}
	return Later(at, u.ceiling(now, id).requests.ReadyAt(now)), at.After(now)
}

// Queue changes the number of reconciles' requests that wait for a ceiling.
func (u *Upstream) Queue(tenant string, change int) {
	Count(u.queued, Tenant{Name: tenant}, change)
	Count(u.queued, Everyone, change)
}

// Full reports whether as many requests are in flight as the user allows.
func (u *Upstream) Full() bool { return u.config.MaxInFlight > 0 && u.InFlight >= u.config.MaxInFlight }

// Send counts a request against the rates.
func (u *Upstream) Send(now time.Time, id Tenant) {
	u.ceiling(now, Everyone).requests.Allow(now)
	u.ceiling(now, id).requests.Allow(now)
}

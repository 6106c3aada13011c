package upstream

import (
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
)

const (
	maxQuotas = 10_000 // of all tenants together
	maxShapes = 256

	// A quota is everybody's when this many tenants have spent it, and its resets are this close.
	severalTenants, sameReset = 3, 2 * time.Second
)

// A Request is what tells one kind of request from another.
type Request struct {
	// Shape is a number that requests for the same sort of thing share.
	Shape uint64
	Write bool
	// Free marks a request that services do not count, such as a HEAD, until one is refused.
	Free bool
}

// quotas holds what the upstream's headers have announced.
type quotas struct {
	shapes     map[uint64]string // the quota that each shape of request spends
	byTenant   map[quotaID]*quota
	common     map[string]*commonQuota
	spentUntil time.Time // the latest time until which any is spent
}

type quotaID struct{ tenant, name string }

// A quota is the latest that one tenant has heard. It comes back either all at once, at reset, or
// one request at a time, each refill.
type quota struct {
	remaining, limit float64
	heard, reset     time.Time
	refill           time.Duration
	need             float64 // requests that a reconcile has to have left, or it is refused part-way
	unenforced       bool    // whether the upstream serves requests although none is left
}

// A commonQuota counts the tenants that have run into one reset.
type commonQuota struct {
	quota
	tenants int
}

// left returns the number of requests that remain.
func (q *quota) left(now time.Time) float64 {
	switch {
	case q.refill > 0:
		return min(q.remaining+float64(now.Sub(q.heard))/float64(q.refill), q.limit)
	case !q.reset.IsZero() && !now.Before(q.reset):
		return q.limit
	}
	return q.remaining
}

// readyAt returns when enough is left for a reconcile, beyond a reserved share.
func (q *quota) readyAt(c *Config, reserve float64) time.Time {
	if q == nil || reserve == 0 && (q.unenforced || c.AdaptiveDisabled) {
		return time.Time{}
	}
	missing := min(q.need+reserve*q.limit, q.limit) - q.remaining
	if missing <= 0 {
		return time.Time{}
	}
	wait := float64(q.reset.Sub(q.heard))
	if q.refill > 0 {
		wait = missing * float64(q.refill)
	}
	if reserve > 0 && q.remaining > 0 { // the user's own limit is obeyed however long it lasts
		return q.heard.Add(time.Duration(min(wait, math.MaxInt64/2)))
	}
	return q.heard.Add(time.Duration(min(wait, float64(c.MaxRetryAfter))))
}

// KindOf returns the kind of a request, as far as earlier answers have shown.
func (u *Upstream) KindOf(r Request) Kind {
	name, counted := u.shapes[r.Shape]
	return Kind{Write: r.Write, Counted: counted, Quota: name}
}

// quotaAt returns when a tenant's quota lets a key start.
func (u *Upstream) quotaAt(now time.Time, id Tenant, reserve float64) time.Time {
	if !id.Counted {
		return time.Time{}
	}
	at := u.byTenant[quotaID{id.Name, id.Quota}].readyAt(&u.config, reserve)
	if c := u.common[id.Quota]; c != nil && c.tenants >= severalTenants && now.Before(c.reset) {
		at = Later(at, c.readyAt(&u.config, reserve))
	}
	return at
}

// Spent reports whether the upstream has said that a tenant has nothing left.
func (u *Upstream) Spent(now time.Time, id Tenant) bool { return u.quotaAt(now, id, 0).After(now) }

// Reserved reports whether a tenant has to wait only to leave the user's reserve unspent.
func (u *Upstream) Reserved(now time.Time, id Tenant) bool {
	return !u.Spent(now, id) && u.quotaAt(now, id, u.config.Reserve).After(now)
}

// spend takes the requests of some reconciles from a quota that refills, until an answer corrects
// the count. Otherwise every worker would start for the one request that has come back.
func (u *Upstream) spend(id Tenant, reconciles float64) {
	if q := u.byTenant[quotaID{id.Name, id.Quota}]; id.Counted && q != nil && q.refill > 0 {
		q.remaining -= reconciles * q.need
	}
}

// Announce takes the quota in the answer to a request, which was the nth of its attempt to spend that.
func (u *Upstream) Announce(now time.Time, tenant string, r Request, a httplimit.Quota, refused bool, nth int) {
	if u.byTenant == nil {
		u.shapes, u.byTenant, u.common = map[uint64]string{}, map[quotaID]*quota{}, map[string]*commonQuota{}
	}
	if len(u.shapes) >= maxShapes {
		clear(u.shapes)
	}
	ranOut := refused && a.Remaining == 0
	if !r.Free || ranOut {
		u.shapes[r.Shape] = a.Name
	}
	q := u.byTenant[quotaID{tenant, a.Name}]
	if q == nil {
		if len(u.byTenant) >= maxQuotas {
			return
		}
		q = &quota{need: 1}
		u.byTenant[quotaID{tenant, a.Name}] = q
	}

	before := *q
	q.hear(now, a)
	sameWindow := q.refill == 0 && now.Before(before.reset) && q.reset.Sub(before.reset).Abs() < sameReset
	switch {
	case ranOut && q.refill > 0:
		q.need = max(q.need, float64(nth))
	case ranOut:
		q.unenforced = false
	case sameWindow && !r.Free && before.remaining == 0 && q.remaining == 0:
		// A quota that is enforced has only one last request.
		q.unenforced, u.spentUntil = true, time.Time{}
	}

	at := q.readyAt(&u.config, u.config.Reserve)
	if at.After(now) {
		// One that refills is spent again and again, and the status should not flicker.
		u.spentUntil = Later(u.spentUntil, at.Add(2*q.refill))
	}
	if q.refill == 0 {
		u.compare(now, a.Name, q, at.After(now), sameWindow && before.readyAt(&u.config, u.config.Reserve).After(now))
	}
	u.wake(now, Tenant{tenant, Kind{false, true, a.Name}})
	u.wake(now, Tenant{tenant, Kind{true, true, a.Name}})
}

func (q *quota) hear(now time.Time, a httplimit.Quota) {
	q.remaining, q.heard, q.reset, q.refill = float64(a.Remaining), now, time.Time{}, 0
	if q.limit = max(q.limit, q.remaining+1); a.Limit > 0 {
		q.limit = float64(a.Limit)
	}
	if a.Exact {
		q.reset = now.Add(a.Reset)
	} else {
		q.refill = a.Refill
	}
}

// compare finds out whether tenants have one quota between them. One that has plenty left shows
// that they do not.
func (u *Upstream) compare(now time.Time, name string, q *quota, spent, counted bool) {
	c := u.common[name]
	switch {
	case !spent:
		delete(u.common, name)
	case c == nil || !now.Before(c.reset) || q.reset.Sub(c.reset).Abs() >= sameReset:
		u.common[name] = &commonQuota{*q, 1}
	case !counted:
		c.quota = *q
		c.tenants++
	}
}

package upstream

import (
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
)

const (
	maxQuotas = 10_000 // of all tenants together
	maxShapes = 256

	// A quota counts as shared by all tenants when this many have spent it, and their resets are this close.
	severalTenants, sameReset = 3, 2 * time.Second
)

// A Request is what tells one kind of request from another.
type Request struct {
	// Shape is a hash of the method and the type of resource. Requests of one shape spend the same quota.
	Shape uint64
	Write bool
	// Free marks a request that services do not count, such as a HEAD, until one is refused.
	Free bool
}

// quotas holds what the upstream's headers have announced.
type quotas struct {
	shapes     map[uint64]string // the quota that each shape of request spends
	byTenant   map[quotaID]*quota
	spending   map[quotaID]int // attempts under way, whose requests the last answer may not have counted
	common     map[string]*commonQuota
	spentUntil time.Time // the latest time until which any is spent
}

type quotaID struct {
	tenant, name string
	credential   uint64
}

func (id Tenant) quotaID() quotaID { return quotaID{id.Name, id.Quota, id.Credential} }

// A quota is what the latest response to one tenant announced. It comes back either all at once, at
// reset, or one request at a time, each refill.
type quota struct {
	remaining, limit float64
	heard, reset     time.Time
	refill           time.Duration
	need             float64 // requests that a reconcile has to have left, or it is refused part-way
	// Whether the upstream has refused a request for it, or else has served one although none was left.
	enforced, unenforced bool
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

// readyAt returns when enough is left for a reconcile, beyond a reserved share and some attempts under way.
func (q *quota) readyAt(c *Config, reserve float64, underWay int) time.Time {
	if q == nil || reserve == 0 && (q.unenforced || c.AdaptiveDisabled) {
		return time.Time{}
	}
	missing := min(q.need+reserve*q.limit, q.limit) - q.remaining
	// Until the quota has been seen to refuse, attempts under way may overrun it, which shows whether it does.
	if reserve > 0 || q.enforced {
		missing += float64(underWay) * q.need
	}
	if missing <= 0 {
		return time.Time{}
	}
	wait, longest := float64(q.reset.Sub(q.heard)), float64(c.MaxRetryAfter)
	if q.refill > 0 {
		wait = missing * float64(q.refill)
	}
	if reserve > 0 && q.remaining > 0 { // the user's own limit is obeyed however long it lasts
		longest = math.MaxInt64 / 2
	}
	return q.heard.Add(time.Duration(min(wait, longest)))
}

// KindOf returns the kind of a request, as far as earlier answers have shown.
func (u *Upstream) KindOf(r Request) Kind {
	name, counted := u.shapes[r.Shape]
	return Kind{Write: r.Write, Counted: counted, Quota: name}
}

// quotaAt returns when a tenant's quota lets a key start.
func (u *Upstream) quotaAt(now time.Time, id Tenant, reserve float64, underWay int) time.Time {
	if !id.Counted {
		return time.Time{}
	}
	own, c := u.byTenant[id.quotaID()], u.common[id.Quota]
	// The shared quota applies only to a tenant that has had no response of its own, unless there is a
	// reserve, which the requests to find out would spend.
	at := own.readyAt(&u.config, reserve, underWay)
	if (own == nil || reserve > 0) && c != nil && c.tenants >= severalTenants && now.Before(c.reset) {
		at = Later(at, c.readyAt(&u.config, reserve, 0))
	}
	return at
}

// Spent reports whether the upstream has said that a tenant has nothing left.
func (u *Upstream) Spent(now time.Time, id Tenant) bool { return u.quotaAt(now, id, 0, 0).After(now) }

// QuotaUntested reports whether a tenant's quota has a reset, and has not refused a request yet. Some
// services announce a quota and do not enforce it, which one request shows.
func (u *Upstream) QuotaUntested(id Tenant) bool {
	q := u.byTenant[id.quotaID()]
	return q != nil && !q.enforced && !q.reset.IsZero()
}

// Reserved reports whether a tenant has to wait only to leave the user's reserve unspent.
func (u *Upstream) Reserved(now time.Time, id Tenant) bool {
	return !u.Spent(now, id) && u.quotaAt(now, id, u.config.Reserve, 0).After(now)
}

// Spend changes the number of a tenant's attempts under way.
func (u *Upstream) Spend(id Tenant, change int) {
	if id.Counted {
		Count(u.spending, id.quotaID(), change)
	}
}

// Announce records the quota in a response. nth is the number of the attempt's requests that have spent a quota.
func (u *Upstream) Announce(now time.Time, tenant Tenant, r Request, a httplimit.Quota, refused bool, nth int) {
	if len(u.shapes) >= maxShapes {
		clear(u.shapes)
	}
	ranOut := refused && a.Remaining == 0
	if !r.Free || ranOut {
		u.shapes[r.Shape] = a.Name
	}
	id := quotaID{tenant.Name, a.Name, tenant.Credential}
	q := u.byTenant[id]
	if q == nil {
		q = &quota{need: 1}
		if len(u.byTenant) < maxQuotas {
			u.byTenant[id] = q
		}
	}

	before := *q
	q.hear(now, a)
	sameWindow := now.Before(before.reset) && q.reset.Sub(before.reset).Abs() < sameReset
	if sameWindow && now.Sub(before.heard) < time.Second {
		q.remaining = min(q.remaining, before.remaining) // answers come in any order
	}
	switch {
	case ranOut:
		q.enforced, q.unenforced = true, false
		if q.refill > 0 && float64(nth) > q.need {
			q.need++ // by one, so that a single large reconcile does not make the small ones wait
		}
	case sameWindow && !r.Free && !q.enforced && before.remaining == 0 && a.Remaining == 0:
		// Two requests were served that each left nothing, so the upstream does not enforce this quota.
		q.unenforced, u.spentUntil = true, time.Time{}
	}

	// Tenants may have one quota between them. One that has plenty left shows that they do not.
	at, c := q.readyAt(&u.config, u.config.Reserve, 0), u.common[a.Name]
	switch {
	case !at.After(now):
		delete(u.common, a.Name)
		return
	case c == nil || !now.Before(c.reset) || q.reset.Sub(c.reset).Abs() >= sameReset:
		u.common[a.Name] = &commonQuota{*q, 1}
	case !sameWindow || !before.readyAt(&u.config, u.config.Reserve, 0).After(now):
		*c = commonQuota{*q, c.tenants + 1}
	}
	// One that refills is spent again and again, and the status should not flicker.
	u.spentUntil = Later(u.spentUntil, at.Add(2*q.refill))
}

func (q *quota) hear(now time.Time, a httplimit.Quota) {
	q.remaining, q.heard, q.reset, q.refill = float64(a.Remaining), now, time.Time{}, a.Refill
	q.limit = max(q.limit, q.remaining+1)
	if a.Limit > 0 {
		q.limit = float64(a.Limit)
	}
	if a.Exact {
		q.reset = now.Add(a.Reset)
	}
}

// QuotaSpent reports whether a quota of any tenant is spent, or is down to its reserve.
func (u *Upstream) QuotaSpent(now time.Time) bool { return now.Before(u.spentUntil) }

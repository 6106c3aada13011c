package upstream

import (
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
)

// This file records the quotas that response headers announce. spent.go and reserve.go say who waits for them.

const (
	maxQuotas             = 10_000 // in each table
	maxShapes, manyShapes = 256, 16

	// A quota binds a whole tenant once this many of its credentials report it spent, since tokens rotate.
	// It binds all tenants once this many of them report it spent, with resets that are this close.
	several, sameReset = 3, 2 * time.Second
)

type quotas struct {
	shapes     map[uint64]shape
	latestName string
	// catchAll names a quota that many shapes spend, as where each object's name is a shape of its own.
	// A shape that has had no answer yet is taken to spend it too.
	catchAll     *string
	byCredential map[credentialID]*quota
	byTenant     map[account]*tenantQuota
	byName       map[string]*commonQuota
	spentUntil   time.Time // the latest time until which any is spent

	// What the last answers may not have counted yet:
	attempts        map[account]int
	attemptsByName  map[string]int
	inFlight        map[string]int // requests, by name
	inFlightUnknown int            // those that were sent before any quota was known
}

func newQuotas() quotas {
	return quotas{
		shapes: map[uint64]shape{}, byCredential: map[credentialID]*quota{}, byTenant: map[account]*tenantQuota{}, byName: map[string]*commonQuota{},
		attempts: map[account]int{}, attemptsByName: map[string]int{}, inFlight: map[string]int{},
	}
}

func (u *Upstream) forgetQuotas() {
	u.spentUntil, u.catchAll = time.Time{}, nil
	clear(u.byCredential)
	clear(u.byTenant)
	clear(u.byName)
}

// An account is one tenant's use of one named quota.
type account struct{ tenant, name string }

type credentialID struct {
	account
	credential uint64
	anyTenant  bool // for a reserve, which has to hold over all the tenants that share a credential
}

// A quota is what one answer announced. It comes back either all at once, at reset, or one request at a time, each refill.
type quota struct {
	remaining, limit float64
	heard, reset     time.Time
	refill           time.Duration
	run              int       // served requests in a row, each soon after the last
	lowSince         time.Time // since when answers have left too little for a reconcile, or zero
}

// A sharedQuota is the latest answer to any of a group of credentials or tenants, which may have one quota between them.
type sharedQuota[K comparable] struct {
	quota
	credential uint64    // that got the answer
	reporters  []K       // the first few that have reported it spent, since one last had plenty left
	tested     time.Time // when a call last went ahead to see whether it really binds the others
}

type tenantQuota struct {
	sharedQuota[uint64]
	need float64 // requests that a reconcile has to have left, or it is refused part-way
}

type commonQuota struct {
	sharedQuota[string]
	enforcement
	sharers []string // the first few tenants that have reported its present reset
	shapes  int      // that have been seen to spend it
}

// Some services announce a quota and do not enforce it.
type enforcement int

const (
	untested enforcement = iota
	enforced
	unenforced
)

func (s *sharedQuota[K]) binds() bool { return len(s.reporters) >= several }

func (s *sharedQuota[K]) report(by K, credential uint64, q quota) {
	q.lowSince = since(s.lowSince, q.lowSince)
	s.quota, s.credential = q, credential
	if q.lowSince.IsZero() {
		s.reporters = s.reporters[:0]
	} else {
		s.reporters = addFew(s.reporters, by)
	}
}

// addFew adds to a set, which need not count past several.
func addFew[K comparable](set []K, member K) []K {
	if len(set) >= several || slices.Contains(set, member) {
		return set
	}
	return append(set, member)
}

// since carries the start of a shortage over to the next answer that shows one.
func since(before, next time.Time) time.Time {
	if before.IsZero() || next.IsZero() {
		return next
	}
	return before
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

// leftAt returns when a number of requests remain for new work, beyond what the work under way will take.
func (q *quota) leftAt(wanted, underWay float64) time.Time {
	wanted = min(wanted, q.limit) + underWay
	switch {
	case wanted <= q.remaining:
		return time.Time{}
	case q.refill > 0:
		return q.heard.Add(time.Duration(min((wanted-q.remaining)*float64(q.refill), float64(longestQuota))))
	case wanted > q.limit && !q.reset.IsZero():
		return Never // not even the reset is enough until some of that work has ended
	}
	return q.reset
}

const longestQuota = 366 * 24 * time.Hour

func (q *quota) sameWindow(other *quota) bool {
	return !q.reset.IsZero() && q.reset.Sub(other.reset).Abs() < sameReset
}

// hearQuota records the quota in an answer.
func (p *Permit) hearQuota(now time.Time, r *Request, a Answer) {
	u := p.u
	u.Hear(now, p.who.Tenant, r, a)
	if len(a.Quotas) == 0 {
		return
	}
	p.note(now, r)
	// The retries of one request are one request to the reconcile.
	if retried := p.failing && a.Refused; u.kindOf(r).Counted && !retried {
		p.counted++
	}
	q := u.byTenant[account{p.who.Tenant, a.Quotas[0].Name}]
	if ranOut(a) && q != nil && q.refill > 0 && float64(p.counted) > q.need {
		q.need++ // by one, so that a single large reconcile does not make the small ones wait
	}
}

func ranOut(a Answer) bool { return a.Refused && a.Quotas[0].Remaining == 0 }

// Hear records what an answer says of quotas. Permit.Answer does so itself, for the upstream of the outermost guard.
func (u *Upstream) Hear(now time.Time, tenant string, r *Request, a Answer) {
	if !r.HTTP || !a.Reached {
		return
	}
	if len(a.Quotas) == 0 {
		u.hearNoQuota(r, a)
		return
	}
	name := a.Quotas[0].Name
	id := credentialID{account: account{tenant, name}, credential: r.Credential}
	ofAny := credentialID{account: account{name: name}, credential: r.Credential, anyTenant: true}
	before, own := valueOf(u.byCredential[ofAny]), entry(u.byCredential, id)
	ofTenant, common := entry(u.byTenant, id.account), entry(u.byName, name)
	ofTenant.need = max(ofTenant.need, 1)

	q := own.next(now, r, a.Quotas[0])
	u.latestName = name
	u.countShape(common, r, name)
	u.hearShape(r, a, &before, &q)
	u.hearEnforcement(common, r, a, own, &q)

	wanted := ofTenant.need + u.config.Reserve*q.limit
	if back := q.leftAt(wanted, 0); back.After(now) {
		q.lowSince = since(own.lowSince, now)
		u.noteSpent(common, &q, back)
	} else if common.binds() {
		u.loosened++
	}
	if !a.Refused {
		q.run = own.runAt(now) + 1
	}
	*own = q
	*entry(u.byCredential, ofAny) = before.next(now, r, a.Quotas[0])
	ofTenant.report(r.Credential, r.Credential, q)
	if !common.sameWindow(&q) {
		common.reporters, common.sharers, common.lowSince = nil, nil, time.Time{}
	}
	common.sharers = addFew(common.sharers, tenant)
	q.remaining = common.next(now, r, a.Quotas[0]).remaining
	common.report(tenant, r.Credential, q)
}

// entry returns a table's value for a key, and adds it unless the table is full.
func entry[K comparable, V any](table map[K]*V, key K) *V {
	v := table[key]
	if v == nil {
		v = new(V)
		if len(table) < maxQuotas {
			table[key] = v
		}
	}
	return v
}

func valueOf(q *quota) quota {
	if q == nil {
		return quota{}
	}
	return *q
}

// next returns the quota after a further answer.
func (q *quota) next(now time.Time, r *Request, a httplimit.Quota) quota {
	next := quota{remaining: float64(a.Remaining), limit: float64(a.Limit), heard: now, refill: a.Refill}
	if a.Limit == 0 {
		next.limit = max(q.limit, next.remaining+1)
	}
	if a.Exact {
		next.reset = now.Add(a.Reset)
	}
	// Answers come in any order, so one to a request that was under way at the last may be out of date.
	if r.Sent.Before(q.heard) && next.sameWindow(q) {
		next.remaining = min(next.remaining, q.remaining)
	}
	return next
}

func (u *Upstream) hearEnforcement(common *commonQuota, r *Request, a Answer, before, after *quota) {
	// Two requests in a row were served that each left nothing.
	overdrawn := before.remaining == 0 && a.Quotas[0].Remaining == 0 && after.sameWindow(before) && !r.MayBeFree
	switch {
	case ranOut(a):
		common.enforcement = enforced
	case overdrawn && common.enforcement == untested:
		common.enforcement, u.spentUntil = unenforced, time.Time{}
		u.loosened++
	}
}

// noteSpent keeps the time for the status. A quota that refills is spent again and again, and that should not flicker.
func (u *Upstream) noteSpent(common *commonQuota, q *quota, back time.Time) {
	ignored := common.enforcement == unenforced || u.config.AdaptiveDisabled
	if ignored && u.config.Reserve == 0 {
		return
	}
	if u.config.Reserve == 0 {
		back = Earlier(back, q.heard.Add(u.config.MaxRetryAfter))
	}
	u.spentUntil = Later(u.spentUntil, back.Add(2*q.refill))
}

package upstream

import "time"

// This file has the reserve: the share of an announced quota that the user has asked to leave unspent.
// It is checked for each request. Keys also wait for it before they start, so that few calls wait in place.

// unknownReset is how often one request is sent to a quota that is down to its reserve, and says nothing of when it comes back.
const unknownReset = time.Minute

// wanted is the requests that new work needs, and those that work under way may still take.
type wanted struct{ own, underWay float64 }

func (u *Upstream) startsWanted(a account) wanted {
	return wanted{u.usual.counted, u.usual.counted * float64(u.attemptsByName[a.name])}
}

// reservedAt returns when a quota, which may be nil, has enough left beyond the reserve.
func (u *Upstream) reservedAt(q *quota, w wanted) time.Time {
	if q == nil || u.config.Reserve == 0 {
		return time.Time{}
	}
	needed := w.own + u.config.Reserve*q.limit
	if q.reset.IsZero() && q.refill == 0 && needed+w.underWay > q.remaining {
		return q.heard.Add(unknownReset + times(int(w.underWay), unknownReset))
	}
	return q.leftAt(needed, w.underWay)
}

// ownForReserve returns the latest answer to a credential, or else to the tenant, whose tokens may rotate,
// or else to any of several tenants that have one reset between them.
func (u *Upstream) ownForReserve(a account, credential uint64) *quota {
	if u.config.Reserve == 0 {
		return nil
	}
	if q := u.byCredential[credentialID{account: account{name: a.name}, credential: credential, anyTenant: true}]; q != nil {
		return q
	}
	if q := u.byTenant[a]; q != nil {
		return &q.quota
	}
	if q := u.byName[a.name]; q != nil && len(q.sharers) >= several {
		return &q.quota
	}
	return nil
}

// sharedReserveAt is reservedAt for the quotas that several credentials or tenants have reported. Nothing
// tests whether they bind the others, since that would spend the reserve.
func (u *Upstream) sharedReserveAt(a account, w wanted) (at time.Time) {
	if q := u.byTenant[a]; q != nil && q.binds() {
		at = u.reservedAt(&q.quota, w)
	}
	if q := u.byName[a.name]; q != nil && q.binds() {
		at = Later(at, u.reservedAt(&q.quota, w))
	}
	return at
}

// reserveAt returns when the reserve lets a ticket go.
func (u *Upstream) reserveAt(t *Ticket) time.Time {
	if u.config.Reserve == 0 || !t.isHTTP() {
		return time.Time{}
	}
	kind := u.kindOf(t.request)
	if !kind.Counted {
		return time.Time{}
	}
	a, w := account{t.tenant, kind.Quota}, wanted{1, float64(u.inFlight[kind.Quota] + u.inFlightUnknown)}
	return Later(u.reservedAt(u.ownForReserve(a, t.request.Credential), w), u.sharedReserveAt(a, w))
}

func (t *Ticket) beginSpending() {
	if t.isHTTP() && t.u.config.Reserve > 0 {
		t.spends = t.u.kindOf(t.request)
		t.early = len(t.u.byName) == 0
		t.countInFlight(1)
	}
}

func (t *Ticket) endSpending(answered bool) {
	t.countInFlight(-1)
	// A request that was cancelled may still have been counted, and no answer says so.
	if t.spends.Counted && !answered {
		if q := t.u.ownForReserve(account{t.tenant, t.spends.Quota}, t.request.Credential); q != nil {
			q.remaining = max(q.remaining-1, 0)
		}
	}
	t.spends, t.early = Kind{}, false
}

func (t *Ticket) countInFlight(change int) {
	switch {
	case t.spends.Counted:
		Count(t.u.inFlight, t.spends.Quota, change)
	case t.early:
		t.u.inFlightUnknown += change
	}
}

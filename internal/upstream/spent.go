package upstream

import "time"

// This file says who waits for a quota that is spent. It binds the credential that it was announced to.
// Once several report it, it also binds their tenant, or all tenants that have had no answer of their own.
// That is only inferred, so now and then one call goes ahead as a test.

const firstTestGap = 5 * time.Second

// credentialOf returns the credential that a key is expected to use. A guess takes the latest that was seen.
func (u *Upstream) credentialOf(who *Who) uint64 {
	if !who.Guessed || !who.Counted {
		return who.Credential
	}
	if q := u.byTenant[account{who.Tenant, who.Quota}]; q != nil {
		return q.credential
	}
	if q := u.byName[who.Quota]; q != nil {
		return q.credential
	}
	return 0
}

// inferred returns the quota that binds a tenant whatever its credential, or nil, and the time of its last test.
func (u *Upstream) inferred(a account) (_ *quota, tested *time.Time) {
	if q := u.byTenant[a]; q != nil {
		if q.binds() {
			return &q.quota, &q.tested
		}
		return nil, nil
	}
	if q := u.byName[a.name]; q != nil && q.binds() {
		return &q.quota, &q.tested
	}
	return nil, nil
}

// spentAt returns when a quota has enough left for one of a tenant's reconciles, beside some under way.
func (u *Upstream) spentAt(q *quota, a account, underWay int) time.Time {
	common := u.byName[a.name]
	if q == nil || common == nil || u.config.AdaptiveDisabled {
		return time.Time{}
	}
	need := 1.0
	if ofTenant := u.byTenant[a]; ofTenant != nil {
		need = ofTenant.need
	}
	switch {
	case common.enforcement == unenforced:
		return time.Time{}
	case common.enforcement == untested && q.refill == 0:
		// One attempt at a time goes past it, which shows whether it is enforced.
		if q.remaining > 0 || underWay == 0 {
			return time.Time{}
		}
		return Earlier(q.reset, q.heard.Add(MaxWait))
	}
	return Earlier(q.leftAt(need, need*float64(underWay)), q.heard.Add(u.config.MaxRetryAfter))
}

// inferredAt is spentAt for the quota that binds a whole tenant, with its tests. They grow rarer as it stays
// spent, unless the key has changed, and may have a new credential.
func (u *Upstream) inferredAt(now time.Time, a account, underWay int, changed bool) time.Time {
	q, tested := u.inferred(a)
	if q == nil {
		return time.Time{}
	}
	last := Later(*tested, q.lowSince)
	test := last.Add(firstTestGap)
	if !changed {
		test = Later(test, last.Add(last.Sub(q.lowSince)/2))
	}
	at := u.spentAt(q, a, underWay)
	mayDiffer := changed || a.tenant == OutsideTenant
	switch {
	case q.refill > 0 && !mayDiffer: // the next refill is test enough
		return at
	case q.left(Later(now, test)) >= 1: // a test would take a request that a whole reconcile is waiting for
		return at
	}
	return Earlier(at, test)
}

// ownQuotaAt returns when the quota of a lane's own credential lets a key start.
func (u *Upstream) ownQuotaAt(l Lane) time.Time {
	if !l.ownQuota {
		return time.Time{}
	}
	a := account{l.Tenant, l.kind.Quota}
	at := u.reservedAt(u.ownForReserve(a, l.credential), u.startsWanted(a))
	if l.flags.skipsLearned || u.config.Observe {
		return at
	}
	return Later(at, u.spentAt(u.byCredential[credentialID{account: a, credential: l.credential}], a, u.attempts[a]))
}

// sharedQuotaAt returns when the quotas that bind a lane's whole tenant let a key start.
func (u *Upstream) sharedQuotaAt(now time.Time, l Lane) time.Time {
	if !l.kind.Counted {
		return time.Time{}
	}
	a := account{l.Tenant, l.kind.Quota}
	at := u.sharedReserveAt(a, u.startsWanted(a))
	if l.flags.skipsLearned || u.config.Observe {
		return at
	}
	return Later(at, u.inferredAt(now, a, u.attempts[a], l.flags.changed))
}

// spentSince returns since when a quota has had too little for a use of it, or zero if it has enough by a time.
func (u *Upstream) spentSince(by time.Time, a account, use Use) time.Time {
	if !use.Counted {
		return time.Time{}
	}
	inferred, _ := u.inferred(a)
	for _, q := range [...]*quota{inferred, u.byCredential[credentialID{account: a, credential: use.Credential}]} {
		if u.spentAt(q, a, 0).After(by) {
			return Later(q.lowSince, time.Unix(0, 0))
		}
	}
	return time.Time{}
}

// callAt returns when the quotas would serve a call, unless its attempt has been admitted to them.
func (p *Permit) callAt(now time.Time, r *Request, countUnderWay bool) time.Time {
	u, kind := p.u, p.u.kindOf(r)
	a := account{p.who.Tenant, kind.Quota}
	if !kind.Counted || p.isSpending(a) {
		return time.Time{}
	}
	underWay := 0
	if countUnderWay {
		underWay = u.attempts[a]
	}
	own := u.byCredential[credentialID{account: a, credential: r.Credential}]
	if own != nil && own.lowSince.IsZero() {
		return u.spentAt(own, a, underWay) // its own answer beats what others have said
	}
	return Later(u.spentAt(own, a, underWay), u.inferredAt(now, a, underWay, p.who.Changed))
}

// An admission is the quota that an attempt has been let into.
type admission struct {
	spends   bool
	spending account
	tests    bool      // whether it goes ahead of an inferred quota, as its test
	untested time.Time // the time of the test before
}

func (p *Permit) isSpending(a account) bool { return p.spends && p.spending == a }

// spend admits the attempt to the quota of a kind of request. All its further calls to that quota are sent.
func (p *Permit) spend(now time.Time, kind Kind) {
	u, a := p.u, account{p.who.Tenant, kind.Quota}
	if !kind.Counted || p.isSpending(a) || p.ended {
		return
	}
	p.stopSpending()
	if q, tested := u.inferred(a); u.spentAt(q, a, 0).After(now) {
		p.untested, *tested = *tested, now
		p.tests = true
	}
	p.spending, p.spends = a, true
	Count(u.attempts, a, 1)
	Count(u.attemptsByName, a.name, 1)
}

func (p *Permit) stopSpending() {
	u := p.u
	if !p.spends {
		return
	}
	// A key that turned out not to need the quota leaves the test to the next.
	if q, tested := u.inferred(p.spending); q != nil && p.tests && p.counted == 0 {
		*tested = p.untested
		u.loosened++
	}
	Count(u.attempts, p.spending, -1)
	Count(u.attemptsByName, p.spending.name, -1)
	p.admission = admission{}
}

package upstream

import (
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/expiring"
	"github.com/reconcilethrottle/reconcile-throttle/internal/identity"
)

// This file has the calls that come with no reconcile's context. Each is a small attempt of its own.
//
// Some clients drop the context, so such a call may be part of a reconcile that has a turn already. A second turn
// would halve the rate, and at an open breaker the call would never get one. So a permit lends its turn while
// no guard sees what it is used for, and a call with no context rides on it. The lender tells the scopes how that went.

type outside struct {
	// refusedOutside has the requests that were refused, since they have no key to remember that.
	refusedOutside expiring.Map[identity.ID, History]

	lenders       int
	riderAnswered time.Time // when a rider last had an answer, handshakes apart
	riderRefusals int       // that no lender has reported yet
}

func newOutside() outside {
	const most = 1024
	return outside{refusedOutside: expiring.Map[identity.ID, History]{Lifetime: longMemory, Most: most}}
}

// OutsideTenant is the tenant of the calls that belong to no reconcile.
const OutsideTenant = "(no reconcile)"

// EnterOutside returns a permit for one call that has no reconcile's context. EndOutside has to follow.
func (u *Upstream) EnterOutside(now time.Time, r *Request) *Permit {
	who := Who{Tenant: OutsideTenant, Guarded: true, Outside: true, Workers: math.MaxInt, Arrived: now, Started: now}
	if h, refused := u.refusedOutside.Get(now, r.ID); refused {
		who.History, who.Arrived = &h, time.Time{}
	}
	p := u.Enter(&who)
	lenders := u.lenders
	if !r.HTTP {
		lenders = u.seats.reconciles // or any two calls of Do would share a turn
	}
	if lenders > 0 {
		p.state = rides
	}
	return p
}

// EndOutside ends the permit of EnterOutside.
func (p *Permit) EndOutside(now time.Time, r *Request) {
	u := p.u
	answered := p.refused || p.served > 0
	if p.state == rides && answered {
		u.riderAnswered = now
	}
	if p.state == rides && p.refused {
		u.riderRefusals = min(u.riderRefusals+1, u.lenders)
	}
	switch {
	case !r.Identical: // nothing says that the next call of Do, or the next write, is the same
	case p.refused:
		u.refusedOutside.Set(now, r.ID, p.history)
	case p.calls > 0:
		u.refusedOutside.Delete(r.ID)
	}
	p.End(now, false)
}

// Rides reports whether a call with no context is taken to be part of a reconcile.
func (p *Permit) Rides() bool { return p.state == rides }

// setLending starts or stops the lending of the permit's turn.
func (p *Permit) setLending(lends bool) {
	u := p.u
	lends = lends && p.state == hasTurn && !p.ended
	switch {
	case lends && !p.lends:
		u.lenders++
	case !lends && p.lends:
		u.lenders--
	}
	p.lends = lends
	u.riderRefusals = min(u.riderRefusals, u.lenders)
}

// hadRiders reports whether calls may have ridden on the permit since a time. The meter has counted those already.
func (p *Permit) hadRiders(since time.Time) bool { return p.lends && !p.u.riderAnswered.Before(since) }

// takeRiderRefusal reports whether a rider's refusal is this permit's to report. Refused work ends soonest,
// so the first lender to ask is most likely the one.
func (p *Permit) takeRiderRefusal() bool {
	if p.u.riderRefusals == 0 || !p.hadRiders(p.turn.at) {
		return false
	}
	p.u.riderRefusals--
	return true
}

// AdoptRefusal takes the refusal of a call with no context as this attempt's own, since the reconciler has returned it.
// The upstream has counted it already, and so have its scopes, unless the call rode on this permit.
func (p *Permit) AdoptRefusal(now time.Time, retryAfter time.Duration, text string) (tenantOpened bool) {
	if !p.takeRiderRefusal() && !p.lends {
		p.state = turnRefused
	}
	p.Require()
	p.told(now, identity.ID{}, retryAfter, text)
	return p.refuse(now, retryAfter)
}

// runAt returns the requests of one credential that have just been served by a quota that refills slowly.
func (q *quota) runAt(now time.Time) int {
	const soon = 2 * time.Second
	if q == nil || q.refill <= MaxWait || now.Sub(q.heard) > soon {
		return 0
	}
	return q.run
}

// continueRun takes a call with no context that follows such a run as a later call of the same reconcile, which
// has been admitted already. Otherwise each reconcile would spend the one request that has come back, and fail at its second.
func (p *Permit) continueRun(now time.Time, r *Request) {
	kind := p.u.kindOf(r)
	if !p.who.Outside || !kind.Counted || p.spends {
		return
	}
	own := p.u.byCredential[credentialID{account: account{p.who.Tenant, kind.Quota}, credential: r.Credential}]
	if p.counted = own.runAt(now); p.counted > 0 {
		p.spend(now, kind)
	}
}

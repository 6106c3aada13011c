package upstream

import (
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/law"
)

const (
	// The evidence that puts a key or a tenant at fault. Chance gives x about once in e^x.
	// A key that is wrongly blamed loses only a second, so it takes less.
	keyEvidence, tenantEvidence = 3, 5.5
	// fairTrial is the number of permits after which a tenant that fares no worse than
	// the others is no longer suspected.
	fairTrial = 8
)

// tally counts permits by how they ended.
type tally struct{ served, refused int }

func (t tally) minus(u tally) tally { return tally{t.served - u.served, t.refused - u.refused} }

// fit returns the log-likelihood of the tally, at its own share of refusals.
func (t tally) fit() (sum float64) {
	for _, n := range [...]int{t.served, t.refused} {
		if n > 0 {
			sum += float64(n) * math.Log(float64(n)/float64(t.served+t.refused))
		}
	}
	return sum
}

// suspicion is the one rule for keys and tenants: it compares how one has fared since its
// first refusal with how all the others have.
type suspicion struct {
	own  tally
	base tally // the totals of its scope just after that first refusal
}

// evidence returns how much better the outcomes are explained if the suspect is refused more
// often than the others, as the logarithm of a likelihood ratio. It is zero if the suspect
// is not, as in an outage.
func (s suspicion) evidence(totals tally) float64 {
	all := totals.minus(s.base)
	others := all.minus(s.own)
	if s.own.refused*others.served <= others.refused*s.own.served {
		return 0
	}
	return s.own.fit() + others.fit() - all.fit()
}

// tenant is a tenant that has been refused lately.
type tenant struct {
	suspicion
	last time.Time // when it was last refused
	own  *limiter  // set while it is at fault
}

// expire reports whether there is nothing left to remember.
func (t *tenant) expire(now time.Time) bool {
	if t.own == nil {
		return now.Sub(t.last) > forgetRefusal
	}
	t.own.expire(now, forgetOpen)
	return !t.own.holds() && now.Sub(t.last) > time.Minute
}

// answerable returns the limiter that answers for a caller, unless its key does.
func (u *Upstream) answerable(c Caller) *limiter {
	if own := u.limiters(c)[1]; own != nil {
		return own
	}
	return &u.whole
}

// blame takes a refusal to the smallest scope that explains it.
func (u *Upstream) blame(now time.Time, r refusal) {
	scope := u.answerable(r.Caller)
	if r.Key != 0 {
		k := u.key(now, r.Key)
		r.again = k.refusals > 0
		r.repeat = r.again && k.run == scope.run.number
		r.progress = k.progresses(r.calls)
		if k.refuse(now, r, scope) {
			k.run = scope.run.number
			scope.run.atFault++
			if scope.run.atFault > 1 && scope.paced() && k.strikes <= maxStrikes { // it may be the limit after all
				scope.tellLaw(now, r)
			} else {
				u.excuse(now, r)
			}
			return
		}
		r.stale = k.strikes > maxStrikes+scope.byChance()
		u.suspectTenant(now, r, scope)
		scope = u.answerable(r.Caller)
		k.run = scope.run.number
	}
	if scope != &u.whole {
		u.whole.excuse(now, r)
		scope.refuse(now, r)
	} else if scope.refuse(now, r) {
		u.publish(now, r.ticket.started)
	}
}

// excuse tells the limiters that a refusal is none of theirs.
func (u *Upstream) excuse(now time.Time, r refusal) {
	for _, l := range u.limiters(r.Caller) {
		if l != nil {
			l.excuse(now, r)
		}
	}
}

// suspectTenant counts a refusal against the caller's tenant, and gives the tenant a limiter
// of its own if the others fare much better.
func (u *Upstream) suspectTenant(now time.Time, r refusal, scope *limiter) {
	t := u.tenants[r.Tenant]
	if t == nil {
		u.tenants[r.Tenant] = &tenant{suspicion: suspicion{base: scope.tally}, last: now}
		return
	}
	t.last = now
	if t.own != nil || r.repeat {
		return
	}
	t.suspicion.own.refused++
	// With one tenant, the others that fare better are its own calls with no context.
	if u.callers.tenants > 1 && t.suspicion.own.refused > 1 && t.evidence(scope.tally) >= tenantEvidence {
		u.isolate(now, r.Tenant)
	}
}

// isolate gives a tenant a limiter of its own, and undoes what its refusals taught the
// whole upstream.
func (u *Upstream) isolate(now time.Time, name string) *limiter {
	own := &limiter{u: u}
	own.configure(now)
	u.tenants[name] = &tenant{own: own, last: now}
	if one, _ := u.whole.refused.only(Caller{}); one && u.whole.refused.sole == name {
		own.law = u.whole.law
		u.whole.law.Lift()
		u.whole.refused = census{}
	} else {
		u.whole.law.Doubt(now)
	}
	u.eased = true
	u.isolated = append(u.isolated, name)
	return own
}

// narrow leaves a hold on the tenants that were refused, after a witness has been served.
// If the witness is of such a tenant, the keys that were refused are left to answer alone.
func (u *Upstream) narrow(now time.Time, witness Caller) {
	suspects := u.whole.trip.tenants
	for name, keys := range suspects {
		t := u.tenants[name]
		if suspects[witness.Tenant] > 0 || keys < hintedRun || t != nil && t.own != nil {
			continue
		}
		own := u.isolate(now, name)
		own.circuit = u.whole.circuit.Hold()
		own.run, own.depth, own.last = u.whole.run, u.whole.depth, now
		own.trip = trip{tenants: map[string]int{name: keys}}
		own.pause(now)
	}
	u.publishLift(now)
}

// credit takes a call that shows that its caller is served. first says that no earlier call
// of its permit has.
func (u *Upstream) credit(now time.Time, c Caller, t Ticket, first bool) {
	scope := u.answerable(c)
	if first {
		scope.tally.served++
	}
	if suspect := u.tenants[c.Tenant]; suspect != nil && suspect.own == nil && c.Key != 0 && first {
		own := &suspect.suspicion.own
		own.served++
		if own.served+own.refused >= fairTrial && suspect.evidence(scope.tally) == 0 {
			delete(u.tenants, c.Tenant)
		}
	}
	if scope != &u.whole {
		scope.served(now, c, t)
	}
	u.whole.served(now, c, t)
}

// mark returns the ticket's mark in a limiter's law.
func (t Ticket) mark(l *limiter) law.Mark {
	for i := range t.limiters {
		if t.limiters[i] == l {
			return t.marks[i]
		}
	}
	return l.law.Mark(t.started)
}

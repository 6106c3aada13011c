package upstream

import "time"

// This file decides when a key starts.

// MaxWait is the longest that a reconcile's call waits in place for a turn, since it keeps a worker.
const MaxWait = 5 * time.Second

// A Wait is a time to ask again.
type Wait struct {
	Until time.Time
	// Everyone says that all other tenants have to wait as long.
	Everyone bool
}

// Arrive tells a limited upstream of a key's event. The limit may not bind that key, so an open breaker
// tries it soon, and a learned rate goes up if it is served.
func (u *Upstream) Arrive(now time.Time, who *Who) { u.arrive(now, who.tenant(who.Use), who.Arrived) }

func (u *Upstream) arrive(now time.Time, id tenantID, at time.Time) {
	tenant := u.tenants[id]
	if u.allHealthy(now, tenant) {
		return
	}
	u.scope.arrive(at)
	tenant.arrive(at)
}

func (u *Upstream) allHealthy(now time.Time, tenant *scope) bool {
	return u.scope.healthy(now) && tenant.healthy(now)
}

// Lane returns the lane that a key waits in.
func (u *Upstream) Lane(now time.Time, who *Who) Lane {
	l := Lane{Tenant: who.Tenant, kind: who.Kind, flags: laneFlags{who.Guarded, who.SkipsLearned, who.Changed && who.Counted}}
	if !who.Counted {
		return l
	}
	own := l
	own.ownQuota, own.credential = true, u.credentialOf(who)
	if u.ownQuotaAt(own).After(now) {
		return own
	}
	return l
}

// TurnAt returns when a key that is not in line may start.
func (u *Upstream) TurnAt(now time.Time, who *Who) time.Time {
	l := u.Lane(now, who)
	at := Later(u.everyoneAt(now, l, 1), u.tenantAt(now, l, 1))
	return Later(at, u.sharedQuotaAt(now, l))
}

// Await is TurnAt for a line that has keys in the lane. That they have to wait keeps a learned rate in force.
func (u *Upstream) Await(now time.Time, l Lane) Wait {
	if at := u.everyoneAt(now, l, 0); at.After(now) {
		u.scope.await(now, u.inLine, at)
		return Wait{at, true}
	}
	at := Later(u.tenantAt(now, l, 0), u.sharedQuotaAt(now, l))
	u.tenants[l.tenant()].await(now, u.tenantInLine[l.tenant()], at)
	return Wait{Until: at}
}

// everyoneAt returns the end of the waits that all tenants share. beside is the number of keys that ask, beside those in line.
func (u *Upstream) everyoneAt(now time.Time, l Lane, beside int) time.Time {
	declared := u.startAt(now, &u.ceiling, l.flags.guarded)
	if l.flags.skipsLearned || u.config.Observe {
		return declared
	}
	return Later(declared, Later(u.scope.turnAt(now, u.inLine+beside), u.heldUntil()))
}

// tenantAt returns the end of the waits that are a lane's own.
func (u *Upstream) tenantAt(now time.Time, l Lane, beside int) time.Time {
	at := Later(u.startAt(now, u.tenantCeilings[l.Tenant], l.flags.guarded), u.ownQuotaAt(l))
	if l.flags.skipsLearned || u.config.Observe {
		return at
	}
	return Later(at, u.tenants[l.tenant()].turnAt(now, u.tenantInLine[l.tenant()]+beside))
}

// Join counts a key that begins to wait for a turn.
func (u *Upstream) Join(l Lane) { u.countInLine(l, 1) }

// Leave undoes Join.
func (u *Upstream) Leave(l Lane) { u.countInLine(l, -1) }

func (u *Upstream) countInLine(l Lane, change int) {
	u.inLine += change
	Count(u.tenantInLine, l.tenant(), change)
	if !l.flags.guarded {
		u.unguardedInLine += change
	}
}

// Admit starts a key with a turn. The caller has asked TurnAt at every upstream that the key uses, so
// that it takes a turn at all of them or at none.
func (u *Upstream) Admit(now time.Time, who *Who) *Permit {
	p := u.Enter(who)
	p.takeTurn(now, who.Use)
	p.spend(now, who.Kind)
	p.chargeStart(now)
	return p
}

// AdmitEarly starts a key without a turn. Request decides about its first call.
func (u *Upstream) AdmitEarly(who *Who) *Permit {
	p := u.Enter(who)
	p.early = true
	u.early++
	return p
}

// MayStartEarly reports whether a key that may not need the upstream at all, such as one that has been deleted,
// may start although its turn has not come. If it does call, a guard deals with that. ahead is the number of keys before it.
func (u *Upstream) MayStartEarly(now time.Time, who *Who, ahead int) bool {
	if !who.Guarded {
		return false
	}
	farOff := Later(now, u.TurnAt(now, who)).Sub(now)+u.Spread(now, u.Lane(now, who), ahead) > MaxWait
	// A resync gives every key an event. Once one has called in vain, the others wait for their turns.
	inResync := now.Sub(u.overrun) < MaxWait
	declaredOnly := *who
	declaredOnly.SkipsLearned = true
	switch {
	case u.TurnAt(now, &declaredOnly).After(now):
		// Its call would wait in place for as long as the limit says, so only one worker of several is risked.
		return farOff && who.Workers > 1 && u.early == 0
	case u.RefusingSince(now, who).IsZero():
		return farOff && !inResync
	case who.History.doesWithout():
		return true
	case u.Open(who):
		// However near the next probe is, it may go to another key, and the one after it is far off.
		mayWaitLong := farOff || who.Changed
		return mayWaitLong && !inResync
	}
	return farOff // a spent quota has no turns to wait for
}

// RefusingSince returns since when the upstream is known to refuse a key's calls, or zero if it is not:
// a breaker is open, or a quota is spent for more than a short wait.
func (u *Upstream) RefusingSince(now time.Time, who *Who) time.Time {
	if s := u.openScope(who.tenant(who.Use)); s != nil {
		return s.openSince
	}
	return u.spentSince(now.Add(MaxWait), account{who.Tenant, who.Quota}, Use{who.Kind, u.credentialOf(who)})
}

// Open reports whether the breaker of the upstream, or of a key's tenant, is open.
func (u *Upstream) Open(who *Who) bool { return u.openScope(who.tenant(who.Use)) != nil }

func (u *Upstream) openScope(id tenantID) *scope {
	for _, s := range [...]*scope{u.scope, u.tenants[id]} {
		if s.open() {
			return s
		}
	}
	return nil
}

// Paced reports whether all tenants compete for the upstream's turns.
func (u *Upstream) Paced(now time.Time) bool {
	return !u.scope.healthy(now) || u.config.QPS > 0 || u.config.MaxInFlight > 0
}

// WantsUnrefused reports whether the next turn is best given to a key that has not been refused. It is
// a probe or the check of a refusal, and a key that is always refused would show nothing.
func (u *Upstream) WantsUnrefused() bool { return u.scope.open() || u.Checking() }

// Checking reports whether the next turn is the one that a refused key has left.
func (u *Upstream) Checking() bool { return u.scope != nil && u.scope.spare }

// Spread returns the time that a number of a lane's keys need for their turns.
func (u *Upstream) Spread(now time.Time, l Lane, keys int) time.Duration {
	gap := max(u.scope.gap(now, u.inLine), u.tenants[l.tenant()].gap(now, u.tenantInLine[l.tenant()]), u.ceiling.gap())
	return times(keys, gap)
}

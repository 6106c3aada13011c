package upstream

import "time"

// keyStrikes is the number of refusals after which a key can answer for them alone.
const keyStrikes = 4

// A Record is what an upstream has done to one key since it last served it.
type Record struct {
	Refusals   int
	servedThen uint64 // the upstream's count at the last of them
}

// A Refusal is the first refusal of an attempt.
type Refusal struct {
	Tenant
	Started    time.Time // when the attempt took its turn
	RetryAfter time.Duration
	Workers    int // of its controller
}

// servedLog answers "has any other tenant been served since?" with no record for each tenant.
type servedLog struct {
	count   uint64
	last    Tenant
	another uint64 // the count when a tenant other than last was served
}

func (l *servedLog) add(id Tenant) {
	if id != l.last {
		l.last, l.another = id, l.count
	}
	l.count++
}

func (l *servedLog) othersSince(id Tenant, count uint64) bool {
	if id == l.last {
		return l.another > count
	}
	return l.count > count
}

// Served takes an attempt whose calls were all served. It took its turn as one kind of work, and
// may have turned out to be another.
func (u *Upstream) Served(now, started time.Time, id Tenant, turnedOut Kind, calls int) {
	const weight = 0.2 // of one attempt in the average
	if u.served.count == 0 {
		u.calls = float64(calls)
	}
	u.calls += weight * (float64(calls) - u.calls)
	u.served.add(id)
	u.servedAt = now

	wasOpen := u.scope.open()
	u.scope.serve(now, started)
	if wasOpen && !u.scope.open() {
		u.publishRate(now)
	}
	u.serveTenant(now, started, id)
	if turnedOut != id.Kind {
		u.serveTenant(now, started, Tenant{id.Name, turnedOut})
	}
}

func (u *Upstream) serveTenant(now, started time.Time, id Tenant) {
	if t := u.tenants[id]; t != nil {
		t.lastRefused = false
		t.scope.serve(now, started)
		u.wake(now, id)
	}
}

// Refused counts a refusal against the scopes that may be at fault, and reports whether the key
// answers for it alone. A key or a tenant that is refused again, although others were served in
// between, answers for it alone.
func (u *Upstream) Refused(now time.Time, r Refusal, key *Record) (alone bool) {
	t := u.tenant(r.Tenant)
	if u.scope == nil {
		u.scope = newScope(&u.config)
	}
	if t.scope == nil {
		t.scope = newScope(&u.config)
	}
	defer u.wake(now, r.Tenant)

	key.Refusals++
	first, servedSince := key.Refusals == 1, u.served.count > key.servedThen
	key.servedThen = u.served.count
	if first {
		u.scope.freshRefused, t.scope.freshRefused = now, now
	}
	counted := !first && !servedSince && u.scope.free(now) && t.scope.free(now) // one key opens nothing
	if counted || key.Refusals > keyStrikes && servedSince {
		u.scope.giveBack(r.Started)
		t.scope.giveBack(r.Started)
		return true
	}

	isolated, othersServed, again := !t.scope.free(now), u.served.othersSince(r.Tenant, t.servedThen), t.lastRefused
	t.lastRefused, t.refusedAt, t.servedThen, t.retryAfter = true, now, u.served.count, r.RetryAfter > 0
	if isolated || othersServed && first {
		u.refuseTenant(now, t, r)
	} else {
		t.scope.giveBack(r.Started)
	}
	if isolated || othersServed && again {
		u.scope.giveBack(r.Started)
	} else {
		u.refuseAll(now, r, first)
	}
	return false
}

func (u *Upstream) refuseTenant(now time.Time, t *tenant, r Refusal) {
	if t.scope.refuse(now, r) && t.scope.open() && t.fresh > 0 {
		t.shuffles++
	}
	t.scope.limit(u.calls)
}

func (u *Upstream) refuseAll(now time.Time, r Refusal, first bool) {
	wasOpen := u.scope.open()
	if !u.scope.refuse(now, r) {
		return
	}
	u.scope.limit(u.calls)
	if !u.scope.open() {
		u.publishRate(now)
		return
	}
	if !wasOpen {
		u.trips++
	}
	if u.fresh > 0 {
		u.shuffles++
	}
	if first {
		u.publishCooldown(now)
	}
}

package upstream

import "time"

// keyStrikes is the number of refusals after which a key can answer for them alone.
const keyStrikes = 4

// A Record is what an upstream has done to one key since it last served it.
type Record struct {
	Refusals   int
	Alone      bool   // whether the key answered for the last of them alone
	servedThen uint64 // the upstream's count at that time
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
	at      time.Time
	count   uint64
	last    Tenant
	another uint64 // the count when a tenant other than last was served
}

func (l *servedLog) add(now time.Time, id Tenant) {
	if id != l.last {
		l.last, l.another = id, l.count
	}
	l.at = now
	l.count++
}

func (l *servedLog) othersSince(id Tenant, count uint64) bool {
	return l.another > count || id != l.last && l.count > count
}

// Served takes an attempt that was served, and the number of its calls.
func (u *Upstream) Served(now, started time.Time, id Tenant, calls int) {
	const weight = 0.2 // of one attempt in the average
	u.served.add(now, id)
	u.calls += max(weight, 1/float64(u.served.count)) * (float64(calls) - u.calls)

	wasOpen := u.scope.open()
	if u.scope.serve(now, started); wasOpen && !u.scope.open() {
		u.publish(now, false)
	}
	if t := u.tenants[id]; t != nil {
		t.lastRefused = false
		t.scope.serve(now, started)
		u.wake(now, id)
	}
}

// Refused counts a refusal against the scopes that may be at fault. A key or a tenant that is refused
// again, although others were served in between, answers for it alone.
func (u *Upstream) Refused(now time.Time, r Refusal, key *Record) {
	t := u.tenant(r.Tenant)
	if u.scope == nil {
		u.scope = u.newScope()
	}
	if t.scope == nil {
		t.scope = u.newScope()
	}
	u.GiveBack(now, r.Started, r.Tenant)

	key.Refusals++
	first, servedSince := key.Refusals == 1, u.served.count > key.servedThen
	key.servedThen = u.served.count
	if first {
		u.scope.freshTried, t.scope.freshTried = now, now
	}
	counted := !first && !servedSince && u.scope.free(now) && t.scope.free(now) // one key opens nothing
	if key.Alone = counted || key.Refusals > keyStrikes && servedSince; key.Alone {
		return
	}

	isolated, othersServed, again := !t.scope.free(now), u.served.othersSince(r.Tenant, t.servedThen), t.lastRefused
	t.lastRefused, t.refusedAt, t.servedThen, t.retryAfter = true, now, u.served.count, r.RetryAfter > 0
	if (isolated || othersServed && first) && t.scope.refuse(now, r) && t.scope.open() {
		t.shuffles++
	}
	wasOpen := u.scope.open()
	if isolated || othersServed && again || !u.scope.refuse(now, r) {
		return
	}
	// The other replicas wait only for the refusal of a fresh key, since the rest may be bad ones.
	if !u.scope.open() || first {
		u.publish(now, u.scope.open())
	}
	if u.scope.open() && u.fresh > 0 {
		u.shuffles++
	}
	if u.scope.open() && !wasOpen {
		u.trips++
	}
}

package upstream

import (
	"time"
)

// maxCountedRefusals is how many refusals of one key count against an upstream that serves others.
const maxCountedRefusals = 4

// A Record counts the refusals of one key since the upstream last served it.
type Record struct {
	Refusals   int
	Alone      bool   // whether the last of them counted against the key only
	servedThen uint64 // servedLog.count at that time
	inRun      bool   // whether the upstream has counted one of them since it last served anything
}

// A Refusal is the first refusal of an attempt.
type Refusal struct {
	Tenant
	Started    time.Time // when the attempt took its turn
	RetryAfter time.Duration
	Workers    int  // of its controller
	Retrying   bool // whether the upstream's clients are known to retry by themselves
}

// servedLog answers "has any other tenant been served since?" with no record for each tenant.
type servedLog struct {
	at, read time.Time // of the latest, and of the latest read unless one has been refused since
	count    uint64
	last     Tenant
	another  uint64 // the count when a tenant other than last was served
}

func (l *servedLog) add(now time.Time, id Tenant) {
	if id != l.last {
		l.last, l.another = id, l.count
	}
	l.at = now
	if !id.Write {
		l.read = now
	}
	l.count++
}

func (l *servedLog) othersSince(id Tenant, count uint64) bool {
	return l.another > count || id != l.last && l.count > count
}

// LastRefused reports whether a tenant has been refused, and not served since.
func (u *Upstream) LastRefused(id Tenant) bool {
	return u.tenants[id] != nil && u.tenants[id].lastRefused
}

// Served records an attempt that was served.
func (u *Upstream) Served(now, started time.Time, id Tenant) {
	u.served.add(now, id)
	u.tenants[id].serve(now, started)
	wasOpen := u.scope.open()
	u.scope.serve(now, started)
	if wasOpen && !u.scope.open() {
		u.publish(now, false)
	}
}

// Refused counts a refusal against the scopes that may be at fault. A key or a tenant that is refused
// again, although others were served in between, backs off alone and leaves the upstream's breaker as it is.
func (u *Upstream) Refused(now time.Time, r Refusal, key *Record) {
	if u.scope == nil {
		u.scope = u.newScope()
	}
	t := u.tenants[r.Tenant]
	if t == nil {
		t = u.newScope()
		u.tenants[r.Tenant] = t
	}
	u.GiveBack(now, r.Started, r.Tenant, false)

	key.Refusals++
	first, servedSince := key.Refusals == 1, u.served.count > key.servedThen
	key.servedThen = u.served.count
	counted := key.inRun && !servedSince && u.scope.free(now) && t.free(now) // one key that is refused again and again must not open a breaker
	key.Alone = counted || key.Refusals > maxCountedRefusals && servedSince
	key.inRun = counted || !key.Alone
	if key.Alone {
		return
	}

	isolated, othersServed, again := !t.free(now), u.served.othersSince(r.Tenant, t.servedThen), t.lastRefused
	// Reads may be far fewer than writes, so a served read counts as "others were served" for some seconds.
	othersServed = othersServed || r.Write && now.Sub(u.served.read) < 2*freshGap
	if !r.Write {
		u.served.read = time.Time{}
	}
	t.lastRefused, t.refusedAt, t.servedThen, t.retryAfter = true, now, u.served.count, r.RetryAfter > 0
	if isolated || othersServed && first {
		t.refuse(now, r)
	}
	// Tenants that share one limit can each look refused alone. Their own rates then do not stop the refusals.
	if isolated && !t.open() {
		u.scope.excess++
		isolated = !u.scope.exceeded(u.config.threshold(r.Workers))
	}
	wasOpen := u.scope.open()
	if isolated || othersServed && again || !u.scope.refuse(now, r) {
		return
	}
	// A cooldown is shared with other replicas only if a fresh key was refused. The rest may always be refused.
	if !u.scope.open() || first {
		u.publish(now, u.scope.open())
	}
	if u.scope.open() && !wasOpen {
		u.trips++
	}
}

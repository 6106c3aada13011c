package upstream

import (
	"math"
	"time"
)

// This file decides who answers for a refusal: the key, its tenant or the whole upstream.

const (
	leastWeight = 1.0 / 8
	// aloneAfter refusals, a key that is refused while others are served is reported as backing off alone.
	aloneAfter = 4
	// Services limit writes apart, and reads may be far fewer. So for this long after a served read,
	// a refused write counts only against its tenant's writes.
	readsCountFor = 10 * time.Second
)

// A record counts the refusals of one key since the upstream last served it.
type record struct {
	refusals   int
	strikes    int    // those with others served in between, that no outage or earlier trip explains
	servedThen uint64 // servedLog.count at the last
	alone      bool
}

// servedLog answers "has any other tenant been served since?" with no record for each tenant.
type servedLog struct {
	at      time.Time // of the latest
	read    time.Time // of the latest read, unless one has been refused since
	count   uint64
	last    tenantID
	another uint64 // the count when a tenant other than last was served
}

func (l *servedLog) add(now time.Time, id tenantID) {
	if id != l.last {
		l.last, l.another = id, l.count
	}
	l.at = now
	if !id.Write {
		l.read = now
	}
	l.count++
}

func (l *servedLog) othersSince(id tenantID, count uint64) bool {
	if id == l.last {
		return l.another > count
	}
	return l.count > count
}

// serve tells the scopes of work that was served.
func (u *Upstream) serve(now time.Time, id tenantID, t turn) {
	u.served.add(now, id)
	u.tenants[id].serve(now, t)
	wasOpen := u.scope.open()
	u.scope.serve(now, t)
	hasHeldOthers := u.news.Open || u.adopted.Open
	if wasOpen && !u.scope.open() && hasHeldOthers {
		u.publish(now, false)
	}
}

// refuse weighs a refusal for both scopes. A tenant answers for it too if others have been served since
// the tenant's last refusal, and alone once its own scope has tripped. It reports whether that scope opened.
func (u *Upstream) refuse(now time.Time, id tenantID, key *record, r refusal) (tenantOpened bool) {
	if u.scope == nil {
		u.scope = u.newScope(now)
	}
	if u.tenants[id] == nil {
		u.tenants[id] = u.newScope(now)
	}
	tenant := u.tenants[id]

	r.weight = u.weigh(now, key, tenant)
	ofTenant, ofUpstream := r, r
	switch {
	case !tenant.healthy(now):
		ofUpstream.weight = 0
	case id.Write && now.Sub(u.served.read) < readsCountFor:
		ofUpstream.weight = 0
	case !u.served.othersSince(id, tenant.servedThen):
		ofTenant.weight = 0
	}
	if !id.Write {
		u.served.read = time.Time{}
	}
	servedSince := u.served.count > key.servedThen
	if servedSince && u.scope.lastTrip.precedes(r.turn) && !u.scope.open() {
		key.strikes++
	}
	key.alone = r.weight == 0
	if servedSince {
		key.alone = key.refusals > aloneAfter
	}
	key.servedThen = u.served.count
	tenant.blamedAt, tenant.servedThen, tenant.retryAfter = now, u.served.count, r.retryAfter > 0

	tenantWasOpen, wasOpen := tenant.open(), u.scope.open()
	tenant.refuse(now, ofTenant)
	if u.scope.refuse(now, ofUpstream) {
		u.tripped(now, wasOpen, key)
	}
	return tenant.open() && !tenantWasOpen
}

// weigh returns how much a key's refusal says about anybody else.
func (u *Upstream) weigh(now time.Time, key *record, tenant *scope) float64 {
	refusedInARow := key.refusals > 1 && u.served.count == key.servedThen
	switch {
	case refusedInARow && u.allHealthy(now, tenant): // a few keys in a quiet controller open nothing
		return 0
	case u.scope.tolerance < noTolerance: // no refusal has been shown false
		return 1
	}
	return max(math.Exp2(-float64(key.strikes)), leastWeight)
}

// tripped counts a trip of the whole upstream, and shares it with other replicas.
func (u *Upstream) tripped(now time.Time, wasOpen bool, key *record) {
	open := u.scope.open()
	if open && !wasOpen {
		u.trips++
	}
	// A key that was refused before may always be, and that is no reason for other replicas to wait.
	if key.refusals == 1 {
		u.publish(now, open)
	}
}

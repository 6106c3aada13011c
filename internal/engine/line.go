package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const (
	// lateKey is how long a line waits for a key that it has woken, since that key's workers may all be busy.
	lateKey = 50 * time.Millisecond
	// unknownWait is how long a flow sleeps if only the end of other work can end its wait.
	unknownWait = time.Second
)

// A line holds the keys that wait for a turn at one upstream. Turns alternate between the newest key, and
// the oldest key of the next flow in rotation. So a new object does not wait behind a backlog, nobody starves,
// and keys that are refused together do not get all the turns. Urgent keys are in line only for a declared limit,
// and take the newest end's turns in their order of joining.
//
// It wakes one key at a time. That key takes the turn when it starts, and is back in its place if the turn
// has gone. No step looks at more keys in a longer line.
type line struct {
	host     *host
	flows    map[flowID]*flow
	rotation ranked[*flow]
	newest   [classes]ranked[*flow]
	asleep   ranked[*flow]
	asleepOf map[string]map[*flow]bool // by tenant
	loosened uint64                    // the upstream's count when all were last woken

	count      uint64 // numbers places and rounds
	oldestNext bool
	wokeAt     time.Time // when it woke a key that has not come yet

	owed     bool      // whether a waiter that is in no line has had the last turn
	reserved time.Time // until when such waiters leave the next to the key that has been woken
}

func newLine(h *host) *line {
	l := &line{host: h, flows: map[flowID]*flow{}, asleepOf: map[string]map[*flow]bool{}}
	l.rotation.ranking, l.asleep.ranking = &byRound, &byWakeTime
	for c := range classes {
		l.newest[c].ranking = byNewestOf(c)
	}
	return l
}

func (l *line) number() uint64 {
	l.count++
	return l.count
}

// hasRival reports whether a key in line would lose its turn to one that starts now. A nil line is empty.
func (l *line) hasRival(now time.Time, c *controller, who *upstream.Who) bool {
	if l == nil {
		return false
	}
	if who.SkipsLearned {
		return l.newest[urgentKeys].Len() > 0
	}
	if l.rotation.Len() > 0 && l.host.Paced(now) {
		return true
	}
	return l.flows[flowID{c, l.host.Lane(now, who)}] != nil
}

// add puts a key in line.
func (l *line) add(p *place, lane upstream.Lane) {
	id, lostTurn := flowID{p.attempt.c, lane}, p.woken && p.line == l
	f := l.flows[id]
	if f == nil {
		f = newFlow(id, l.number())
		l.flows[id] = f
	}
	if lostTurn {
		f.round = min(f.round, p.round)
	}
	if p.line != l {
		p.moved = p.moved || p.line != nil
		p.line, p.number = l, l.number()
	}
	p.flow = f
	f.set(p, true)
	l.rank(f)
}

// remove takes a key out of its line, if it is in one.
func (p *place) remove() {
	f, l := p.flow, p.line
	if f == nil {
		return
	}
	p.flow = nil
	f.set(p, false)
	if f.oldest.Len() == 0 {
		l.awaken(f)
		delete(l.flows, f.id)
	}
	l.rank(f)
}

// rank has to follow any change to a flow.
func (l *line) rank(f *flow) {
	for c := range classes {
		l.newest[c].set(f, !f.asleep() && f.newest[c].Len() > 0)
	}
	l.rotation.set(f, !f.asleep() && f.oldest.Len() > 0)
}

func (l *line) putToSleep(f *flow, until time.Time) {
	tenant := f.id.lane.Tenant
	if l.asleepOf[tenant] == nil {
		l.asleepOf[tenant] = map[*flow]bool{}
	}
	l.asleepOf[tenant][f] = true
	f.until = until
	l.asleep.set(f, true)
	l.rank(f)
}

func (l *line) awaken(f *flow) {
	tenant := f.id.lane.Tenant
	delete(l.asleepOf[tenant], f)
	if len(l.asleepOf[tenant]) == 0 {
		delete(l.asleepOf, tenant)
	}
	l.asleep.set(f, false)
	l.rank(f)
}

// awakenDue wakes the flows whose wait may be over: by the time, or by a change that concerns a tenant.
func (l *line) awakenDue(now time.Time, tenant string) {
	for f := range l.asleepOf[tenant] {
		l.awaken(f)
	}
	all := l.loosened != l.host.Loosened()
	l.loosened = l.host.Loosened()
	for f := l.asleep.first(); f != nil; f = l.asleep.first() {
		if f.until.After(now) && !all {
			return
		}
		l.awaken(f)
	}
}

// dispatch wakes the next key if its turn has come, and returns when to call it again.
func (l *line) dispatch(now time.Time, tenant string) (again time.Time) {
	if l == nil {
		return upstream.Never
	}
	l.awakenDue(now, tenant)
	if late := l.wokeAt.Add(lateKey); late.After(now) {
		return late
	}
	for l.rotation.Len() > 0 {
		p, fromOldest := l.next()
		switch wait := l.host.Await(now, p.flow.id.lane); {
		case !wait.Until.After(now):
			l.wake(now, p, fromOldest)
			return now.Add(lateKey)
		case wait.Everyone:
			return upstream.Earlier(wait.Until, l.dispatchUrgent(now))
		case wait.Until.Equal(upstream.Never):
			l.putToSleep(p.flow, now.Add(unknownWait))
		default:
			l.putToSleep(p.flow, wait.Until)
		}
	}
	if f := l.asleep.first(); f != nil {
		return f.until
	}
	return upstream.Never
}

// next returns the key whose turn is next, of the flows that are awake.
func (l *line) next() (_ *place, fromOldest bool) {
	if p := l.newestKey(); p != nil && !l.oldestNext {
		return p, false
	}
	return l.rotation.first().oldest.first(), true
}

// dispatchUrgent wakes an urgent key while all others wait for a learned rate or a probe, and returns when to ask again.
func (l *line) dispatchUrgent(now time.Time) time.Time {
	p := l.newestOf(urgentKeys)
	if p == nil {
		return upstream.Never
	}
	if at := l.host.Await(now, p.flow.id.lane).Until; at.After(now) {
		return at
	}
	l.wake(now, p, false)
	return now.Add(lateKey)
}

func (l *line) newestKey() *place {
	if p := l.newestOf(urgentKeys); p != nil {
		return p
	}
	unrefused, refused := l.newestOf(unrefusedKeys), l.newestOf(refusedKeys)
	switch {
	case refused == nil, l.host.Checking():
		return unrefused
	case unrefused == nil:
		return refused
	case l.host.WantsUnrefused(), unrefused.newer(refused):
		return unrefused
	}
	return refused
}

func (l *line) newestOf(c class) *place {
	if f := l.newest[c].first(); f != nil {
		return f.newest[c].first()
	}
	return nil
}

func (l *line) wake(now time.Time, p *place, fromOldest bool) {
	p.woken, p.fromOldest, p.round = true, fromOldest, p.flow.round
	p.flow.round = l.number()
	l.oldestNext, l.wokeAt = !fromOldest, now
	if l.owed {
		l.owed, l.reserved = false, now.Add(lateKey)
	}
	p.attempt.requeue()
}

// acknowledge tells the line that the key which it woke has started or waits again, so that it can wake the next.
func (p *place) acknowledge(now time.Time, l *line) {
	if p.attempt.state == running {
		l.oldestNext = !p.fromOldest
	}
	p.woken = false
	l.wokeAt, l.reserved = time.Time{}, time.Time{}
	l.host.dispatch(now, p.attempt.tenant)
}

// giveBack leaves the turn of a key that made no call to the same end of the line.
func (p *place) giveBack(h *host) {
	if p.line != nil && p.line.host == h {
		p.line.oldestNext = p.fromOldest
	}
}

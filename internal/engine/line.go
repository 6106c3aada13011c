package engine

import (
	"cmp"
	"container/heap"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const (
	// lateKey is how long a line waits for a key that it has called, since that key's workers may all be busy.
	lateKey = 50 * time.Millisecond
	// A learned rate climbs, so a wait is worked out again after a share of it, and no sooner than recheck.
	recheck, recheckShare = 250 * time.Millisecond, 8
)

// A line holds what waits for one tenant's turn at an upstream, or for the upstream's own. It calls
// one key at a time. That key takes the turn when it starts, and is parked again if the turn has gone.
type line struct {
	host           *host
	id             upstream.Tenant
	fresh, refused places
	newest         *place // the fresh key that came last, while it is parked
	unshuffled     int    // fresh keys that were parked when it was last open, and have not been called

	flows           map[flow]flowState
	round, arrivals uint64
	calledAt        time.Time // when it called a key that has not come yet
	alarm           alarm
}

// flowState is the number of a flow's parked keys, and the round of the last. Each round has one key of each flow.
type flowState struct {
	keys  int
	round uint64
}

// blocker returns whose turn some work has to wait for, its tenant's or Everyone's. Keys pass nothing
// that is parked, unless a line has called them, and they wait for the ceilings too.
func (h *host) blocker(now time.Time, id upstream.Tenant, p *place) (_ upstream.Tenant, blocked bool) {
	for _, id := range [...]upstream.Tenant{id, upstream.Everyone} {
		l, freshKeys := h.lines[id], 0
		if p.called && p.refusals == 0 {
			freshKeys = 1 + l.freshKeys(h)
		}
		passes := l == nil || p.called && (id != upstream.Everyone || p.line.id == id)
		if h.Ask(now, id, freshKeys).After(now) || p.isKey && (!passes || h.StartAt(now, id).After(now)) {
			return id, true
		}
	}
	return id, false
}

// freshKeys also counts the keys that poll, since those are in no line.
func (l *line) freshKeys(h *host) int {
	if l == nil {
		return h.polling
	}
	return h.polling + len(l.fresh)
}

func (l *line) heapOf(p *place) *places {
	if p.refusals == 0 {
		return &l.fresh
	}
	return &l.refused
}

// park puts work in line. What comes back to the same line keeps its place.
func (h *host) park(now time.Time, id upstream.Tenant, p *place) {
	l := h.lines[id]
	if l == nil {
		l = &line{host: h, id: id, flows: map[flow]flowState{}}
		h.lines[id] = l
	}
	f := l.flows[p.flow]
	if p.line != l {
		l.arrivals++
		p.moved = p.moved || p.line != nil && p.line.host != h
		p.line, p.ticket = l, ticket{max(f.round, l.round) + 1, l.arrivals}
	}
	l.flows[p.flow] = flowState{f.keys + 1, max(f.round, p.round)}
	if p.parked = true; p.refusals == 0 {
		l.newest = p
	}
	heap.Push(l.heapOf(p), p)
	l.dispatch(now)
}

func (p *place) unpark() {
	if !p.parked {
		return
	}
	l, f := p.line, p.line.flows[p.flow]
	heap.Remove(l.heapOf(p), p.index)
	if l.flows[p.flow] = (flowState{f.keys - 1, f.round}); f.keys == 1 {
		delete(l.flows, p.flow)
	}
	if p.parked = false; l.newest == p {
		l.newest = nil
	}
}

// answer tells the line that called some work that this has started or is parked again.
func (p *place) answer(now time.Time) {
	if p.called {
		p.called, p.line.calledAt = false, time.Time{}
		p.line.dispatch(now)
	}
}

// dispatch calls the next key if its turn has come, and sets the alarm. A nil line is an empty one.
func (l *line) dispatch(now time.Time) {
	if l == nil || l.host.lines[l.id] != l {
		return
	}
	again := l.calledAt.Add(lateKey)
	if !again.After(now) {
		if len(l.flows) == 0 {
			l.alarm.stop()
			delete(l.host.lines, l.id)
			return
		}
		p, at := l.next(now)
		if again = upstream.Earlier(at, now.Add(max(recheck, at.Sub(now)/recheckShare))); !at.After(now) {
			p.unpark()
			p.called, l.calledAt, again = true, now, now.Add(lateKey)
			p.call()
		}
	}
	l.alarm.set(l.host.e, again, l.dispatch)
}

// next returns the key that goes next, and when. That is the one that has waited longest, of the flow
// whose turn it is. Bad keys arrive together, so a trip shuffles the line, and the first probe is the
// newest fresh key. Otherwise a healthy key would wait behind many bad ones.
func (l *line) next(now time.Time) (*place, time.Time) {
	h := l.host
	readyAt := func(keys places, freshKeys int) time.Time {
		if len(keys) == 0 {
			return upstream.Never
		}
		return upstream.Later(now, upstream.Later(h.Ask(now, l.id, freshKeys), h.StartAt(now, l.id)))
	}
	fresh, refused := readyAt(l.fresh, l.freshKeys(h)), readyAt(l.refused, 0)
	if at := upstream.Earlier(fresh, refused); at.After(now) {
		return l.trial(now, at)
	}
	keys, open := l.fresh, h.Open(l.id)
	if fresh.After(now) || !open && !refused.After(now) && l.refused[0].before(l.fresh[0]) {
		keys = l.refused
	}
	if open {
		if l.unshuffled = len(l.fresh); l.newest != nil && !fresh.After(now) {
			return l.newest, now
		}
	}
	if open || keys[0].refusals == 0 && l.unshuffled > 0 {
		l.unshuffled--
		l.shuffleHead(keys)
	}
	l.round = max(l.round, keys[0].round)
	return keys[0], now
}

// shuffleHead is one step of a shuffle, so that no step costs more in a longer line. The first key
// changes places with one at random, but never with one of a larger flow, so that flows keep their turns.
func (l *line) shuffleHead(keys places) {
	head, other := keys[0], keys.draw(l.host.e.random)
	if other.priority == head.priority && l.flows[other.flow].keys <= l.flows[head.flow].keys {
		head.ticket, other.ticket = other.ticket, head.ticket
		keys.Swap(0, other.index)
	}
}

// trial returns a key that starts although a quota is spent. It may call another upstream by now, or make
// only requests that the quota does not count. A guard holds its call back if not, so trials grow rarer.
func (l *line) trial(now, otherwise time.Time) (*place, time.Time) {
	h := l.host
	if len(l.fresh) == 0 || !cmp.Or(l.newest, l.fresh[0]).isKey || !h.Spent(now, l.id) {
		return nil, otherwise
	}
	if at := h.tried.Add(max(maxTurnWait, h.tried.Sub(h.report.Since)/2)); at.After(now) {
		return nil, upstream.Earlier(at, otherwise)
	}
	p := cmp.Or(l.newest, l.fresh[0])
	h.tried, p.trial = now, true
	return p, now
}

// passTrial lets the next trial start at once, if the key was one and needed nothing from the quota.
func (p *place) passTrial(now time.Time) {
	if p.trial {
		p.line.host.tried = time.Time{}
		p.line.dispatch(now)
	}
}

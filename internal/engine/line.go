package engine

import (
	"container/heap"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const (
	// lateKey is how long a line waits for a key that it has woken, since that key's workers may all be busy.
	lateKey = 50 * time.Millisecond
	// A learned rate climbs, so a wait is worked out again after a share of it, and no sooner than recheck.
	recheck, recheckShare = 250 * time.Millisecond, 8
)

// A line holds what waits for one tenant's turn at an upstream, or for the upstream's own. It wakes
// one key at a time. That key takes the turn when it starts, and is parked again if the turn has gone.
type line struct {
	host           *host
	id             upstream.Tenant
	fresh, refused places
	newest         *place // the fresh key that came last, while it is parked
	unshuffled     int    // fresh keys that were parked when the breaker was last open, and have not been woken

	flows           map[flow]flowState
	round, arrivals uint64
	wokeAt          time.Time // when it woke a key that has not come yet
	alarm           alarm
}

// flowState is the number of a flow's parked keys, and the round of the last. Each round has one key of each flow.
type flowState struct {
	keys  int
	round uint64
}

// blocker returns the line that a key or call has to wait in: its tenant's or Everyone's. Unlike a call,
// a key also waits for the ceilings, and behind the parked keys unless a line has woken it.
func (h *host) blocker(now time.Time, id upstream.Tenant, p *place) (_ upstream.Tenant, blocked bool) {
	for _, id := range [...]upstream.Tenant{id, upstream.Everyone} {
		l, freshKeys := h.lines[id], 0
		if p.woken && p.refusals == 0 {
			freshKeys = 1 + l.freshKeys(h)
		}
		passes := l == nil || p.woken && (id != upstream.Everyone || p.line.id == id)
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
		p.line, p.position = l, position{max(f.round, l.round) + 1, l.arrivals}
	}
	l.flows[p.flow] = flowState{f.keys + 1, max(f.round, p.round)}
	p.parked = true
	if p.refusals == 0 {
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
	l.flows[p.flow] = flowState{f.keys - 1, f.round}
	if f.keys == 1 {
		delete(l.flows, p.flow)
	}
	p.parked = false
	if l.newest == p {
		l.newest = nil
	}
}

// acknowledge tells the line that the key or call which it woke has started or is parked again, so that
// it can wake the next.
func (p *place) acknowledge(now time.Time) {
	if p.woken {
		p.woken, p.line.wokeAt = false, time.Time{}
		p.line.dispatch(now)
	}
}

// dispatch wakes the next key if its turn has come, and sets the alarm. A nil line is an empty one.
func (l *line) dispatch(now time.Time) {
	if l == nil || l.host.lines[l.id] != l {
		return
	}
	again := l.wokeAt.Add(lateKey)
	if !again.After(now) {
		if len(l.flows) == 0 {
			l.alarm.stop()
			delete(l.host.lines, l.id)
			return
		}
		p, at := l.next(now)
		again = upstream.Earlier(at, now.Add(max(recheck, at.Sub(now)/recheckShare)))
		if !at.After(now) {
			p.unpark()
			p.woken, l.wokeAt, again = true, now, now.Add(lateKey)
			p.wake()
		}
	}
	l.alarm.set(l.host.e, again, l.dispatch)
}

package engine

import (
	"cmp"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// This file decides which key of a line goes next.

// next returns the key that goes next, and when. That is the one that has waited longest, of the flow
// whose turn it is. Keys that are always refused tend to arrive together, so an open breaker shuffles the
// line, and the first probe is the newest fresh key. Otherwise a healthy key would wait behind all of them.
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
		return l.quotaProbe(now, at)
	}
	keys, open := l.fresh, h.Open(l.id)
	if fresh.After(now) || !open && !refused.After(now) && l.refused[0].before(l.fresh[0]) {
		keys = l.refused
	}
	if open {
		l.unshuffled = len(l.fresh)
		if l.newest != nil && !fresh.After(now) {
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
// changes places with one at random, but never with one of a larger flow, so that flows keep their turns,
// nor with one of a tenant that has just been refused.
func (l *line) shuffleHead(keys places) {
	head, other := keys[0], keys.draw(l.host.e.random)
	mayPass := l.flows[other.flow].keys <= l.flows[head.flow].keys && !l.host.LastRefused(other.id)
	if other.priority == head.priority && (other.flow == head.flow || mayPass) {
		head.position, other.position = other.position, head.position
		keys.Swap(0, other.index)
	}
}

// quotaProbe returns a key that starts although a quota is spent. It may call another upstream by now, or make
// only requests that the quota does not count. A guard holds its call back if not, so probes grow rarer.
func (l *line) quotaProbe(now, otherwise time.Time) (*place, time.Time) {
	h := l.host
	if len(l.fresh) == 0 || !cmp.Or(l.newest, l.fresh[0]).isKey || !h.Spent(now, l.id) {
		return nil, otherwise
	}
	if at := h.probed.Add(max(maxTurnWait, h.probed.Sub(h.limited)/2)); at.After(now) {
		return nil, upstream.Earlier(at, otherwise)
	}
	p := cmp.Or(l.newest, l.fresh[0])
	h.probed, p.probe = now, true
	return p, now
}

// passProbe lets the next quota probe start at once, if the key was one and needed nothing from the quota.
func (p *place) passProbe(now time.Time) {
	if p.probe {
		p.line.host.probed = time.Time{}
		p.line.dispatch(now)
	}
}

package engine

import (
	"container/heap"
	"maps"
	"slices"
	"time"
)

// This file keeps a gate's keys: in its table, and each in the right line.

// entry returns the entry of a key, which it creates if need be.
func (g *gate[K]) entry(key K, now time.Time) *entry[K] {
	n := g.keys[key]
	if n == nil {
		n = &entry[K]{key: key}
		g.keep(n, now)
	}
	return n
}

func (g *gate[K]) keep(n *entry[K], now time.Time) {
	if len(g.keys) >= g.sweepAt {
		g.sweep(now)
	}
	if !g.listed {
		g.listed, g.ctl.gates = true, append(g.ctl.gates, g)
	}
	g.keys[n.key] = n
	g.most = max(g.most, len(g.keys))
}

// sweep forgets the keys that their callers were to bring back and did not.
func (g *gate[K]) sweep(now time.Time) {
	const overdue = 30 * time.Minute
	maps.DeleteFunc(g.keys, func(_ K, n *entry[K]) bool {
		return n.line == nil && n.run == nil && now.Sub(latest(n.due, n.on.readyAt(now))) > overdue
	})
	g.sweepAt = max(2*len(g.keys), 64)
	g.unlist()
}

// unlist lets the engine forget a gate with no keys. Nobody says when the
// controller of a [Door] stops.
func (g *gate[K]) unlist() {
	if g.listed && len(g.keys) == 0 {
		g.listed, g.ctl.gates = false, slices.DeleteFunc(g.ctl.gates, func(c contender) bool { return c == g })
	}
}

// forget drops an entry, and the space that a backlog has left behind.
func (g *gate[K]) forget(n *entry[K]) {
	delete(g.keys, n.key)
	g.unlist()
	if g.most < 1024 || len(g.keys) > g.most/8 {
		return
	}
	keys := make(map[K]*entry[K], len(g.keys))
	maps.Copy(keys, g.keys)
	g.keys, g.most = keys, len(keys)
	for _, l := range []*line[K]{&g.urgent, &g.plain, &g.resting} {
		l.entries = append([]*entry[K](nil), l.entries...)
	}
}

// park puts an entry in the line that it belongs in.
func (g *gate[K]) park(n *entry[K], now time.Time) {
	l := &g.plain
	switch {
	case n.urgent:
		l = &g.urgent
	case n.due.After(now):
		l = &g.resting
	case n.on != nil && n.on != g.ctl.governor():
		if l = g.held[n.on]; l == nil {
			l = &line[K]{on: n.on}
			g.held[n.on] = l
		}
	}
	if !n.ahead && !l.resting {
		g.e.arrivals++
		n.arrival, n.ahead = g.e.arrivals, true
	}
	l.add(n)
	g.count(n, l, 1)
	if g.waiting == 1 {
		g.e.slots.Join(g)
	}
}

// unpark takes an entry out of its line. The caller either parks it again or
// calls settle.
func (g *gate[K]) unpark(n *entry[K]) {
	l := n.line
	l.remove(n)
	g.count(n, l, -1)
	if l.on != nil && l.Len() == 0 {
		delete(g.held, l.on)
	}
}

func (g *gate[K]) count(n *entry[K], l *line[K], delta int) {
	g.waiting += delta
	if n.on != nil {
		n.on.users += delta
	}
	if l.on != nil {
		l.on.waiting += delta
	}
}

// settle leaves the line for slots if no key is waiting.
func (g *gate[K]) settle() {
	if g.waiting == 0 {
		g.e.slots.Leave(g)
	}
}

// configure implements contender.
func (g *gate[K]) configure(now time.Time) {
	longest := g.e.Settings().Breaker.MaxRetryAfter
	for _, n := range g.keys {
		if n.past == nil || n.past.hint <= longest || n.due.Sub(now) <= longest {
			continue
		}
		if n.due = now.Add(longest); n.line != nil {
			heap.Fix(n.line, int(n.index))
		}
	}
}

package engine

import (
	"cmp"
	"container/heap"
	"slices"
	"time"
)

// entry is a key that is waiting, running, or expected back after a refusal.
type entry[K comparable] struct {
	key      K
	priority int
	arrival  uint64
	since    time.Time // when it began to wait
	due      time.Time // when its rest is over
	on       *upstream // the upstream that stopped it, if one did
	past     *history

	line  *line[K] // where it waits, or nil
	index int32    // in line

	urgent bool
	ahead  bool // whether it keeps its place when its rest is over

	run *run // set while it runs, or while a caller waits for it to
}

// line is a heap of entries.
type line[K comparable] struct {
	on      *upstream // whose turn its keys need, besides their governor's
	resting bool      // whether it is ordered by due, and not by priority and arrival
	entries []*entry[K]
}

func (l *line[K]) head() *entry[K] {
	if len(l.entries) == 0 {
		return nil
	}
	return l.entries[0]
}

func (l *line[K]) add(n *entry[K]) { heap.Push(l, n) }

func (l *line[K]) remove(n *entry[K]) { heap.Remove(l, int(n.index)) }

func (n *entry[K]) before(m *entry[K]) bool {
	if n.priority != m.priority {
		return n.priority > m.priority
	}
	return n.arrival < m.arrival
}

// witness picks the key that is most likely to tell the truth about an upstream:
// one of the least refused. Bad keys tend to arrive together, so it can be asked
// for the last of those instead of the first.
func (l *line[K]) witness(last bool) *entry[K] {
	return slices.MinFunc(l.entries, func(a, b *entry[K]) int {
		arrival := cmp.Compare(a.arrival, b.arrival)
		if last {
			arrival = -arrival
		}
		return cmp.Or(cmp.Compare(a.refusals(), b.refusals()), cmp.Compare(b.priority, a.priority), arrival)
	})
}

func (n *entry[K]) refusals() int32 {
	if n.past == nil {
		return 0
	}
	return n.past.refusals
}

// The rest implements [heap.Interface].

func (l *line[K]) Len() int { return len(l.entries) }

func (l *line[K]) Less(i, j int) bool {
	a, b := l.entries[i], l.entries[j]
	if l.resting && !a.due.Equal(b.due) {
		return a.due.Before(b.due)
	}
	return a.before(b)
}

func (l *line[K]) Swap(i, j int) {
	l.entries[i], l.entries[j] = l.entries[j], l.entries[i]
	l.entries[i].index, l.entries[j].index = int32(i), int32(j)
}

func (l *line[K]) Push(x any) {
	n := x.(*entry[K])
	n.line, n.index = l, int32(len(l.entries))
	l.entries = append(l.entries, n)
}

func (l *line[K]) Pop() any {
	last := len(l.entries) - 1
	n := l.entries[last]
	l.entries[last], n.line = nil, nil
	l.entries = l.entries[:last]
	return n
}

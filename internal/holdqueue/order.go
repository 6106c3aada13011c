package holdqueue

import (
	"cmp"
	"iter"
	"slices"
)

const (
	// patience is the number of starts that may overtake the key that has waited longest.
	patience = 32
	// ageingShare says that from then on one start in so many goes to such a key.
	ageingShare = 4
	// fewKeys is the most that a short lane holds. A longer one is a backlog.
	fewKeys = 4
)

// Front returns the entry that is next among those that are not suspended, or nil.
func (q *Queue[K, L, D]) Front() *Entry[K, L, D] {
	if q.overtaken >= patience {
		return q.oldest()
	}
	return q.inOrder()
}

func (q *Queue[K, L, D]) inOrder() *Entry[K, L, D] {
	var best *lane[K, L, D]
	for _, l := range q.active {
		if n := l.byTurn.First(); best == nil || (byTurn[K, L, D]{}).Less(n, best) {
			best = n
		}
	}
	if best == nil {
		return nil
	}
	return best.entries.First()
}

func (q *Queue[K, L, D]) oldest() (oldest *Entry[K, L, D]) {
	for _, l := range q.active {
		if e := l.byAge.First().entries.First(); oldest == nil || e.arrival < oldest.arrival {
			oldest = e
		}
	}
	return oldest
}

// countStart keeps the account of ageing for an entry that is about to start.
func (q *Queue[K, L, D]) countStart(e *Entry[K, L, D]) {
	switch {
	case e != q.oldest():
		q.overtaken++
	case e != q.inOrder():
		q.overtaken = patience - (ageingShare - 1)
	case len(q.active) == len(q.lines): // or an older key may be in a line that is suspended
		q.overtaken = 0
	}
}

// rotate sends a lane to the back. Its turn is remembered if it is about to run empty, or a
// tenant with one key at a time would always be first.
func (q *Queue[K, L, D]) rotate(n *lane[K, L, D]) {
	const remembered = 256
	n.turn = q.tick()
	q.fileLane(n)
	backlog := n.entries.Len() > fewKeys
	if next := n.line.short.First(); backlog && next != nil {
		// A tenant with a few keys need not sit out a whole round of other tenants' backlogs.
		next.turn = 0
		q.fileLane(next)
	}
	if backlog || q.waiting == 1 || len(q.turns) >= remembered {
		q.turns = nil
	}
	if n.entries.Len() == 1 && q.waiting > 1 {
		if q.turns == nil {
			q.turns = map[string]uint64{}
		}
		q.turns[n.place.Tenant] = n.turn
	}
}

// Lane returns the entries in the lane of a Queued entry, in no order.
func (e *Entry[K, L, D]) Lane() iter.Seq[*Entry[K, L, D]] {
	return slices.Values(e.lane.entries.Items())
}

// Line returns the entries in the line of a Queued entry, but for suspended lanes.
func (e *Entry[K, L, D]) Line() iter.Seq[*Entry[K, L, D]] {
	return func(yield func(*Entry[K, L, D]) bool) {
		for _, n := range e.lane.line.byTurn.Items() {
			for _, other := range n.entries.Items() {
				if !yield(other) {
					return
				}
			}
		}
	}
}

// Arrival returns the entry's number in the order of arrival.
func (e *Entry[K, L, D]) Arrival() uint64 { return e.arrival }

// Regroup reorders a lane so that the keys that arrived just before a number go first, the nearest first.
func (q *Queue[K, L, D]) Regroup(p Place[L], around uint64) {
	l := q.lines[p.Line]
	if l == nil || l.lanes[p] == nil {
		return
	}
	n := l.lanes[p]
	entries := slices.Clone(n.entries.Items())
	numbers := make([]uint64, len(entries))
	for i, e := range entries {
		numbers[i] = e.arrival
	}
	slices.Sort(numbers)
	distance := func(e *Entry[K, L, D]) uint64 {
		if e.arrival > around {
			return e.arrival
		}
		return around - e.arrival
	}
	slices.SortFunc(entries, func(a, b *Entry[K, L, D]) int { return cmp.Compare(distance(a), distance(b)) })
	for i, e := range entries {
		e.arrival = numbers[i]
	}
	n.entries.Reorder()
}

type (
	byTurn[K, L comparable, D any]      struct{}
	byAge[K, L comparable, D any]       struct{}
	shortByTurn[K, L comparable, D any] struct{ byTurn[K, L, D] }
)

func (byTurn[K, L, D]) Position(n *lane[K, L, D]) *int32 { return &n.turnIndex }
func (byTurn[K, L, D]) Less(a, b *lane[K, L, D]) bool {
	if a.place.Priority != b.place.Priority {
		return a.place.Priority > b.place.Priority
	}
	if a.turn != b.turn {
		return a.turn < b.turn
	}
	return byAge[K, L, D]{}.Less(a, b)
}

func (shortByTurn[K, L, D]) Position(n *lane[K, L, D]) *int32 { return &n.shortIndex }

func (byAge[K, L, D]) Position(n *lane[K, L, D]) *int32 { return &n.ageIndex }
func (byAge[K, L, D]) Less(a, b *lane[K, L, D]) bool {
	return a.entries.First().arrival < b.entries.First().arrival
}

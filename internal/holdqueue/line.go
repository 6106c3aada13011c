package holdqueue

import (
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/heap"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

// line is the queued keys that need the same thing.
type line[K, L comparable, D any] struct {
	id    L
	lanes map[Place[L]]*lane[K, L, D]

	// A lane is in both of the first two heaps, or else in the third.
	byTurn    heap.Heap[*lane[K, L, D], byTurn[K, L, D]]
	byAge     heap.Heap[*lane[K, L, D], byAge[K, L, D]]
	suspended heap.Heap[*lane[K, L, D], byUntil[K, L, D]]
	// short is the lanes of the first heap that have few keys.
	short heap.Heap[*lane[K, L, D], shortByTurn[K, L, D]]

	until  time.Time // the end of its suspension, or zero
	alarm  time.Time // the end of the next suspension, its own or a lane's, or zero
	index  int32     // among the alarms
	active bool      // whether it is among the queue's active lines
}

// lane is the keys of one tenant and priority in a line, in order of arrival.
type lane[K, L comparable, D any] struct {
	place   Place[L]
	line    *line[K, L, D]
	entries heap.Heap[*Entry[K, L, D], byArrival[K, L, D]]
	turn    uint64    // when it last started a key, or zero if that was long ago
	until   time.Time // the end of its suspension, or zero

	turnIndex, ageIndex, untilIndex, shortIndex int32
}

func (q *Queue[K, L, D]) joinLane(e *Entry[K, L, D]) {
	if e.arrival == 0 {
		e.arrival = q.tick()
	}
	l := q.lines[e.place.Line]
	if l == nil {
		if q.lines == nil {
			q.lines = map[L]*line[K, L, D]{}
		}
		l = &line[K, L, D]{id: e.place.Line, lanes: map[Place[L]]*lane[K, L, D]{}}
		q.lines[l.id] = l
	}
	e.lane = l.lanes[e.place]
	if e.lane == nil {
		e.lane = &lane[K, L, D]{place: e.place, line: l, turn: q.turns[e.place.Tenant]}
		l.lanes[e.place] = e.lane
	}
	e.lane.entries.Set(e, true)
	q.fileLane(e.lane)
}

func (q *Queue[K, L, D]) leaveLane(e *Entry[K, L, D]) {
	e.lane.entries.Set(e, false)
	q.fileLane(e.lane)
	e.lane = nil
}

// fileLane puts a lane that has changed where it now belongs, and then its line.
func (q *Queue[K, L, D]) fileLane(n *lane[K, L, D]) {
	l, used := n.line, n.entries.Len() > 0
	l.byAge.Set(n, used && n.until.IsZero())
	l.byTurn.Set(n, used && n.until.IsZero())
	l.short.Set(n, used && n.until.IsZero() && n.entries.Len() <= fewKeys)
	l.suspended.Set(n, used && !n.until.IsZero())
	if !used {
		delete(l.lanes, n.place)
	}
	q.fileLine(l)
}

func (q *Queue[K, L, D]) fileLine(l *line[K, L, D]) {
	if len(l.lanes) == 0 {
		l.until = time.Time{}
		delete(q.lines, l.id)
	}
	l.alarm = l.until
	if n := l.suspended.First(); n != nil {
		l.alarm = times.Sooner(l.alarm, n.until)
	}
	q.alarms.Set(l, !l.alarm.IsZero())

	active := l.until.IsZero() && l.byTurn.Len() > 0
	if active && !l.active {
		q.active = append(q.active, l)
	} else if !active && l.active {
		i := slices.Index(q.active, l)
		q.active = slices.Delete(q.active, i, i+1)
	}
	l.active = active
}

// SuspendLine keeps the line of a Queued entry from the front until the given time.
func (q *Queue[K, L, D]) SuspendLine(e *Entry[K, L, D], until time.Time) {
	e.lane.line.until = until
	q.fileLine(e.lane.line)
}

// SuspendLane does the same for the entry's lane alone.
func (q *Queue[K, L, D]) SuspendLane(e *Entry[K, L, D], until time.Time) {
	e.lane.until = until
	q.fileLane(e.lane)
}

// Suspended reports whether a Queued entry's lane or line is suspended.
func (e *Entry[K, L, D]) Suspended() bool {
	return !e.lane.until.IsZero() || !e.lane.line.until.IsZero()
}

// Hasten ends the suspensions over a Queued entry by the given time at the latest.
func (q *Queue[K, L, D]) Hasten(e *Entry[K, L, D], at time.Time) {
	if e.lane.until.After(at) {
		q.SuspendLane(e, at)
	}
	if e.lane.line.until.After(at) {
		q.SuspendLine(e, at)
	}
}

// Resume ends the suspensions of a line and its lanes.
func (q *Queue[K, L, D]) Resume(id L) {
	if l := q.lines[id]; l != nil {
		l.until = time.Time{}
		for n := l.suspended.First(); n != nil; n = l.suspended.First() {
			n.until = time.Time{}
			q.fileLane(n)
		}
		q.fileLine(l)
	}
}

// resume ends those of a line's suspensions that are over.
func (q *Queue[K, L, D]) resume(l *line[K, L, D], now time.Time) {
	if !l.until.After(now) {
		l.until = time.Time{}
	}
	for n := l.suspended.First(); n != nil && !n.until.After(now); n = l.suspended.First() {
		n.until = time.Time{}
		q.fileLane(n)
	}
	q.fileLine(l)
}

type (
	byAlarm[K, L comparable, D any]   struct{}
	byUntil[K, L comparable, D any]   struct{}
	byArrival[K, L comparable, D any] struct{}
)

func (byAlarm[K, L, D]) Position(l *line[K, L, D]) *int32 { return &l.index }
func (byAlarm[K, L, D]) Less(a, b *line[K, L, D]) bool    { return a.alarm.Before(b.alarm) }

func (byUntil[K, L, D]) Position(n *lane[K, L, D]) *int32 { return &n.untilIndex }
func (byUntil[K, L, D]) Less(a, b *lane[K, L, D]) bool    { return a.until.Before(b.until) }

func (byArrival[K, L, D]) Position(e *Entry[K, L, D]) *int32 { return &e.index }
func (byArrival[K, L, D]) Less(a, b *Entry[K, L, D]) bool    { return a.arrival < b.arrival }

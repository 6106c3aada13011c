// Package holdqueue decides which waiting key is next. It knows nothing of why keys
// wait: its owner looks at the front, and either starts that key or suspends the
// keys that are like it.
//
// A queued key is in a line, which holds the keys that need the same thing, and
// within that in the lane of its tenant and priority. The order is priority first,
// then tenants in rotation, then arrival. A tenant with only a few keys waits for one
// start of the backlogs, and not for a whole round of them. So that a low priority does
// not starve, a share of the starts goes to the key that has waited longest.
//
// The invariants:
//
//   - A key has one entry, and an entry has one [State], which only move changes.
//   - A Queued entry is in exactly one lane, a Delayed one is in the heap of delays,
//     and any other is in neither.
//   - No lane and no line is empty.
//   - Suspended lines and lanes cost nothing until their time comes.
//
// A Queue reads no clock, and is not safe for concurrent use.
package holdqueue

import (
	"iter"
	"maps"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/heap"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

// State is where a key is.
type State uint8

// The states of a key.
const (
	Released State = iota // outside, with its place kept for its return
	Queued                // in a lane
	Delayed               // waiting for a time of its own, and then Queued
	Running
)

// Place says where a key waits.
type Place[L comparable] struct {
	Line     L
	Tenant   string
	Priority int
}

// Entry is a key of type K in a line of type L, with its owner's data.
type Entry[K, L comparable, D any] struct {
	Key  K
	Data D

	place   Place[L]
	arrival uint64        // its number in the order of arrival, or zero to go to the back
	due     time.Duration // when a delay ends, from the epoch, which takes a third of the space
	lane    *lane[K, L, D]
	index   int32 // in its lane, or among the delays
	state   State
}

// State returns where the key is.
func (e *Entry[K, L, D]) State() State { return e.state }

// Place returns where the key waits, or last did.
func (e *Entry[K, L, D]) Place() Place[L] { return e.place }

// Queue holds keys. The zero value is empty.
type Queue[K, L comparable, D any] struct {
	entries map[K]*Entry[K, L, D]
	epoch   time.Time // when the first key was added
	most    int       // the largest len(entries) since the map was made

	lines   map[L]*line[K, L, D]
	active  []*line[K, L, D] // the lines that have a key to offer
	alarms  heap.Heap[*line[K, L, D], byAlarm[K, L, D]]
	delayed heap.Heap[*Entry[K, L, D], byDue[K, L, D]]
	waiting int // keys that are Queued or Delayed

	turns     map[string]uint64 // of tenants whose lanes have lately run empty
	clock     uint64            // numbers arrivals and starts
	overtaken int               // starts since the key that had waited longest last got one
}

// Get returns the entry of a key, or nil.
func (q *Queue[K, L, D]) Get(key K) *Entry[K, L, D] { return q.entries[key] }

// Due returns the end of an entry's latest delay, or else when it was added.
func (q *Queue[K, L, D]) Due(e *Entry[K, L, D]) time.Time { return q.epoch.Add(e.due) }

// Add returns a new, Released entry. If the key has one already, Get and All go on
// returning that.
func (q *Queue[K, L, D]) Add(key K, p Place[L], now time.Time) *Entry[K, L, D] {
	if q.entries == nil {
		q.entries = map[K]*Entry[K, L, D]{}
		q.epoch = now
	}
	e := &Entry[K, L, D]{Key: key, place: p, due: now.Sub(q.epoch)}
	if q.entries[key] == nil {
		q.entries[key] = e
		q.most = max(q.most, len(q.entries))
	}
	return e
}

// Remove forgets an entry.
func (q *Queue[K, L, D]) Remove(e *Entry[K, L, D]) {
	q.move(e, Released)
	if q.entries[e.Key] == e {
		delete(q.entries, e.Key)
	}
	// A map keeps the space of a backlog that has gone.
	const worthShrinking = 1024
	if q.most > worthShrinking && len(q.entries) < q.most/8 {
		q.entries = maps.Collect(maps.All(q.entries))
		q.most = len(q.entries)
	}
}

// All returns every entry, in no order. The queue may be changed meanwhile.
func (q *Queue[K, L, D]) All() iter.Seq[*Entry[K, L, D]] { return maps.Values(q.entries) }

// Len returns the number of entries.
func (q *Queue[K, L, D]) Len() int { return len(q.entries) }

// Waiting returns the number of entries that are Queued or Delayed.
func (q *Queue[K, L, D]) Waiting() int { return q.waiting }

// Enqueue makes an entry wait in a place, from due on. One that has waited before
// keeps its number in the order of arrival.
func (q *Queue[K, L, D]) Enqueue(e *Entry[K, L, D], p Place[L], now, due time.Time) {
	q.Release(e, p, due)
	if due.After(now) {
		q.move(e, Delayed)
	} else {
		q.move(e, Queued)
	}
}

// Release takes an entry out, and notes where and when it is expected back.
func (q *Queue[K, L, D]) Release(e *Entry[K, L, D], p Place[L], due time.Time) {
	q.move(e, Released)
	e.place = p
	e.due = due.Sub(q.epoch)
}

// SendBack makes an entry that is not Queued lose its number in the order of arrival.
func (q *Queue[K, L, D]) SendBack(e *Entry[K, L, D]) { e.arrival = 0 }

// Start makes an entry Running, and sends its tenant to the back of the rotation.
func (q *Queue[K, L, D]) Start(e *Entry[K, L, D]) {
	if e.state == Queued {
		q.countStart(e)
		q.rotate(e.lane)
	}
	q.move(e, Running)
}

// move is the only change of state.
func (q *Queue[K, L, D]) move(e *Entry[K, L, D], to State) {
	switch e.state {
	case Queued:
		q.leaveLane(e)
		q.waiting--
	case Delayed:
		q.delayed.Set(e, false)
		q.waiting--
	}
	e.state = to
	switch to {
	case Queued:
		q.joinLane(e)
		q.waiting++
	case Delayed:
		q.delayed.Set(e, true)
		q.waiting++
	}
}

func (q *Queue[K, L, D]) tick() uint64 {
	q.clock++
	return q.clock
}

// Wake ends the delays and suspensions that are over.
func (q *Queue[K, L, D]) Wake(now time.Time) {
	for e := q.delayed.First(); e != nil && !q.Due(e).After(now); e = q.delayed.First() {
		q.move(e, Queued)
	}
	for l := q.alarms.First(); l != nil && !l.alarm.After(now); l = q.alarms.First() {
		q.resume(l, now)
	}
}

// NextWake returns when Wake will next have something to do, or zero for never.
func (q *Queue[K, L, D]) NextWake() (at time.Time) {
	if e := q.delayed.First(); e != nil {
		at = q.Due(e)
	}
	if l := q.alarms.First(); l != nil {
		at = times.Sooner(at, l.alarm)
	}
	return at
}

type byDue[K, L comparable, D any] struct{}

func (byDue[K, L, D]) Position(e *Entry[K, L, D]) *int32 { return &e.index }
func (byDue[K, L, D]) Less(a, b *Entry[K, L, D]) bool    { return a.due < b.due }

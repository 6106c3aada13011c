package upstream

import (
	"slices"
	"time"
)

// lines holds the parked keys. Controllers take turns, and so do the tenants of each.
type lines struct {
	lanes         []*Lane // those with parked keys, in rotation
	parked, fresh int
	shuffles      int    // times that the fresh keys were put in random order, because bad keys arrive together
	clock         uint64 // numbers arrivals and turns
	// Polling counts the fresh keys that wait in no line, because their controller has no wrapped queue.
	Polling int
}

// A Lane is one controller's parked keys. It releases one at a time, so that turns do not pile up
// behind busy workers, and so that those workers hold up no other controller.
type Lane struct {
	// Busy is set by the controller when a key is released, until that key starts.
	Busy bool
	// Calls marks a lane of calls in work that has started, for which the ceilings come later.
	Calls bool

	lines          map[lineID]*line
	fresh, refused sorted[*line]
	newest         *Key // the fresh key that came last, while it is parked
}

// Empty reports whether the lane has no key, parked or released.
func (l *Lane) Empty() bool { return !l.Busy && len(l.lines) == 0 }

type lineID struct {
	Tenant
	fresh bool
}

// A line is one tenant's fresh keys in a lane, or its refused ones.
type line struct {
	lineID
	lane  *Lane
	keys  sorted[*Key]
	due   time.Time // when it had its last turn, or when to look at it again if its tenant has to wait
	turn  uint64
	index int
}

func (l *line) position() *int { return &l.index }

func (l *line) before(other *line) bool {
	return l.due.Before(other.due) || l.due.Equal(other.due) && l.turn < other.turn
}

// set returns the lines with which this one takes turns.
func (l *line) set() *sorted[*line] {
	if l.fresh {
		return &l.lane.fresh
	}
	return &l.lane.refused
}

// A Key is a place in a line.
type Key struct {
	// Release is called when the key has been given a turn.
	Release func(now time.Time)

	priority int
	since    time.Time
	arrival  uint64
	line     *line // nil unless it is parked
	index    int
}

func (k *Key) position() *int { return &k.index }

func (k *Key) before(other *Key) bool {
	return k.priority > other.priority || k.priority == other.priority && k.arrival < other.arrival
}

// Parked reports whether the key is in a line.
func (k *Key) Parked() bool { return k.line != nil }

// Park puts a key in line. One that has been parked before keeps its place among its equals.
func (u *Upstream) Park(now time.Time, lane *Lane, k *Key, tenant Tenant, fresh bool, priority int) {
	if len(lane.lines) == 0 {
		lane.lines, lane.fresh.shuffles = map[lineID]*line{}, u.shuffles
		u.lanes = append(u.lanes, lane)
	}
	if u.clock++; k.arrival == 0 {
		k.arrival, k.since = u.clock, now
	}
	t, id := u.tenant(tenant), lineID{tenant, fresh}
	l := lane.lines[id]
	if l == nil {
		l = &line{lineID: id, lane: lane, due: k.since, turn: k.arrival}
		l.keys.shuffles = u.shuffles + t.shuffles
		lane.lines[id] = l
		l.set().add(l)
	}
	k.line, k.priority = l, priority
	l.keys.add(k)
	u.count(l, 1)
	if fresh {
		lane.newest = k
	}
}

// Unpark takes a key out of its line.
func (u *Upstream) Unpark(k *Key) {
	l, lane := k.line, k.line.lane
	k.line = nil
	l.keys.remove(k)
	u.count(l, -1)
	if lane.newest == k {
		lane.newest = nil
	}
	if l.keys.Len() == 0 {
		l.set().remove(l)
		delete(lane.lines, l.lineID)
	}
	if len(lane.lines) == 0 {
		u.lanes = slices.DeleteFunc(u.lanes, func(other *Lane) bool { return other == lane })
	}
}

func (u *Upstream) count(l *line, change int) {
	t := u.tenants[l.Tenant]
	u.parked += change
	t.parked += change
	if l.fresh {
		u.fresh += change
		t.fresh += change
	}
	if t.parked == 0 && t.scope == nil {
		delete(u.tenants, l.Tenant)
	}
}

// Parked returns the number of parked keys.
func (u *Upstream) Parked() int { return u.parked }

// wake makes a tenant's lines be looked at now, because its wait may have become shorter.
func (u *Upstream) wake(now time.Time, id Tenant) {
	if t := u.tenants[id]; t == nil || t.parked == 0 {
		return
	}
	for _, lane := range u.lanes {
		for _, fresh := range []bool{true, false} {
			if l := lane.lines[lineID{id, fresh}]; l != nil && l.due.After(now) {
				l.due = now
				l.set().fix(l)
			}
		}
	}
}

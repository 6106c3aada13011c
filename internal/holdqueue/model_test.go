package holdqueue

import (
	"cmp"
	"flag"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

type (
	queue = Queue[int, int, struct{}]
	entry = Entry[int, int, struct{}]
	place = Place[int]
)

// modelKey is all that the model knows of a key.
type modelKey struct {
	key     int
	state   State
	place   place
	due     time.Time
	arrival int
}

// model is a Queue with no heaps, which looks at every key to answer any question.
type model struct {
	now   time.Time
	keys  map[int]*modelKey
	clock int

	lineUntil   map[int]time.Time
	laneUntil   map[place]time.Time
	laneTurns   map[place]int // has every lane that is not empty
	tenantTurns map[string]int
	overtaken   int
}

// where returns the keys that match, in order of arrival.
func (m *model) where(match func(*modelKey) bool) []*modelKey {
	all := slices.DeleteFunc(slices.Collect(maps.Values(m.keys)), func(k *modelKey) bool { return !match(k) })
	slices.SortFunc(all, func(a, b *modelKey) int { return cmp.Or(a.arrival-b.arrival, a.key-b.key) })
	return all
}

func queued(k *modelKey) bool  { return k.state == Queued }
func delayed(k *modelKey) bool { return k.state == Delayed }
func waiting(k *modelKey) bool { return queued(k) || delayed(k) }

func (m *model) lane(p place) []*modelKey {
	return m.where(func(k *modelKey) bool { return queued(k) && k.place == p })
}

func (m *model) line(id int) []*modelKey {
	return m.where(func(k *modelKey) bool { return queued(k) && k.place.Line == id })
}

func (m *model) suspended(k *modelKey) bool {
	return !m.laneUntil[k.place].IsZero() || !m.lineUntil[k.place.Line].IsZero()
}

func (m *model) order(a, b *modelKey) int {
	return cmp.Or(b.place.Priority-a.place.Priority, m.laneTurns[a.place]-m.laneTurns[b.place], a.arrival-b.arrival)
}

// fronts returns the key that is first in order, the one that has waited longest, and which of
// the two is next.
func (m *model) fronts() (inOrder, oldest, next *modelKey) {
	free := m.where(func(k *modelKey) bool { return queued(k) && !m.suspended(k) })
	if len(free) == 0 {
		return nil, nil, nil
	}
	inOrder = slices.MinFunc(free, m.order)
	if m.overtaken >= patience {
		return inOrder, free[0], free[0]
	}
	return inOrder, free[0], inOrder
}

// move changes a key's state. A lane or a line that runs empty loses its suspension.
func (m *model) move(k *modelKey, to State) {
	k.state = to
	if to == Queued && k.arrival == 0 {
		m.clock++
		k.arrival = m.clock
	}
	if _, exists := m.laneTurns[k.place]; to == Queued && !exists {
		m.laneTurns[k.place] = m.tenantTurns[k.place.Tenant]
	}
	if len(m.lane(k.place)) == 0 {
		delete(m.laneTurns, k.place)
		delete(m.laneUntil, k.place)
	}
	if len(m.line(k.place.Line)) == 0 {
		delete(m.lineUntil, k.place.Line)
	}
}

func (m *model) start(k *modelKey) {
	inOrder, oldest, _ := m.fronts()
	wholeLineWaits := func(k *modelKey) bool {
		return queued(k) && !slices.ContainsFunc(m.line(k.place.Line), func(o *modelKey) bool { return !m.suspended(o) })
	}
	switch {
	case k != oldest:
		m.overtaken++
	case k != inOrder:
		m.overtaken = patience - ageingShare + 1
	case len(m.where(wholeLineWaits)) == 0:
		m.overtaken = 0
	}
	m.clock++
	m.laneTurns[k.place] = m.clock
	backlog := len(m.lane(k.place)) > fewKeys
	short := slices.DeleteFunc(m.line(k.place.Line), func(o *modelKey) bool {
		return len(m.lane(o.place)) > fewKeys || !m.laneUntil[o.place].IsZero()
	})
	if backlog && len(short) > 0 {
		m.laneTurns[slices.MinFunc(short, m.order).place] = 0
	}
	if backlog || len(m.where(waiting)) == 1 {
		clear(m.tenantTurns)
	} else if len(m.lane(k.place)) == 1 {
		m.tenantTurns[k.place.Tenant] = m.clock
	}
	m.move(k, Running)
}

func (m *model) wake() {
	over := m.where(func(k *modelKey) bool { return delayed(k) && !k.due.After(m.now) })
	slices.SortFunc(over, func(a, b *modelKey) int { return a.due.Compare(b.due) })
	for _, k := range over {
		m.move(k, Queued)
	}
	maps.DeleteFunc(m.lineUntil, func(_ int, until time.Time) bool { return !until.After(m.now) })
	maps.DeleteFunc(m.laneUntil, func(_ place, until time.Time) bool { return !until.After(m.now) })
}

func (m *model) nextWake() (at time.Time) {
	for _, k := range m.where(delayed) {
		at = times.Sooner(at, k.due)
	}
	for _, k := range m.where(queued) {
		at = times.Sooner(at, times.Sooner(m.laneUntil[k.place], m.lineUntil[k.place.Line]))
	}
	return at
}

// regroup reverses the keys of a lane that arrived before k.
func (m *model) regroup(k *modelKey) {
	before := slices.DeleteFunc(m.lane(k.place), func(o *modelKey) bool { return o.arrival > k.arrival })
	for i, j := 0, len(before)-1; i < j; i, j = i+1, j-1 {
		before[i].arrival, before[j].arrival = before[j].arrival, before[i].arrival
	}
}

func (m *model) compare(t *rapid.T, q *queue) {
	if q.Len() != len(m.keys) || q.Waiting() != len(m.where(waiting)) || !q.NextWake().Equal(m.nextWake()) {
		t.Fatalf("%d keys, %d waiting, next wake %v; want %d, %d, %v",
			q.Len(), q.Waiting(), q.NextWake(), len(m.keys), len(m.where(waiting)), m.nextWake())
	}
	for _, k := range m.keys {
		e := q.Get(k.key)
		if e.State() != k.state || e.Place() != k.place || !q.Due(e).Equal(k.due) {
			t.Fatalf("got %+v, want %+v", e, k)
		}
		if !queued(k) {
			continue
		}
		line := slices.DeleteFunc(m.line(k.place.Line), func(o *modelKey) bool { return !m.laneUntil[o.place].IsZero() })
		if e.Suspended() != m.suspended(k) || !same(slices.Collect(e.Lane()), m.lane(k.place)) || !same(slices.Collect(e.Line()), line) {
			t.Fatalf("key %d has the wrong suspension, lane or line", k.key)
		}
	}
	_, _, want := m.fronts()
	if got := q.Front(); (got == nil) != (want == nil) || got != nil && got.Key != want.key {
		t.Fatalf("the front is %+v, want %+v", got, want)
	}
}

// same reports whether entries are the given keys, in the same order of arrival.
func same(entries []*entry, keys []*modelKey) bool {
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(a.Arrival(), b.Arrival()) })
	return slices.EqualFunc(entries, keys, func(e *entry, k *modelKey) bool { return e.Key == k.key })
}

func TestAQueueAgreesWithItsModel(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		if err := flag.Set("rapid.seed", "375"); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		q := &queue{}
		m := &model{
			now: time.Unix(0, 0), keys: map[int]*modelKey{}, lineUntil: map[int]time.Time{},
			laneUntil: map[place]time.Time{}, laneTurns: map[place]int{}, tenantTurns: map[string]int{},
		}
		// A short run would otherwise never get as far as ageing.
		m.overtaken = rapid.SampledFrom([]int{0, patience - 1, patience}).Draw(t, "overtaken")
		q.overtaken = m.overtaken

		pick := func(t *rapid.T, match func(*modelKey) bool) (*modelKey, *entry) {
			keys := m.where(match)
			if len(keys) == 0 {
				t.Skip("no such key")
			}
			k := keys[rapid.IntRange(0, len(keys)-1).Draw(t, "which")]
			return k, q.Get(k.key)
		}
		anyKey := func(*modelKey) bool { return true }
		later := func(t *rapid.T) time.Time {
			return m.now.Add(time.Duration(rapid.IntRange(1, 9).Draw(t, "seconds")) * time.Second)
		}
		enqueue := func(t *rapid.T, key int, delay bool) {
			p := place{
				Line:     rapid.IntRange(0, 1).Draw(t, "line"),
				Tenant:   rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "tenant"),
				Priority: rapid.IntRange(0, 1).Draw(t, "priority"),
			}
			if m.keys[key] == nil {
				m.keys[key] = &modelKey{key: key}
				q.Add(key, p, m.now)
			}
			k, to := m.keys[key], Queued
			m.move(k, Released)
			k.place = p
			k.due = m.now
			if delay {
				k.due = later(t).Add(time.Duration(key)) // so that no two delays end together
				to = Delayed
			}
			m.move(k, to)
			q.Enqueue(q.Get(key), p, m.now, k.due)
		}
		keys := rapid.IntRange(0, 15)
		t.Repeat(map[string]func(*rapid.T){
			"": func(t *rapid.T) { m.compare(t, q) },
			"enqueue": func(t *rapid.T) {
				for _, key := range rapid.SliceOfN(keys, 1, 12).Draw(t, "keys") {
					enqueue(t, key, false)
				}
			},
			"delay": func(t *rapid.T) { enqueue(t, keys.Draw(t, "key"), true) },
			"start from the front": func(t *rapid.T) {
				for n := rapid.IntRange(1, 6).Draw(t, "starts"); n > 0 && q.Front() != nil; n-- {
					_, _, k := m.fronts()
					m.start(k)
					q.Start(q.Front())
					m.compare(t, q)
				}
			},
			"start a witness": func(t *rapid.T) {
				k, e := pick(t, queued)
				m.start(k)
				q.Start(e)
			},
			"send back": func(t *rapid.T) {
				k, e := pick(t, anyKey)
				m.move(k, Released)
				k.arrival = 0
				q.Release(e, k.place, k.due)
				q.SendBack(e)
			},
			"remove": func(t *rapid.T) {
				k, e := pick(t, anyKey)
				m.move(k, Released)
				delete(m.keys, k.key)
				q.Remove(e)
			},
			"suspend a line": func(t *rapid.T) {
				k, e := pick(t, queued)
				m.lineUntil[k.place.Line] = later(t)
				q.SuspendLine(e, m.lineUntil[k.place.Line])
			},
			"suspend a lane": func(t *rapid.T) {
				k, e := pick(t, queued)
				m.laneUntil[k.place] = later(t)
				q.SuspendLane(e, m.laneUntil[k.place])
			},
			"hasten": func(t *rapid.T) {
				k, e := pick(t, queued)
				at := later(t)
				if m.laneUntil[k.place].After(at) {
					m.laneUntil[k.place] = at
				}
				if m.lineUntil[k.place.Line].After(at) {
					m.lineUntil[k.place.Line] = at
				}
				q.Hasten(e, at)
			},
			"resume": func(t *rapid.T) {
				line := rapid.IntRange(0, 1).Draw(t, "line")
				delete(m.lineUntil, line)
				maps.DeleteFunc(m.laneUntil, func(p place, _ time.Time) bool { return p.Line == line })
				q.Resume(line)
			},
			"wake": func(t *rapid.T) {
				m.now = later(t)
				m.wake()
				q.Wake(m.now)
			},
			"regroup": func(t *rapid.T) {
				k, e := pick(t, func(k *modelKey) bool { return k.state == Running })
				m.regroup(k)
				q.Regroup(e.Place(), e.Arrival())
			},
		})
	})
}

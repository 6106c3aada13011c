package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// A flow is the keys of one controller that wait in one lane, and so all have their turn at the same time.
// It is in a line for as long as it has a key. It is either awake, and then in the rotation and among the newest,
// or asleep until its tenant's own wait ends.
type flow struct {
	id     flowID
	oldest ranked[*place]          // all of its keys
	newest [classes]ranked[*place] // those that are new, by class
	round  uint64                  // its rank in the rotation
	until  time.Time               // while it is asleep

	inRotation, inAsleep int
	inNewest             [classes]int
}

type flowID struct {
	controller *controller
	lane       upstream.Lane
}

// A class says which keys at the newest end go first, when the upstream has a preference.
type class uint8

const (
	urgentKeys    class = iota
	unrefusedKeys       // since their latest event
	refusedKeys         // once or twice
	classes
	oldKeys = classes // those that were refused more often, or came back by their own requeue, have only the oldest end
)

// A place is the entry of one key in a line. A key that comes back to the same line keeps it.
type place struct {
	attempt *Attempt
	line    *line
	flow    *flow // nil unless it is in the line now
	class   class
	number  uint64 // in the order of joining the line

	woken      bool   // whether the line has given it the next turn
	fromOldest bool   // and from which end
	round      uint64 // of its flow at that time
	moved      bool   // whether it has come from the line of another upstream

	inOldest, inNewest int
}

// newer reports whether a key goes before another at the newest end.
func (p *place) newer(other *place) bool {
	a, b := p.attempt, other.attempt
	switch {
	case p.class == urgentKeys:
		return p.number < other.number
	case a.priority != b.priority:
		return a.priority > b.priority
	case a.c != b.c:
		return a.arrived.After(b.arrived)
	}
	return a.event > b.event
}

var (
	byAge   = ranking[*place]{func(a, b *place) bool { return a.number < b.number }, func(p *place) *int { return &p.inOldest }}
	byEvent = ranking[*place]{(*place).newer, func(p *place) *int { return &p.inNewest }}

	byRound    = ranking[*flow]{func(a, b *flow) bool { return a.round < b.round }, func(f *flow) *int { return &f.inRotation }}
	byWakeTime = ranking[*flow]{func(a, b *flow) bool { return a.until.Before(b.until) }, func(f *flow) *int { return &f.inAsleep }}
)

func byNewestOf(c class) *ranking[*flow] {
	return &ranking[*flow]{
		func(a, b *flow) bool { return a.newest[c].first().newer(b.newest[c].first()) },
		func(f *flow) *int { return &f.inNewest[c] },
	}
}

func newFlow(id flowID, round uint64) *flow {
	f := &flow{id: id, round: round}
	f.oldest.ranking = &byAge
	for c := range classes {
		f.newest[c].ranking = &byEvent
	}
	return f
}

// set adds or removes a key.
func (f *flow) set(p *place, present bool) {
	f.oldest.set(p, present)
	if p.class != oldKeys {
		f.newest[p.class].set(p, present)
	}
}

func (f *flow) asleep() bool { return f.inAsleep > 0 }

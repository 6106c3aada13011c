package engine

import (
	"math/rand/v2"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// A place is the entry of one key or call in a line.
type place struct {
	wake func() // when its turn has come
	flow
	id       upstream.Tenant // its tenant and kind of request
	refusals int             // a fresh key has had none
	priority int
	isKey    bool // or else it is a call that waits in place
	probe    bool // whether it starts although a quota is spent

	line          *line // that it is parked in, or was last
	parked, woken bool
	moved         bool // whether it has come from the line of another upstream
	position
	index int
}

// A position gives the order in a line.
type position struct{ round, arrival uint64 }

// A flow is the keys of one tenant in one controller. A line serves its flows round-robin.
type flow struct {
	controller *controller
	tenant     string
}

func (p *place) before(other *place) bool {
	if p.priority != other.priority {
		return p.priority > other.priority
	}
	return p.round < other.round || p.round == other.round && p.arrival < other.arrival
}

// places implements heap.Interface.
type places []*place

// draw picks a few at random, and returns the one that has been refused least.
func (h places) draw(random *rand.Rand) (best *place) {
	for range 16 {
		if p := h[random.IntN(len(h))]; best == nil || p.refusals < best.refusals {
			best = p
		}
	}
	return best
}

func (h places) Len() int           { return len(h) }
func (h places) Less(i, j int) bool { return h[i].before(h[j]) }

func (h places) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *places) Push(p any) {
	p.(*place).index = len(*h)
	*h = append(*h, p.(*place))
}

func (h *places) Pop() any {
	last := len(*h) - 1
	(*h)[last], *h = nil, (*h)[:last]
	return nil
}

package bench

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	usualHost    = "registry.test"
	refusingHost = "refusing.test"
)

// object is one key of a run. It has one event.
type object struct {
	index    int // its place among the scenario's objects, with the late ones last
	tenant   int
	key      reconcile.Request
	host     string
	requests int           // in one reconcile
	event    time.Duration // since the run began
	late     bool          // whether it is one of the scenario's late objects
	doomed   bool          // whether it is poisoned, or uses the host that always refuses
	timed    bool

	// Each object draws its own delays and its own luck with shedding, so that
	// on one seed every contender meets the same ones.
	delays, luck *rand.Rand

	// The world's lock guards the rest.
	good                bool          // whether a reconcile has succeeded
	excused             time.Duration // the part of its wait that does not count
	excusedFrom, resume time.Duration // the Retry-After that is being excused now
}

// batch is a number of objects, and when their events come.
type batch struct {
	objects   int
	from      time.Duration
	gap       time.Duration // between two events, or zero for all at once
	irregular bool          // whether the gaps are exponential, with gap as their mean
	newTenant bool          // whether they have a tenant to themselves, and not the scenario's
}

// The independent streams of random numbers that one seed gives.
const (
	limitDrawStream = iota + 1
	orderStream
	mixDrawStream
	firstObjectStream
)

// populate returns the scenario's objects in the order of their events.
func (s scenario) populate(seed uint64) []*object {
	order := rand.New(rand.NewPCG(seed, orderStream))
	tenants := max(s.tenants, 1)
	first := batch{objects: s.objects + s.poisoned, gap: s.gap, irregular: true}
	var all []*object
	for _, b := range []batch{first, s.late} {
		event := b.from
		for i := range b.objects {
			o := &object{index: len(all), host: usualHost, requests: s.requests, event: event, late: len(all) >= first.objects}
			switch {
			case b.newTenant:
				o.tenant = tenants
			case b.gap > 0:
				o.tenant = order.IntN(tenants)
			default: // a list arrives tenant by tenant
				o.tenant = i * tenants / b.objects
			}
			s.complete(o, seed)
			all = append(all, o)
			if b.irregular {
				event += time.Duration(order.ExpFloat64() * float64(b.gap))
			} else {
				event += b.gap
			}
		}
	}
	if s.scatter {
		order.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	}
	slices.SortStableFunc(all, func(a, b *object) int { return cmp.Compare(a.event, b.event) })
	return all
}

// complete fills in what follows from an object's index, tenant and event.
func (s scenario) complete(o *object, seed uint64) {
	o.key.Namespace = fmt.Sprintf("tenant-%d", o.tenant)
	o.key.Name = fmt.Sprintf("cluster-%d", o.index)
	if s.twoHosts && o.index%2 == 1 {
		o.host = refusingHost
	}
	if s.size != nil {
		o.requests = s.size(o.index)
	}
	o.doomed = o.index < s.poisoned || o.host == refusingHost
	o.timed = s.times(o)
	stream := firstObjectStream + 2*uint64(o.index)
	o.delays = rand.New(rand.NewPCG(seed, stream))
	o.luck = rand.New(rand.NewPCG(seed, stream+1))
}

// times reports whether the object is one that the upstream would serve. That
// depends on nothing that a contender does, so all are timed on the same keys.
//
// A key with trouble of its own, or of its tenant's, is left out: its long wait
// would hide those of the healthy keys. Trouble that hits every key leaves them
// all timed, since doing without the library has to sit through it too.
func (s scenario) times(o *object) bool {
	if o.doomed || s.timed != nil && !s.timed(o) {
		return false
	}
	return !slices.ContainsFunc(s.troubles, func(t trouble) bool {
		return t.only != nil && t.only(o) && o.event < t.forgotten()
	})
}

// waited is how long the object has waited by now, less what is excused.
func (o *object) waited(now time.Duration) time.Duration {
	return now - o.event - o.excused - (min(now, o.resume) - o.excusedFrom)
}

// excuse leaves the time from now until resume out of the object's wait, and
// ends any earlier excuse.
func (o *object) excuse(now, resume time.Duration) {
	o.excused += min(now, o.resume) - o.excusedFrom
	o.excusedFrom, o.resume = now, resume
}

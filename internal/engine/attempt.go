package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// An Attempt is one run of a key, from when a worker first takes the key. A key that has to run again
// gets a new one, which begins by waiting.
//
//	state     where the key is                                   what ends the state
//	starting  with a worker, which may wait for the pause,       it starts: running
//	          the global rate or a slot                          something else holds it: waiting
//	waiting   with the gate, in a line or on a timer             its time comes: queued
//	                                                             an event gives it to a worker: starting
//	queued    in the workqueue, where the gate has put it        a worker takes it: starting
//	running   in the reconciler                                  Done, or Reconcile returns: ended
//	ended     gone, though its context may live on
//
// A shutdown ends an attempt that is not running. A gate with no queue skips queued, since its
// controller brings the key back by itself.
type Attempt struct {
	c *controller
	links
	state   state
	trigger trigger
	outcome outcome
	rerun   rerun

	urgent    bool // whether WithUrgent said so when a worker last took the key
	afterLull bool // whether its event was its controller's first for some seconds
	observing bool // whether Options.Observe was set when it started
	delayed   bool // whether one of its calls has waited, or would have

	tenant   string
	named    string // the upstream that WithUpstreamOf gave
	priority int
	arrived  time.Time // the time of its latest event, or zero if its own requeue brought it back
	event    uint64    // the number of that event in its controller
	started  time.Time
	memory   // of the key's earlier attempts

	wait         *wait // nil unless it has had to wait
	visits       []visit
	waitingCalls int   // that wait in place now
	waitsFor     *host // that the latest of them waits for
}

type state uint8

const (
	starting state = iota
	waiting
	queued
	running
	ended
)

// A trigger is what has asked for an attempt.
type trigger uint8

const (
	byDefault  trigger = iota // the key's first event, a retry, or a requeue of its own
	byChange                  // an event for a key that has run or was waiting. The object may have been deleted or mended.
	bySchedule                // its own RequeueAfter, which came due while it waited to run again
)

// An outcome is what the reconciler has reported.
type outcome uint8

const (
	unreported outcome = iota
	succeeded
	failed
	panicked
)

// rerun says whether a key runs again for more than its refused calls.
type rerun uint8

const (
	ifRefused rerun = iota
	owed            // its deadline passed after one of its calls had waited
	promised        // the caller has been told that the gate requeues it, and so does not
)

// A visit is one attempt's use of one upstream.
type visit struct {
	host     *host
	permit   *upstream.Permit
	uncached bool // whether any of its calls was made for more than a cache
	noted    bool // whether Note or Engine.Hold has reported a refusal here
}

// Priority returns the highest priority with which the key was added.
func (a *Attempt) Priority() int { return a.priority }

// who describes the attempt to an upstream.
func (a *Attempt) who(h *host) upstream.Who {
	// An urgent key that was refused itself waits like any other, until its next event.
	mayBeUrgent := a.history == nil || a.trigger == byChange
	sight := h.sights[a.c.name]
	return upstream.Who{
		Tenant: a.tenant, Guarded: sight == withContext, Rides: sight == withoutContext,
		SkipsLearned: a.urgent && mayBeUrgent, Workers: a.c.workers,
		Arrived: a.arrived, Started: a.started, Changed: a.trigger == byChange, History: a.history,
	}
}

// visited returns the attempt's visit to an upstream, or nil.
func (a *Attempt) visited(h *host) *visit {
	for i := range a.visits {
		if a.visits[i].host == h {
			return &a.visits[i]
		}
	}
	return nil
}

// visit is visited, but makes a visit with no turn if there is none.
func (a *Attempt) visit(h *host) *visit {
	if v := a.visited(h); v != nil {
		return v
	}
	who := a.who(h)
	a.visits = append(a.visits, visit{host: h, permit: h.Enter(&who)})
	return &a.visits[len(a.visits)-1]
}

package engine

import (
	"container/list"
	"time"
)

// An Attempt is one run of a key, from when the key begins to wait. A guarded call outside any
// reconcile is an attempt too.
type Attempt struct {
	e        *Engine
	c        *controller     // nil outside a reconcile
	shutdown <-chan struct{} // closed when its controller shuts down
	list     *list.List      // the controller's list that it is in
	element  *list.Element

	// What decides its start.
	tenant     string
	named      string // the upstream that WithUpstreamOf gave
	priority   int
	urgent     bool
	event      bool      // whether an event added the key again while it waited
	past       history   // of the key's earlier attempts, if they were refused
	remembered route     // the limited upstream that the key last called
	earliest   hold      // by min-interval and error-backoff
	idleSince  time.Time // when its worker ended its last item

	// Its wait without a worker.
	id    keyID // nil if the key has not waited
	hold  hold
	since time.Time
	place place
	alarm alarm
	added bool      // whether it is on its way through the workqueue
	polls time.Time // without a queue: when its controller hands it over again

	// Its run.
	started   time.Time
	visits    []*visit
	waitsFor  *host // while one of its calls waits in place
	waited    bool  // whether one of its calls has waited
	mustRetry bool  // whether it has to run again although no call was refused

	observing   bool // whether Options.Observe was set when it started
	claimed     bool // whether a wrapped reconciler has taken it over from the wrapped queue
	reported    bool // whether its result has been reported
	noted       bool // whether Note or Engine.Hold has reported a refusal
	willRequeue bool // whether the caller has been told that the engine requeues the key

	failed, panicked, ended bool
}

// Priority returns the highest priority with which the key was added.
func (a *Attempt) Priority() int { return a.priority }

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
	shutdown <-chan struct{} // its controller's
	list     *list.List      // the controller's list that it is in
	element  *list.Element

	// What decides its start.
	tenant     string
	named      string // by WithUpstreamOf
	priority   int
	urgent     bool
	event      bool // whether one has come while it waited
	past       history
	remembered route
	earliest   hold      // by min-interval and error-backoff
	idleSince  time.Time // of its worker

	// Its wait without a worker.
	id    keyID // nil if it has had none
	hold  hold
	since time.Time
	place place
	alarm alarm
	added bool      // whether it is on its way through the workqueue
	polls time.Time // without a queue: when its controller hands it over again

	// Its run.
	started  time.Time
	visits   []*visit
	waitsFor *host // while one of its calls waits in place
	waited   bool  // whether one has
	owed     bool  // whether it has to run again for a reason that no visit holds

	observing, claimed, reported, noted bool
	failed, panicked, ended             bool
	promised                            bool // whether somebody has been told that the key comes back
}

// Priority returns the highest priority with which the key was added.
func (a *Attempt) Priority() int { return a.priority }

package wrappers

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
)

// settleTime bounds the wait for the callers of a priority queue's Get at shutdown.
const settleTime = time.Second

// feed moves keys from a workqueue to its gate. It is a goroutine of its own
// because a worker blocked in the workqueue's Get could not be woken for a key
// whose wait is over.
type feed[T comparable] struct {
	from    workqueue.TypedRateLimitingInterface[T]
	ordered priorityqueue.PriorityQueue[T] // from, if it has priorities
	to      *engine.Queue[T]

	starting, stopping sync.Once
	stopped            atomic.Bool

	// A worker calls the workqueue's Get only if there is a key for it. It can still block, since a
	// priority queue's Len counts a key that is running and was added again.
	mu      sync.Mutex
	getters int       // calls of that Get under way
	workers int       // those of them that workers made
	quiet   sync.Cond // signalled when any of them returns
}

func newFeed[T comparable](from workqueue.TypedRateLimitingInterface[T], to *engine.Queue[T]) *feed[T] {
	f := &feed[T]{from: from, to: to}
	f.quiet.L = &f.mu
	f.ordered, _ = from.(priorityqueue.PriorityQueue[T])
	return f
}

func (f *feed[T]) start() { f.starting.Do(func() { go f.run() }) }

func (f *feed[T]) run() {
	// A priority queue drops its backlog at shutdown, and a classic one serves it.
	defer f.to.Exhaust(f.ordered != nil)
	for f.to.Demand() {
		f.mu.Lock()
		for f.workers > 0 && f.from.Len() <= f.getters { // or it could take a key that a worker counts on
			f.quiet.Wait()
		}
		f.getters++
		f.mu.Unlock()
		key, priority, shutdown := f.next()
		f.count(-1, 0)
		if shutdown {
			return
		}
		if !f.to.Offer(key, priority) {
			f.from.Done(key)
		}
	}
}

// takeDirectly lets a worker take a key of a backlog itself while nothing is throttled, so that
// healthy keys do not all pass through one goroutine.
func (f *feed[T]) takeDirectly() (key T, priority int, ok bool) {
	if !f.to.Unthrottled() {
		return key, 0, false
	}
	f.mu.Lock()
	if f.stopped.Load() || f.from.Len() <= f.getters {
		f.mu.Unlock()
		return key, 0, false
	}
	f.getters++
	f.workers++
	f.mu.Unlock()
	// Until the gate has the key, the goroutine must not find the workqueue empty and end the queue.
	defer f.count(-1, -1)
	key, priority, shutdown := f.next()
	if shutdown {
		return key, 0, false
	}
	ok, doneIsDue := f.to.Take(key, priority)
	if doneIsDue {
		f.from.Done(key)
	}
	return key, priority, ok
}

func (f *feed[T]) count(getters, workers int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.getters += getters
	f.workers += workers
	f.quiet.Broadcast()
}

func (f *feed[T]) next() (key T, priority int, shutdown bool) {
	if f.ordered == nil {
		key, shutdown = f.from.Get()
		return key, 0, shutdown
	}
	if f.stopped.Load() {
		return key, 0, true
	}
	key, priority, shutdown = f.ordered.GetWithPriority()
	if !shutdown && f.stopped.Load() {
		f.ordered.Done(key) // so that the same key can wake the next caller
		return key, 0, true
	}
	return key, priority, shutdown
}

// stop shuts the workqueue down, once: a priority queue panics the second time.
func (f *feed[T]) stop() {
	f.stopping.Do(func() {
		if f.ordered != nil {
			f.settle()
		}
		if !f.from.ShuttingDown() {
			f.from.ShutDown()
		}
	})
}

// settle gets every caller out of a priority queue's Get before the shutdown.
// Up to controller-runtime v0.24, a hand-off that races ShutDown hangs the queue.
func (f *feed[T]) settle() {
	f.stopped.Store(true)
	f.to.Exhaust(true)

	// The zero key wakes them, unless a worker is running that very key.
	var wake T
	highest := math.MaxInt32
	deadline := time.Now().Add(settleTime)
	timeout := time.AfterFunc(settleTime, func() { f.count(0, 0) })
	defer timeout.Stop()
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.getters > 0 && time.Now().Before(deadline) {
		f.ordered.AddWithOpts(priorityqueue.AddOpts{Priority: &highest}, wake)
		f.quiet.Wait()
	}
}

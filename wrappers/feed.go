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

// feed moves keys from a workqueue to its gate. It is a goroutine of its own
// because a worker blocked in the workqueue's Get could not be woken for a key
// whose wait is over.
type feed[T comparable] struct {
	from    workqueue.TypedRateLimitingInterface[T]
	ordered priorityqueue.PriorityQueue[T] // from, if it has priorities
	to      *engine.Queue[T]

	starting, stopping sync.Once
	stopped            atomic.Bool
	done               chan struct{}

	// A worker may call the workqueue's Get only if that is sure not to block.
	mu      sync.Mutex
	getters int       // calls of that Get under way
	workers int       // those of them that workers made
	quiet   sync.Cond // signalled when one of those returns
}

func newFeed[T comparable](from workqueue.TypedRateLimitingInterface[T], to *engine.Queue[T]) *feed[T] {
	f := &feed[T]{from: from, to: to, done: make(chan struct{})}
	f.quiet.L = &f.mu
	f.ordered, _ = from.(priorityqueue.PriorityQueue[T])
	return f
}

func (f *feed[T]) start() { f.starting.Do(func() { go f.run() }) }

func (f *feed[T]) run() {
	defer close(f.done)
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
	key, priority, shutdown := f.next()
	f.count(-1, -1)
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
	if !f.stopped.Load() {
		key, priority, shutdown = f.ordered.GetWithPriority()
	}
	return key, priority, shutdown || f.stopped.Load()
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

// settle gets the goroutine out of a priority queue's Get before the shutdown.
// Up to controller-runtime v0.24, a hand-off that races ShutDown hangs the queue.
func (f *feed[T]) settle() {
	f.mu.Lock()
	f.stopped.Store(true)
	for f.workers > 0 {
		f.quiet.Wait()
	}
	f.mu.Unlock()
	f.to.Exhaust(true)
	f.start()
	var wake T // never reaches a worker
	highest := math.MaxInt32
	f.ordered.AddWithOpts(priorityqueue.AddOpts{Priority: &highest}, wake)
	timeout := time.NewTimer(time.Second) // in case a worker has that very key
	defer timeout.Stop()
	select {
	case <-f.done:
	case <-timeout.C:
	}
}

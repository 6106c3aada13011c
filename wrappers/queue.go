package wrappers

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/leak"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// ReportingQueue is a workqueue that is told how each item ended.
type ReportingQueue[T comparable] interface {
	workqueue.TypedRateLimitingInterface[T]

	// Report gives the result of an item, nil included, between Get and Done. If
	// it returns true, err was only a refusal and the queue has scheduled the
	// retry: the loop should not log it, and a Forget or AddRateLimited that
	// follows is ignored.
	Report(item T, err error) (handled bool)
}

// Queue throttles a client-go workqueue: Get returns an item only when it may
// start, and the item counts as running until Done. Use the result in place of q
// from then on. If q is a priority queue, so is the result.
//
// Len includes the items on hold. After ShutDown, Get serves those items of a
// classic queue's backlog that need not wait, and drops the rest.
func Queue[T comparable](t *throttle.Throttle, name string, q workqueue.TypedRateLimitingInterface[T], opts ...Option[T]) ReportingQueue[T] {
	return wrapQueue(t, name, 0, q, opts)
}

func wrapQueue[T comparable](t *throttle.Throttle, name string, workers int, q workqueue.TypedRateLimitingInterface[T], opts []Option[T]) ReportingQueue[T] {
	ordered, _ := q.(priorityqueue.PriorityQueue[T])
	if t == nil {
		if ordered != nil {
			return barePriorityQueue[T]{PriorityQueue: ordered}
		}
		return bareQueue[T]{TypedRateLimitingInterface: q}
	}
	contexts := engine.NewContexts[T](engine.Of(t), name)
	if w := wrapped(q); w != nil && w.gate.Engine() == engine.Of(t) {
		w.gate.Rename(name)
		w.contexts = contexts
		return q.(ReportingQueue[T])
	}
	w := &queue[T]{TypedRateLimitingInterface: q, ordered: ordered, name: name, contexts: contexts}
	w.stopped = make(chan struct{})
	w.gate = engine.NewGate(engine.Of(t), name, workers, hooks(opts), w.addBack)
	if ordered != nil {
		return &priorityQueue[T]{w}
	}
	return w
}

// ItemContext returns the context to use for an item of a [Queue], between Get and Done. With
// it, [Transport], [throttle.Throttle.Do], [throttle.Note] and the image cache know whose call
// they see, as they do in a reconcile: a refusal holds that item alone, and brings it back even
// if the error is swallowed. With cancel-context it is cancelled at Done. For any other queue or
// item, it returns ctx.
func ItemContext[T comparable](ctx context.Context, q workqueue.TypedRateLimitingInterface[T], item T) context.Context {
	if w := wrapped(q); w != nil {
		if linked, running := w.gate.Context(ctx, item); running {
			return w.contexts.BeginItem(linked, item)
		}
	}
	return ctx
}

// wrapped returns q as the wrapper that it is already, or nil.
func wrapped[T comparable](q workqueue.TypedRateLimitingInterface[T]) *queue[T] {
	switch q := q.(type) {
	case *queue[T]:
		return q
	case *priorityQueue[T]:
		return q.queue
	}
	return nil
}

// queue leaves the keys, their order and their delays to the inner queue, and asks the gate about
// each key that a worker takes.
type queue[T comparable] struct {
	workqueue.TypedRateLimitingInterface[T]
	ordered priorityqueue.PriorityQueue[T] // the inner queue, if it has priorities
	gate    *engine.Gate[T]
	name    string

	contexts *leak.Contexts[T]
	// hasReconciler says that a wrapped reconciler applies the requeue settings, so that the queue must not.
	hasReconciler bool

	reported atomic.Bool
	warn     sync.Once

	// These two are for a priority queue; see shutDownOrdered.
	stopping atomic.Bool
	stopped  chan struct{}
}

func (q *queue[T]) addBack(item T, priority int, urgent bool) {
	if q.ordered == nil {
		q.TypedRateLimitingInterface.Add(item)
		return
	}
	if urgent {
		priority = raise(priority)
	}
	q.ordered.AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, item)
}

func (q *queue[T]) get() (item T, priority int, shutdown bool) {
	for !q.stopping.Load() {
		number := q.gate.NextNumber()
		if q.ordered == nil {
			item, shutdown = q.TypedRateLimitingInterface.Get()
		} else {
			item, priority, shutdown = q.ordered.GetWithPriority()
			priority = lower(priority)
		}
		if shutdown {
			return item, priority, true
		}
		if q.stopping.Load() {
			break
		}
		if attempt, _ := q.gate.Start(context.Background(), item, priority, number); attempt != nil {
			return item, attempt.Priority(), false
		}
		q.TypedRateLimitingInterface.Done(item)
	}
	<-q.stopped
	var none T
	return none, 0, true
}

func (q *queue[T]) Add(item T) {
	q.gate.Event(item)
	q.TypedRateLimitingInterface.Add(item)
}

func (q *queue[T]) Get() (item T, shutdown bool) {
	item, _, shutdown = q.get()
	return item, shutdown
}

func (q *queue[T]) Report(item T, err error) bool {
	q.reported.Store(true)
	return q.gate.Report(item, err)
}

func (q *queue[T]) Forget(item T) {
	if q.gate.Forget(item) {
		q.TypedRateLimitingInterface.Forget(item)
	}
}

func (q *queue[T]) NumRequeues(item T) int {
	return q.TypedRateLimitingInterface.NumRequeues(item) + q.gate.Failures(item)
}

func (q *queue[T]) AddRateLimited(item T) {
	if absorbed, delay := q.gate.Retry(item, nil, true); delay > 0 {
		q.TypedRateLimitingInterface.AddAfter(item, delay)
	} else if !absorbed {
		q.TypedRateLimitingInterface.AddRateLimited(item)
	}
}

func (q *queue[T]) AddAfter(item T, after time.Duration) {
	if after <= 0 {
		q.Add(item)
	} else if after, _, ok := q.delay(item, after, nil); ok {
		q.TypedRateLimitingInterface.AddAfter(item, after)
	}
}

// delay returns the delay and the priority for an item that is added for later, or false if the gate has done that.
func (q *queue[T]) delay(item T, after time.Duration, priority *int) (time.Duration, *int, bool) {
	if after == engine.RequeueSentinel {
		absorbed, _ := q.gate.Retry(item, priority, false)
		return after, priority, !absorbed
	}
	if !q.hasReconciler && q.gate.IsRunning(item) {
		after, priority = reschedule(q.gate, after, priority)
	}
	q.gate.Requeue(item, after)
	return after, priority, true
}

func (q *queue[T]) Done(item T) {
	q.contexts.Done(item)
	known, reported := q.gate.Done(item)
	if !known {
		return
	}
	q.TypedRateLimitingInterface.Done(item)
	if !reported && !q.reported.Load() {
		q.warn.Do(func() {
			q.gate.Engine().Log.Info("An item was done with no Report, so the throttle cannot see this queue's refusals", "controller", q.name)
		})
	}
}

func (q *queue[T]) Len() int { return q.TypedRateLimitingInterface.Len() + q.gate.Waiting() }

func (q *queue[T]) ShutDown() {
	if q.ordered != nil {
		q.shutDownOrdered()
		return
	}
	q.TypedRateLimitingInterface.ShutDown()
	q.gate.Close()
}

// shutDownOrdered lets a priority queue come to rest before it closes it. Up to controller-runtime v0.24,
// one hangs if it is closed while it hands out a key. That is likely here, since the reconciles that
// a shutdown cancels give their turns to keys that wait.
func (q *queue[T]) shutDownOrdered() {
	if q.stopping.Swap(true) {
		<-q.stopped
		return
	}
	defer close(q.stopped)
	q.gate.Close()
	time.Sleep(time.Millisecond)
	if !q.ShuttingDown() { // it panics the second time
		q.ordered.ShutDown()
	}
}

func (q *queue[T]) ShutDownWithDrain() {
	if q.ordered != nil {
		q.ShutDown() // a priority queue does not drain
		return
	}
	q.gate.Close()
	q.TypedRateLimitingInterface.ShutDownWithDrain()
}

// bareQueue and barePriorityQueue are what a nil Throttle gives.
type (
	bareQueue[T comparable] struct {
		workqueue.TypedRateLimitingInterface[T]
		ignoreReports[T]
	}
	barePriorityQueue[T comparable] struct {
		priorityqueue.PriorityQueue[T]
		ignoreReports[T]
	}
	ignoreReports[T comparable] struct{}
)

func (ignoreReports[T]) Report(T, error) bool { return false }

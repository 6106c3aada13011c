package wrappers

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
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
// start, and the item holds its slot until Done. Use the result in place of q
// from then on. If q is a priority queue, so is the result.
//
// Len includes the items on hold. After ShutDown, Get serves those items of a
// classic queue's backlog that need not wait, and drops the rest.
func Queue[T comparable](t *throttle.Throttle, name string, q workqueue.TypedRateLimitingInterface[T], opts ...Option[T]) ReportingQueue[T] {
	ordered, _ := q.(priorityqueue.PriorityQueue[T])
	if t == nil {
		if ordered != nil {
			return barePriorityQueue[T]{PriorityQueue: ordered}
		}
		return bareQueue[T]{TypedRateLimitingInterface: q}
	}
	e := engine.Of(t)
	if gate := gateOf(q); gate != nil && gate.Engine() == e {
		gate.Alias(name)
		return q.(ReportingQueue[T])
	}
	w := &queue[T]{TypedRateLimitingInterface: q, gate: engine.NewQueue(e, name, hooks(opts)), name: name}
	w.feed = newFeed(q, w.gate)
	if ordered != nil {
		return &priorityQueue[T]{w, ordered}
	}
	return w
}

// ItemContext returns the context to use for an item of a [Queue], between Get and Done. With
// it, [Transport], [throttle.Throttle.Do], [throttle.Note] and the image cache know whose call
// they see, as they do in a reconcile: a refusal holds that item alone, and brings it back even
// if the error is swallowed. For any other queue or item, it returns ctx.
func ItemContext[T comparable](ctx context.Context, q workqueue.TypedRateLimitingInterface[T], item T) context.Context {
	if gate := gateOf(q); gate != nil {
		return gate.Context(ctx, item)
	}
	return ctx
}

// gateOf returns the gate of a queue that is wrapped already.
func gateOf[T comparable](q workqueue.TypedRateLimitingInterface[T]) *engine.Queue[T] {
	switch q := q.(type) {
	case *queue[T]:
		return q.gate
	case *priorityQueue[T]:
		return q.gate
	}
	return nil
}

// queue leaves adding, delays and backoff to the inner queue, and serves its
// workers from the gate.
type queue[T comparable] struct {
	workqueue.TypedRateLimitingInterface[T]
	gate *engine.Queue[T]
	feed *feed[T]
	name string
	// later is used only with a priority queue. A classic one keeps a delay whatever runs before it.
	later schedule[T]

	reported atomic.Bool
	warn     sync.Once
}

func (q *queue[T]) get() (item T, priority int, shutdown bool) {
	q.feed.start()
	item, priority, ok := q.feed.takeDirectly()
	if !ok {
		item, priority, ok = q.gate.Get()
	}
	if ok {
		q.later.cancel(item)
	}
	return item, priority, !ok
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
	if !q.gate.Absorb(item, nil) {
		q.TypedRateLimitingInterface.Forget(item)
	}
}

func (q *queue[T]) AddRateLimited(item T) {
	if !q.gate.Absorb(item, nil) {
		q.TypedRateLimitingInterface.AddRateLimited(item)
	}
}

func (q *queue[T]) AddAfter(item T, after time.Duration) {
	if after != engine.Requeue || !q.gate.Absorb(item, nil) {
		q.TypedRateLimitingInterface.AddAfter(item, after)
	}
}

func (q *queue[T]) Done(item T) {
	open, unreported := q.gate.Done(item)
	if open {
		q.TypedRateLimitingInterface.Done(item)
	}
	if unreported && !q.reported.Load() {
		q.warn.Do(func() {
			q.gate.Engine().Log.Info("An item was done with no Report, so the throttle cannot see this queue's refusals", "controller", q.name)
		})
	}
}

func (q *queue[T]) Len() int { return q.TypedRateLimitingInterface.Len() + q.gate.Waiting() }

func (q *queue[T]) ShutDown() {
	q.gate.Close(false)
	q.later.cancelAll()
	q.feed.stop()
}

func (q *queue[T]) ShutDownWithDrain() {
	q.gate.Close(true)
	q.later.cancelAll()
	q.feed.stop()
	q.gate.Drain()
}

// priorityQueue has both of the methods that controller-runtime looks for.
type priorityQueue[T comparable] struct {
	*queue[T]
	inner priorityqueue.PriorityQueue[T]
}

func (q *priorityQueue[T]) GetWithPriority() (item T, priority int, shutdown bool) { return q.get() }

func (q *priorityQueue[T]) AddWithOpts(o priorityqueue.AddOpts, items ...T) {
	if !o.RateLimited && o.After <= 0 {
		q.inner.AddWithOpts(o, items...)
		return
	}
	for _, item := range items {
		if !q.absorb(item, o) {
			q.inner.AddWithOpts(o, item)
		}
	}
}

// absorb takes over the requeue of an item that the gate will bring back.
func (q *priorityQueue[T]) absorb(item T, o priorityqueue.AddOpts) bool {
	if o.RateLimited || o.After == engine.Requeue {
		return q.gate.Absorb(item, o.Priority)
	}
	return q.gate.Absorb(item, nil) && q.later.set(item, o.After, func() {
		q.inner.AddWithOpts(priorityqueue.AddOpts{Priority: o.Priority}, item)
	})
}

// bareQueue and barePriorityQueue are what a nil Throttle gives.
type (
	bareQueue[T comparable] struct {
		workqueue.TypedRateLimitingInterface[T]
		deaf[T]
	}
	barePriorityQueue[T comparable] struct {
		priorityqueue.PriorityQueue[T]
		deaf[T]
	}
	deaf[T comparable] struct{}
)

func (deaf[T]) Report(T, error) bool { return false }

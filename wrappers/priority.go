package wrappers

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
)

// An urgent key's priority is raised by urgency, which is far above those that controller-runtime's handlers give.
// It is lowered again when a worker takes the key, since the controller hands that priority back with each RequeueAfter.
const urgency, ordinaryPriorities = 1 << 30, 1 << 20

func raise(priority int) int {
	if priority < -ordinaryPriorities || priority > ordinaryPriorities {
		return priority
	}
	return priority + urgency
}

func lower(priority int) int {
	if priority < urgency-ordinaryPriorities || priority > urgency+ordinaryPriorities {
		return priority
	}
	return priority - urgency
}

// reschedule applies requeue-jitter and requeue-low-priority to a key's own requeue.
func reschedule[T comparable](gate *engine.Gate[T], after time.Duration, priority *int) (time.Duration, *int) {
	after, low := gate.Reschedule(after)
	if low && priority == nil {
		lowPriority := handler.LowPriority
		priority = &lowPriority
	}
	return after, priority
}

// priorityQueue has both of the methods that controller-runtime looks for.
type priorityQueue[T comparable] struct{ *queue[T] }

func (q *priorityQueue[T]) GetWithPriority() (item T, priority int, shutdown bool) { return q.get() }

func (q *priorityQueue[T]) Add(item T) {
	q.gate.Event(item)
	if q.gate.Urgent(item) {
		q.addBack(item, 0, true)
	} else {
		q.ordered.Add(item)
	}
}

func (q *priorityQueue[T]) AddAfter(item T, after time.Duration) {
	q.AddWithOpts(priorityqueue.AddOpts{After: after}, item)
}

func (q *priorityQueue[T]) AddWithOpts(o priorityqueue.AddOpts, items ...T) {
	for i, item := range items {
		if each, ok := q.adjust(o, item); ok {
			q.ordered.AddWithOpts(each, items[i:i+1]...)
		}
	}
}

// adjust returns the options to add an item with, or false if the gate adds it by itself.
func (q *priorityQueue[T]) adjust(o priorityqueue.AddOpts, item T) (_ priorityqueue.AddOpts, ok bool) {
	switch {
	case o.RateLimited:
		absorbed, delay := q.gate.Retry(item, o.Priority, o.After == 0)
		if delay > 0 {
			o.After, o.RateLimited = delay, false
		}
		return o, !absorbed
	case o.After > 0:
		o.After, o.Priority, ok = q.delay(item, o.After, o.Priority)
		return o, ok
	}
	q.gate.Event(item)
	if q.gate.Urgent(item) {
		priority := raise(0)
		if o.Priority != nil {
			priority = raise(*o.Priority)
		}
		o.Priority = &priority
	}
	return o, true
}

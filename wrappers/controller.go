package wrappers

import (
	"cmp"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// Controller throttles a controller-runtime controller. Pass both results on:
// the options make keys wait before they start, so that they spend no
// ReconciliationTimeout, and the reconciler reports how each one ended. If the options are
// dropped, the reconciler works as [Reconciler] does.
//
// The caller's RateLimiter, NewQueue and other options are kept, and o.Reconciler
// is wrapped too if it is set. The manager's UsePriorityQueue is not visible from
// here: to use the classic queue, set it in o.
//
// The name is the one used in overrides, logs and metrics.
func Controller[R comparable](t *throttle.Throttle, name string, o controller.TypedOptions[R], r reconcile.TypedReconciler[R], opts ...Option[R]) (controller.TypedOptions[R], reconcile.TypedReconciler[R]) {
	if t == nil {
		return o, r
	}
	newQueue := o.NewQueue
	if newQueue == nil {
		newQueue = defaultQueue(o)
	}
	if s := engine.Of(t).Settings(); !s.Observe {
		o.MaxConcurrentReconciles = cmp.Or(s.For(name).Workers, o.MaxConcurrentReconciles)
	}
	workers, queues := o.MaxConcurrentReconciles, &engine.Queues[R]{}
	o.NewQueue = func(controllerName string, limiter workqueue.TypedRateLimiter[R]) workqueue.TypedRateLimitingInterface[R] {
		q := wrapQueue(t, name, workers, newQueue(controllerName, limiter), opts)
		w := wrapped(q)
		w.hasReconciler = true
		queues.Add(w.gate)
		return q
	}
	o.Reconciler = wrapReconciler(t, name, o.Reconciler, queues, opts)
	return o, wrapReconciler(t, name, r, queues, opts)
}

// defaultQueue builds what controller-runtime would have, had NewQueue been nil.
func defaultQueue[R comparable](o controller.TypedOptions[R]) func(string, workqueue.TypedRateLimiter[R]) workqueue.TypedRateLimitingInterface[R] {
	return func(name string, limiter workqueue.TypedRateLimiter[R]) workqueue.TypedRateLimitingInterface[R] {
		if o.UsePriorityQueue != nil && !*o.UsePriorityQueue {
			return workqueue.NewTypedRateLimitingQueueWithConfig(limiter, workqueue.TypedRateLimitingQueueConfig[R]{Name: name})
		}
		logger := o.Logger
		if logger.IsZero() {
			logger = log.Log
		}
		return priorityqueue.New(name, func(q *priorityqueue.Opts[R]) {
			q.Log, q.RateLimiter = logger.WithValues("controller", name), limiter
		})
	}
}

package wrappers

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/leak"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// Reconciler throttles a controller whose options are out of reach. Prefer
// [Controller], because a reconciler alone cannot give everything:
//
//   - It waits for MaxConcurrent, Pause and QPS inside Reconcile, which
//     spends the ReconciliationTimeout.
//   - It makes a key wait for an upstream with RequeueAfter. That resets the key's
//     backoff, and such keys come back in no particular order.
//   - It cannot apply the workers setting.
//
// Wrap a controller once. A second wrapper passes through.
func Reconciler[R comparable](t *throttle.Throttle, name string, r reconcile.TypedReconciler[R], opts ...Option[R]) reconcile.TypedReconciler[R] {
	if wrapped, ok := r.(*reconciler[R]); ok && t != nil && wrapped.gate.Engine() == engine.Of(t) {
		return r
	}
	return wrapReconciler(t, name, r, nil, opts)
}

func wrapReconciler[R comparable](t *throttle.Throttle, name string, r reconcile.TypedReconciler[R], queues *engine.Queues[R], opts []Option[R]) reconcile.TypedReconciler[R] {
	if t == nil || r == nil {
		return r
	}
	e := engine.Of(t)
	return &reconciler[R]{gate: engine.NewGate(e, name, 0, hooks(opts), nil), queues: queues, contexts: engine.NewContexts[R](e, name), next: r}
}

type reconciler[R comparable] struct {
	gate     *engine.Gate[R]   // for the keys that no wrapped queue has started
	queues   *engine.Queues[R] // nil unless Controller made it
	contexts *leak.Contexts[R]
	next     reconcile.TypedReconciler[R]
}

var errTerminal = reconcile.TerminalError(nil)

// sameReconcile reports whether two contexts belong to one reconcile. A controller that was started
// inside a reconcile inherits its context's values, but has reconcile IDs of its own.
func sameReconcile(a, b context.Context) bool {
	return controller.ReconcileIDFromContext(a) == controller.ReconcileIDFromContext(b)
}

func (r *reconciler[R]) Reconcile(ctx context.Context, req R) (reconcile.Result, error) {
	run, retry := r.gate.Enter(ctx, req, r.queues, sameReconcile)
	if retry > 0 {
		return reconcile.Result{RequeueAfter: retry}, nil
	}
	if run.Nested() {
		return r.next.Reconcile(ctx, req)
	}
	returned := false
	defer func() {
		if !returned { // the controller recovers the panic, further out
			r.gate.Leave(run, req, engine.Outcome{Panicked: true})
		}
	}()
	inner, ending := r.contexts.Begin(run.Context, req)
	defer ending.End()
	result, err := r.next.Reconcile(inner, req)
	terminal := err != nil && errors.Is(err, errTerminal)
	returned = true
	if err == nil && result.RequeueAfter > 0 {
		result.RequeueAfter, result.Priority = reschedule(r.gate, result.RequeueAfter, result.Priority)
	}
	retry, handled := r.gate.Leave(run, req, engine.Outcome{Err: err, RequeueAfter: result.RequeueAfter, Terminal: terminal})
	queueRetries := retry == engine.RequeueSentinel
	switch {
	case retry == 0:
		return result, err
	case err == nil && result.RequeueAfter > 0:
		if queueRetries || result.RequeueAfter < retry {
			return result, nil // the reconciler's own schedule goes on while the key waits
		}
	case err == nil, handled:
	case queueRetries, !terminal:
		return result, err // a real error, and the key comes back all the same
	default:
		// With no queue, returning a terminal error would lose the key.
		log.FromContext(ctx).Error(err, "Reconciler error")
	}
	return reconcile.Result{RequeueAfter: retry, Priority: result.Priority}, nil
}

package wrappers

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// Reconciler throttles a controller whose options are out of reach. Prefer
// [Controller], because a reconciler alone cannot give everything:
//
//   - It waits for the cap, the pause and the global rate inside Reconcile, which
//     holds a worker and spends the ReconciliationTimeout.
//   - It puts a key on hold with RequeueAfter. That resets the key's backoff, and
//     such keys are polled and come back in no particular order. An early event
//     still does not get past the gate.
//   - It cannot apply the workers setting.
//
// Behind a [Queue], or around middleware that hides a wrapped reconciler, give it
// the same name as the other wrapper. Otherwise each takes a slot of its own.
func Reconciler[R comparable](t *throttle.Throttle, name string, r reconcile.TypedReconciler[R], opts ...Option[R]) reconcile.TypedReconciler[R] {
	return wrapReconciler(t, name, r, nil, opts)
}

// wrapReconciler is Reconciler for one whose queues may be known.
func wrapReconciler[R comparable](t *throttle.Throttle, name string, r reconcile.TypedReconciler[R], feeds *engine.Feeds[R], opts []Option[R]) reconcile.TypedReconciler[R] {
	if t == nil || r == nil {
		return r
	}
	var inner *engine.Inline[R]
	if twice, ok := r.(*reconciler[R]); ok {
		inner = twice.gate
	}
	return &reconciler[R]{gate: engine.NewInline(engine.Of(t), name, hooks(opts), feeds, inner), next: r}
}

type reconciler[R comparable] struct {
	gate *engine.Inline[R]
	next reconcile.TypedReconciler[R]
}

var errTerminal = reconcile.TerminalError(nil)

// sameReconcile tells a reconcile from one of a controller that was started with its context.
func sameReconcile(a, b context.Context) bool {
	return controller.ReconcileIDFromContext(a) == controller.ReconcileIDFromContext(b)
}

func (r *reconciler[R]) Reconcile(ctx context.Context, req R) (reconcile.Result, error) {
	pass, retry := r.gate.Enter(ctx, req, sameReconcile)
	if retry > 0 {
		return reconcile.Result{RequeueAfter: retry}, nil
	}
	returned := false
	defer func() {
		if !returned { // the controller recovers the panic, further out
			r.gate.Abandon(pass)
		}
	}()
	result, err := r.next.Reconcile(pass.Context, req)
	retry, handled := r.gate.Leave(pass, req, err, err != nil && errors.Is(err, errTerminal))
	returned = true
	switch {
	case !handled:
		return result, err
	case err == nil && result.RequeueAfter > 0 && (retry == engine.Requeue || result.RequeueAfter < retry):
		return result, nil // the reconciler's own schedule goes on while the key is held
	}
	return reconcile.Result{RequeueAfter: retry, Priority: result.Priority}, nil
}

package recipes

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func TestARetryAfterIsObeyed(t *testing.T) {
	calls := 0
	myReconciler := reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
		calls++
		if calls == 1 {
			return ctrl.Result{}, errors.New("429 Too Many Requests, retry after 600s")
		}
		return ctrl.Result{}, nil
	})

	synctest.Test(t, func(t *testing.T) {
		th, err := throttle.New(throttle.Options{Registerer: prometheus.NewRegistry()})
		must(t, err)
		r := wrappers.Reconciler(th, "cluster", myReconciler) // is told once to retry after 600s
		began := time.Now()
		for {
			result, err := r.Reconcile(t.Context(), ctrl.Request{})
			must(t, err)
			if result.IsZero() {
				break
			}
			time.Sleep(result.RequeueAfter) // takes no real time
		}
		if waited := time.Since(began); calls != 2 || waited < 10*time.Minute {
			t.Errorf("%d calls in %v, want 2, ten minutes apart", calls, waited)
		}
	})
}

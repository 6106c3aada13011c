package recipes

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestAParentLeavesItsSlotToItsChild(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		th := newThrottle(t, throttle.Options{MaxConcurrent: 1})
		var child, parent atomic.Bool
		childReady := child.Load
		start(t, th, "cluster", func(context.Context, ctrl.Request) (ctrl.Result, error) {
			if !childReady() {
				return ctrl.Result{RequeueAfter: 10 * time.Second}, nil // frees the slot
			}
			parent.Store(true)
			return ctrl.Result{}, nil
		}, requests("prod"))

		time.Sleep(time.Second) // the parent goes first
		start(t, th, "nodepool", func(context.Context, ctrl.Request) (ctrl.Result, error) {
			child.Store(true)
			return ctrl.Result{}, nil
		}, requests("prod-workers"))

		time.Sleep(time.Minute)
		if !parent.Load() {
			t.Errorf("the parent has not finished: %+v", th.Status())
		}
	})
}

package recipes

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func runHourly(ctx context.Context, t *throttle.Throttle, name string, job func(context.Context) error) {
	inner := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
	queue := wrappers.Queue(t, name, inner)
	context.AfterFunc(ctx, queue.ShutDown)
	queue.Add(name)
	for {
		key, shutdown := queue.Get() // waits for a slot
		if shutdown {
			return
		}
		err := job(wrappers.ItemContext(ctx, queue, key))
		if !queue.Report(key, err) && err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Job failed", "job", name)
		}
		queue.AddAfter(key, time.Hour)
		queue.Done(key)
	}
}

func TestABackgroundJobSharesTheCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		th := newThrottle(t, throttle.Options{MaxConcurrent: 1})
		var running, runs atomic.Int32
		work := func() {
			if running.Add(1) > 1 {
				t.Error("two items run under a cap of one")
			}
			time.Sleep(time.Minute)
			running.Add(-1)
		}
		start(t, th, "cluster", func(context.Context, ctrl.Request) (ctrl.Result, error) {
			work()
			return ctrl.Result{}, nil
		}, requests("a", "b", "c"))
		go runHourly(t.Context(), th, "prune", func(context.Context) error {
			work()
			runs.Add(1)
			return nil
		})

		time.Sleep(150 * time.Minute)
		if runs.Load() != 3 {
			t.Errorf("the job ran %d times in two and a half hours, want 3", runs.Load())
		}
	})
}

package logging

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

const fleet = 375

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// start runs a real controller, and returns a function that queues so many
// objects and one that stops the controller.
func start(tb testing.TB, objects int, o controller.Options) (resync, stop func()) {
	tb.Helper()
	yes, no := true, false
	// The priority queue of controller-runtime v0.23 can hang on shutdown.
	o.SkipNameValidation, o.UsePriorityQueue, o.MaxConcurrentReconciles = &yes, &no, 10
	c, err := controller.NewTypedUnmanaged("cluster", o)
	if err != nil {
		tb.Fatal(err)
	}
	started := make(chan queue, 1)
	if err := c.Watch(source.Func(func(_ context.Context, q queue) error { started <- q; return nil })); err != nil {
		tb.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- c.Start(ctx) }()

	q := <-started
	requests := make([]reconcile.Request, objects)
	for i := range requests {
		requests[i].NamespacedName = types.NamespacedName{Namespace: fmt.Sprint("tenant-", i%20), Name: fmt.Sprint("cluster-", i)}
	}
	resync = func() {
		for _, req := range requests {
			q.Add(req)
		}
	}
	return resync, func() {
		cancel()
		if err := <-done; err != nil {
			tb.Error(err)
		}
	}
}

// outage fails every reconcile, for as many reasons as there are images.
func outage(images int, failures *atomic.Int64) reconcile.Func {
	return func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
		time.Sleep(50 * time.Millisecond)
		port := 32768 + failures.Add(1)%28000
		var n int
		for _, c := range req.Name {
			n += int(c)
		}
		return reconcile.Result{}, fmt.Errorf("look up release:4.%d for %s: read tcp 10.0.0.1:%d->10.0.0.2:443: connection reset", n%images, req, port)
	}
}

func backoff(longest time.Duration) workqueue.TypedRateLimiter[reconcile.Request] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Second, longest)
}

func TestOutageWritesFewLines(t *testing.T) {
	for _, images := range []int{1, 3, 5} {
		for _, longest := range []time.Duration{10 * time.Second, 1000 * time.Second} {
			synctest.Test(t, func(t *testing.T) {
				log, out := newLogger(throttle.Options{})
				var failures atomic.Int64
				resync, stop := start(t, fleet, controller.Options{Logger: log, Reconciler: outage(images, &failures), RateLimiter: backoff(longest)})
				resync()
				pass(10 * time.Minute)
				stop()
				pass(10 * time.Minute)

				entries := slices.DeleteFunc(out.entries(t), func(e entry) bool { return e.Level == "info" })
				t.Logf("%d images, backoff to %v: %d failures in %d error lines", images, longest, failures.Load(), len(entries))
				if len(entries) > 40 {
					t.Errorf("want at most 40 lines:\n%.4000s", out)
				}
				if got := errorsIn(entries); int64(got) != failures.Load() {
					t.Errorf("the log accounts for %d failures", got)
				}
			})
		}
	}
}

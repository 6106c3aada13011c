package logging

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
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

func TestOutageKeepsTheHeapFlat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := New(throttle.Options{}, zap.WriteTo(io.Discard))
		// These fail 27,000 times between the two readings, so a leak of 16 bytes for
		// each failure would be well over a tenth of the heap.
		const objects = 75
		resync, stop := start(t, objects, controller.Options{Logger: log, Reconciler: outage(5, new(atomic.Int64)), RateLimiter: backoff(50 * time.Second)})
		defer stop()
		resync()
		pass(time.Hour)
		early := liveHeap()
		pass(5 * time.Hour)
		late := liveHeap()
		t.Logf("heap: %d bytes after one hour, %d after six", early, late)
		if late > early+early/10 {
			t.Error("it grew by more than a tenth")
		}
	})
}

// healthy starts a controller whose reconciles each write so many lines, and
// returns a function that reconciles the fleet once.
func healthy(tb testing.TB, log logr.Logger, lines int) (round, stop func()) {
	var wg sync.WaitGroup
	resync, stop := start(tb, fleet, controller.Options{Logger: log, Reconciler: reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		defer wg.Done()
		for range lines {
			logr.FromContextOrDiscard(ctx).Info("working")
		}
		return reconcile.Result{}, nil
	})})
	return func() { wg.Add(fleet); resync(); wg.Wait() }, stop
}

// costPerItem returns the bytes and allocations of a reconcile while run performs rounds.
func costPerItem(run func() (rounds int)) (bytes, allocs float64) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	items := float64(fleet * run())
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc-before.TotalAlloc) / items, float64(after.Mallocs-before.Mallocs) / items
}

func TestHealthyItemCostsHalfTheBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		measure := func(log logr.Logger) float64 {
			round, stop := healthy(t, log, 0)
			defer stop()
			round()
			bytes, _ := costPerItem(func() int { round(); return 1 })
			return bytes
		}
		stock, lean := measure(zap.New(zap.WriteTo(io.Discard))), measure(New(throttle.Options{}, zap.WriteTo(io.Discard)))
		if lean > stock/2 {
			t.Errorf("an item costs %.0f bytes, and %.0f with the stock logger", lean, stock)
		}
	})
}

func BenchmarkItem(b *testing.B) {
	run := func(name string, log logr.Logger, lines int) {
		b.Run(fmt.Sprintf("%s/lines=%d", name, lines), func(b *testing.B) {
			round, stop := healthy(b, log, lines)
			defer stop()
			bytes, allocs := costPerItem(func() int {
				for b.Loop() {
					round()
				}
				return b.N
			})
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*fleet), "ns/item")
			b.ReportMetric(bytes, "B/item")
			b.ReportMetric(allocs, "allocs/item")
		})
	}
	for _, lines := range []int{0, 1, 10} {
		run("stock", zap.New(zap.WriteTo(io.Discard)), lines)
		run("lean", New(throttle.Options{}, zap.WriteTo(io.Discard)), lines)
	}
}

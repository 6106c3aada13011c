package bench

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	crossplane "github.com/crossplane/crossplane-runtime/v2/pkg/ratelimiter"
	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/logging"
)

var nothing reconcile.Reconciler = reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
	return reconcile.Result{}, nil
})

func fleet(n int) []reconcile.Request {
	keys := make([]reconcile.Request, n)
	for i := range keys {
		keys[i].Namespace, keys[i].Name = "clusters", fmt.Sprintf("cluster-%d", i)
	}
	return keys
}

// BenchmarkReconcile calls a wrapper directly, with a reconciler that does nothing.
func BenchmarkReconcile(b *testing.B) {
	for name, r := range map[string]reconcile.Reconciler{
		"Reconciler":         wrappers.Reconciler(newThrottle(logr.Discard(), 0), "bench", nothing),
		"crossplane-runtime": crossplane.NewReconciler("bench", nothing, crossplane.NewGlobal(1e9)),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			ctx, key := context.Background(), fleet(1)[0]
			for b.Loop() {
				if result, err := r.Reconcile(ctx, key); err != nil || !result.IsZero() {
					b.Fatal(result, err)
				}
			}
		})
	}
}

// The set-ups whose cost for one healthy item is compared.
var stacks = map[string]func(reconcile.Reconciler) controller.Options{
	"stock+zap": func(r reconcile.Reconciler) controller.Options {
		o := baseOptions(zap.New(zap.WriteTo(io.Discard)))
		o.Reconciler = r
		return o
	},
	"Controller+logging": func(r reconcile.Reconciler) controller.Options {
		log := logging.New(throttle.Options{}, zap.WriteTo(io.Discard))
		o, r := wrappers.Controller(newThrottle(log, 0), "bench", baseOptions(log), r)
		o.Reconciler = r
		return o
	},
}

// drive puts n items through a real controller, a fleet at a time.
func drive(stack func(reconcile.Reconciler) controller.Options, n int, begin func(), seen func(context.Context)) {
	var left atomic.Int64
	done := make(chan struct{})
	q, stop := start(stack(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		if seen(ctx); left.Add(-1) == 0 {
			done <- struct{}{}
		}
		return reconcile.Result{}, nil
	})), nil)
	defer stop()
	keys := fleet(375)
	for begin(); n > 0; n -= len(keys) {
		keys = keys[:min(n, len(keys))]
		left.Store(int64(len(keys)))
		for _, key := range keys {
			q.Add(key)
		}
		<-done
	}
}

func BenchmarkItem(b *testing.B) {
	for stack := range stacks {
		b.Run(stack, func(b *testing.B) {
			b.ReportAllocs()
			drive(stacks[stack], b.N, b.ResetTimer, func(context.Context) {})
		})
	}
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // pools keep their buffers for one more cycle
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// itemBytes returns the bytes allocated for one item, and those that its context
// pins if it is kept.
func itemBytes(stack string) (allocated, pinned float64) {
	const n = 7500
	kept := make(chan context.Context, n)
	var before, after runtime.MemStats
	drive(stacks[stack], n, func() { runtime.ReadMemStats(&before) }, func(ctx context.Context) { kept <- ctx })
	runtime.ReadMemStats(&after)
	with := liveHeap()
	for range n {
		<-kept
	}
	pinned = (with - liveHeap()) / n
	runtime.KeepAlive(kept)
	return float64(after.TotalAlloc-before.TotalAlloc) / n, pinned
}

func BenchmarkKeptContext(b *testing.B) {
	for stack := range stacks {
		b.Run(stack, func(b *testing.B) {
			var pinned float64
			for b.Loop() {
				_, pinned = itemBytes(stack)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(pinned, "B-pinned")
		})
	}
}

func TestCostOfAHealthyItem(t *testing.T) {
	r, ctx, key := wrappers.Reconciler(newThrottle(logr.Discard(), 0), "bench", nothing), context.Background(), fleet(1)[0]
	if n := testing.AllocsPerRun(1000, func() { must(r.Reconcile(ctx, key)) }); n > 1 {
		t.Errorf("Reconciler allocates %v times", n)
	}
	stock, _ := itemBytes("stock+zap")
	const zapBuffer = 1024
	if ours, pinned := itemBytes("Controller+logging"); ours > stock/2 || pinned >= zapBuffer {
		t.Errorf("%.0f bytes an item against the stock %.0f, and %.0f pinned", ours, stock, pinned)
	}
}

// holdAndRelease puts n keys on hold for an upstream, calls held, and lets them go.
func holdAndRelease(n int, before, held func()) {
	simulate(func() {
		keys, t, began := fleet(n), newThrottle(logr.Discard(), 0), time.Now()
		var left atomic.Int64
		left.Store(int64(n))
		done := make(chan struct{})
		o, r := wrappers.Controller(t, "bench", withUnnamedQueue(baseOptions(logr.Discard())), reconcile.Reconciler(
			reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
				return reconcile.Result{}, t.Do(ctx, "registry", func(context.Context) error {
					if time.Since(began) < time.Minute {
						return fmt.Errorf("%w, retry after 60s", errRefused)
					}
					if left.Add(-1) == 0 {
						close(done)
					}
					return nil
				})
			})))
		o.Reconciler = r
		q, stop := start(o, nil)
		defer stop()
		before()
		for i, key := range keys {
			// A few at a time, so that the inner queue's own tables stay small.
			if q.Add(key); i%25 == 0 {
				synctest.Wait()
			}
		}
		time.Sleep(time.Second)
		held()
		<-done
		runtime.KeepAlive(keys)
	})
}

func bytesPerWaitingKey(n int) (bytes float64) {
	holdAndRelease(n, func() { bytes = -liveHeap() }, func() { bytes += liveHeap() })
	return bytes / float64(n)
}

func BenchmarkWaitingKeys(b *testing.B) {
	for _, n := range []int{375, 3750, 37_500, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				holdAndRelease(n, func() {}, func() {})
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n), "µs/key")
			b.ReportMetric(bytesPerWaitingKey(n), "B/key")
		})
	}
}

func TestMemoryOfAWaitingKey(t *testing.T) {
	for _, n := range []int{3750, 37_500, 100_000} {
		if bytes := bytesPerWaitingKey(n); bytes > 300 || bytes < 50 {
			t.Errorf("%.0f bytes for each of %d keys", bytes, n)
		}
	}
}

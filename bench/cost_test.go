package bench

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"sync/atomic"
	"testing"

	crossplane "github.com/crossplane/crossplane-runtime/v2/pkg/ratelimiter"
	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/logging"
)

var nothing reconcile.Reconciler = reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
	return reconcile.Result{}, nil
})

func clusters(n int) []reconcile.Request {
	keys := make([]reconcile.Request, n)
	for i := range keys {
		keys[i].Namespace, keys[i].Name = "clusters", fmt.Sprintf("cluster-%d", i)
	}
	return keys
}

func tenWorkers(log logr.Logger) controller.Options {
	return controller.Options{MaxConcurrentReconciles: 10, RateLimiter: oneToTenSeconds(), Logger: log}
}

func unwrapped(log logr.Logger, r reconcile.Reconciler) controller.Options {
	o := tenWorkers(log)
	o.Reconciler = r
	return o
}

// neverWaits is crossplane-runtime's wrapper with a rate that no benchmark reaches.
func neverWaits(r reconcile.Reconciler) reconcile.Reconciler {
	return crossplane.NewReconciler("bench", r, crossplane.NewGlobal(1e9))
}

// BenchmarkReconcile calls a wrapper directly, with a reconciler that does nothing.
func BenchmarkReconcile(b *testing.B) {
	for name, r := range map[string]reconcile.Reconciler{
		"Reconciler":         wrappers.Reconciler(sim.NewThrottle(logr.Discard(), 0), "bench", nothing),
		"crossplane-runtime": neverWaits(nothing),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			ctx, key := context.Background(), clusters(1)[0]
			for b.Loop() {
				if result, err := r.Reconcile(ctx, key); err != nil || !result.IsZero() {
					b.Fatal(result, err)
				}
			}
		})
	}
}

// A stack is a controller around a reconciler.
type stack func(reconcile.Reconciler) controller.Options

// stacks has two pairs to compare: the wrappers with no logger, and whole set-ups with theirs.
var stacks = map[string]stack{
	"crossplane-runtime": func(r reconcile.Reconciler) controller.Options { return unwrapped(logr.Discard(), neverWaits(r)) },
	"Controller": func(r reconcile.Reconciler) controller.Options {
		return wrap(sim.NewThrottle(logr.Discard(), 0), tenWorkers(logr.Discard()), r)
	},
	"stock+zap": func(r reconcile.Reconciler) controller.Options { return unwrapped(zap.New(zap.WriteTo(io.Discard)), r) },
	"Controller+logging": func(r reconcile.Reconciler) controller.Options {
		log := logging.New(throttle.Options{}, zap.WriteTo(io.Discard))
		return wrap(sim.NewThrottle(log, 0), tenWorkers(log), r)
	},
}

// drive puts n items through a real controller, a fleet at a time.
func drive(s stack, n int, begin func(), seen func(context.Context)) {
	var left atomic.Int64
	done := make(chan struct{})
	q, stop := sim.Start(s(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		if seen(ctx); left.Add(-1) == 0 {
			done <- struct{}{}
		}
		return reconcile.Result{}, nil
	})))
	defer stop()
	keys := clusters(375)
	for begin(); n > 0; n -= len(keys) {
		keys = keys[:min(n, len(keys))]
		left.Store(int64(len(keys)))
		for _, key := range keys {
			q.Add(key)
		}
		<-done
	}
}

// BenchmarkItem is the cost of one healthy item, from its event to the end of its reconcile.
func BenchmarkItem(b *testing.B) {
	for name, s := range stacks {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			drive(s, b.N, b.ResetTimer, func(context.Context) {})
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

// BenchmarkKeptContext is the memory that a reconcile's context pins, if something keeps it.
func BenchmarkKeptContext(b *testing.B) {
	const n = 7500
	for _, name := range []string{"stock+zap", "Controller+logging"} {
		sim.Report(b, name, func() sim.Figures {
			kept := make(chan context.Context, n)
			drive(stacks[name], n, func() {}, func(ctx context.Context) { kept <- ctx })
			with := liveHeap()
			for range n {
				<-kept
			}
			defer runtime.KeepAlive(kept)
			return sim.Figures{"B-pinned": (with - liveHeap()) / n}
		})
	}
}

package bench

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	crossplane "github.com/crossplane/crossplane-runtime/v2/pkg/ratelimiter"
	"github.com/go-logr/logr"
	"k8s.io/client-go/util/workqueue"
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

// A stack starts so many workers around a reconciler.
type stack func(workers int, r reconcile.Reconciler) (q sim.Queue, stop func())

// stacks come in groups to compare, each with its peers first: controllers with no logger, controllers
// whose reconciles send one request, client-go's own loop, and whole set-ups with their loggers.
var stacks = []struct {
	name  string
	start stack
}{
	{"stock", func(workers int, r reconcile.Reconciler) (sim.Queue, func()) {
		return start(workers, unwrapped(logr.Discard(), r))
	}},
	{"crossplane-runtime", func(workers int, r reconcile.Reconciler) (sim.Queue, func()) {
		return start(workers, unwrapped(logr.Discard(), neverWaits(r)))
	}},
	{"Controller", func(workers int, r reconcile.Reconciler) (sim.Queue, func()) {
		return startWrapped(sim.NewThrottle(logr.Discard(), 0), workers, logr.Discard(), r)
	}},
	{"Reconciler", func(workers int, r reconcile.Reconciler) (sim.Queue, func()) {
		return start(workers, unwrapped(logr.Discard(), wrappers.Reconciler(sim.NewThrottle(logr.Discard(), 0), "bench", r)))
	}},

	{"stock+request", func(workers int, r reconcile.Reconciler) (sim.Queue, func()) {
		return start(workers, unwrapped(logr.Discard(), afterRequest(instant, r)))
	}},
	{"crossplane-runtime+request", func(workers int, r reconcile.Reconciler) (sim.Queue, func()) {
		return start(workers, unwrapped(logr.Discard(), neverWaits(afterRequest(instant, r))))
	}},
	{"Controller+Transport", func(workers int, r reconcile.Reconciler) (sim.Queue, func()) {
		t := sim.NewThrottle(logr.Discard(), 0)
		return startWrapped(t, workers, logr.Discard(), afterRequest(wrappers.Transport(t, instant), r))
	}},

	{"workqueue", func(workers int, r reconcile.Reconciler) (sim.Queue, func()) { return startLoop(nil, workers, r) }},
	{"Queue", func(workers int, r reconcile.Reconciler) (sim.Queue, func()) {
		return startLoop(sim.NewThrottle(logr.Discard(), 0), workers, r)
	}},

	{"stock+zap", withZap},
	{"Controller+logging", withLogging},
}

func withZap(workers int, r reconcile.Reconciler) (sim.Queue, func()) {
	return start(workers, unwrapped(zap.New(zap.WriteTo(io.Discard)), r))
}

func withLogging(workers int, r reconcile.Reconciler) (sim.Queue, func()) {
	log := logging.New(throttle.Options{}, zap.WriteTo(io.Discard))
	return startWrapped(sim.NewThrottle(log, 0), workers, log, r)
}

func start(workers int, o controller.Options) (sim.Queue, func()) {
	o.MaxConcurrentReconciles = workers
	return sim.Start(o)
}

func startWrapped(t *throttle.Throttle, workers int, log logr.Logger, r reconcile.Reconciler) (sim.Queue, func()) {
	o := tenWorkers(log)
	o.MaxConcurrentReconciles = workers
	return sim.Start(wrap(t, o, r))
}

// startLoop runs client-go's usual workers on its classic queue, which a nil throttle leaves as it is.
func startLoop(t *throttle.Throttle, workers int, r reconcile.Reconciler) (sim.Queue, func()) {
	config := workqueue.TypedRateLimitingQueueConfig[reconcile.Request]{Name: "bench"}
	q := wrappers.Queue(t, "bench", workqueue.NewTypedRateLimitingQueueWithConfig(oneToTenSeconds(), config))
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for key, shutdown := q.Get(); !shutdown; key, shutdown = q.Get() {
				_, err := r.Reconcile(wrappers.ItemContext(context.Background(), q, key), key)
				q.Report(key, err)
				q.Forget(key)
				q.Done(key)
			}
		})
	}
	return q, func() { q.ShutDown(); running.Wait() }
}

// instant is an upstream that serves every request at once.
var instant http.RoundTripper = sim.RoundTripper(func(req *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: http.NoBody, Request: req}, nil
})

// afterRequest sends one request, with a registry client's usual headers, ahead of r.
func afterRequest(client http.RoundTripper, r reconcile.Reconciler) reconcile.Reconciler {
	return reconcile.Func(func(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
		req := must(http.NewRequestWithContext(ctx, http.MethodGet, "https://registry.test/v2/"+key.Name+"/tags/list", nil))
		req.Header.Set("Accept", "application/json")
		req.Header.Set("Authorization", "Bearer token")
		req.Header.Set("User-Agent", "bench")
		sim.Check(must(client.RoundTrip(req)).Body.Close())
		return r.Reconcile(ctx, key)
	})
}

// drive puts n items through a real controller, a fleet at a time.
func drive(s stack, workers, n int, begin func(), seen func(context.Context)) {
	var left atomic.Int64
	done := make(chan struct{})
	q, stop := s(workers, reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		if seen(ctx); left.Add(-1) == 0 {
			done <- struct{}{}
		}
		return reconcile.Result{}, nil
	}))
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
	for _, workers := range []int{1, 10, 200} {
		for _, s := range stacks {
			b.Run(fmt.Sprintf("workers=%d/%s", workers, s.name), func(b *testing.B) {
				b.ReportAllocs()
				drive(s.start, workers, b.N, b.ResetTimer, func(context.Context) {})
			})
		}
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
	for name, s := range map[string]stack{"stock+zap": withZap, "Controller+logging": withLogging} {
		sim.Report(b, name, func() sim.Figures {
			kept := make(chan context.Context, n)
			drive(s, 10, n, func() {}, func(ctx context.Context) { kept <- ctx })
			with := liveHeap()
			for range n {
				<-kept
			}
			defer runtime.KeepAlive(kept)
			return sim.Figures{"B-pinned": (with - liveHeap()) / n}
		})
	}
}

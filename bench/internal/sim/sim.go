// Package sim runs real controllers in virtual time, and reports what they did as benchmarks.
// A benchmark has no *testing.T to fail from there, so a fault in a set-up panics.
package sim

import (
	"context"
	"net/http"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// Queue is a controller's workqueue.
type Queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// RoundTripper is a function that serves as an [http.RoundTripper].
type RoundTripper func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f RoundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// Run calls f in virtual time.
func Run(f func()) {
	synctest.Test(new(testing.T), func(*testing.T) { f() })
}

// NewThrottle has no options, but for where its logs and metrics go. The seed is for its jitter.
func NewThrottle(log logr.Logger, seed uint64) *throttle.Throttle {
	t, err := throttle.New(throttle.Options{Logger: log, Registerer: prometheus.NewRegistry()})
	Check(err)
	engine.Of(t).Seed(seed)
	return t
}

// NewQueue builds controller-runtime's default queue without its metrics, which tick twice
// a second and would be most of the work in a run of several hours.
func NewQueue(_ string, limiter workqueue.TypedRateLimiter[reconcile.Request]) Queue {
	return priorityqueue.New("", func(o *priorityqueue.Opts[reconcile.Request]) { o.RateLimiter = limiter })
}

// Start runs a controller until stop is called.
func Start(o controller.Options) (q Queue, stop func()) {
	o.SkipNameValidation = new(true)
	c, err := controller.NewUnmanaged("bench", o)
	Check(err)
	started := make(chan Queue, 1)
	Check(c.Watch(source.Func(func(_ context.Context, q Queue) error {
		started <- q
		return nil
	})))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { Check(c.Start(ctx)) })
	return <-started, func() { cancel(); running.Wait() }
}

// Parallel returns f(0) to f(n-1), using every core.
func Parallel[T any](n uint64, f func(uint64) T) []T {
	// A simulation makes much garbage on a small heap, so the default would collect all the time.
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	results := make([]T, n)
	var taken atomic.Uint64
	var running sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		running.Go(func() {
			for i := taken.Add(1) - 1; i < n; i = taken.Add(1) - 1 {
				results[i] = f(i)
			}
		})
	}
	running.Wait()
	return results
}

// Figures are a simulation's results, by unit.
type Figures map[string]float64

// Report gives a simulation's figures as a sub-benchmark. Real time says nothing about them,
// so measure runs once, whatever -benchtime asks for and whatever count of iterations is printed.
func Report(b *testing.B, name string, measure func() Figures) {
	measure = sync.OnceValue(measure)
	b.Run(name, func(b *testing.B) {
		b.ReportMetric(0, "ns/op")
		for unit, value := range measure() {
			b.ReportMetric(value, unit)
		}
	})
}

// Check panics if there is an error.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

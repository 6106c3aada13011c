package bench

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
)

// BenchmarkKeys shows how cost grows with the number of keys. The figures for each key should stay level.
// Healthy keys are served at once. Held keys wait for an upstream that refuses for a minute.
func BenchmarkKeys(b *testing.B) {
	for name, outage := range map[string]time.Duration{"healthy": 0, "held": time.Minute} {
		for _, n := range []int{1000, 10_000, 100_000} {
			b.Run(fmt.Sprintf("%s/%d", name, n), func(b *testing.B) {
				for b.Loop() {
					passKeys(n, outage, func() {}, func() {})
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n), "µs/key")

				var before, after float64
				passKeys(n, outage, func() { before = liveHeap() }, func() { after = liveHeap() })
				b.ReportMetric((after-before)/float64(n), "B/key")
			})
		}
	}
}

// passKeys puts n keys that make one guarded call through a controller. It calls before
// ahead of the first event, and after when every key has either run or been held.
func passKeys(n int, outage time.Duration, before, after func()) {
	sim.Run(func() {
		keys, t, began := clusters(n), sim.NewThrottle(logr.Discard(), 0), time.Now()
		var served atomic.Int64
		done := make(chan struct{})
		call := func(context.Context) error {
			if time.Since(began) < outage {
				return fmt.Errorf("%w, retry after %gs", errRefused, outage.Seconds())
			}
			if served.Add(1) == int64(n) {
				close(done)
			}
			return nil
		}
		o := tenWorkers(logr.Discard())
		o.NewQueue = sim.NewQueue
		q, stop := sim.Start(wrap(t, o, reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, t.Do(ctx, "registry", call)
		})))
		defer stop()
		before()
		for i, key := range keys {
			// A few at a time, so that the workqueue's own tables stay small.
			if q.Add(key); i%25 == 0 {
				synctest.Wait()
			}
		}
		time.Sleep(time.Second)
		after()
		<-done
		runtime.KeepAlive(keys)
	})
}

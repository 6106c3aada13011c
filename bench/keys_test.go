package bench

import (
	"context"
	"fmt"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
)

// troubles are the upstreams that BenchmarkKeys meets. With all but the first, nearly every key has to wait.
var troubles = []struct {
	name   string
	server func() Server
}{
	{"healthy", until(0)},
	{"limited", limit(50, 50)},
	{"open", until(600)},
	{"retry-after", func() Server { return func(c Call) (bool, float64) { return c.T >= 60, 60 - c.T } }},
}

// BenchmarkKeys shows how cost grows with the number of keys, in one namespace and with a namespace for each.
// The figures for each key should stay level.
func BenchmarkKeys(b *testing.B) {
	for _, trouble := range troubles {
		for _, namespaces := range []string{"one-namespace", "namespace-each"} {
			for _, n := range []int{1000, 10_000, 100_000} {
				b.Run(fmt.Sprintf("%s/%s/%d", trouble.name, namespaces, n), func(b *testing.B) {
					keys := clusters(n)
					if namespaces == "namespace-each" {
						for i := range keys {
							keys[i].Namespace = keys[i].Name
						}
					}
					reportKeys(b, keys, trouble.server)
				})
			}
		}
	}
}

func reportKeys(b *testing.B, keys []reconcile.Request, server func() Server) {
	for b.Loop() {
		passKeys(keys, server(), func() {}, func() {})
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*len(keys)), "µs/key")

	var before, after float64
	calls := passKeys(keys, server(), func() { before = liveHeap() }, func() { after = liveHeap() })
	b.ReportMetric((after-before)/float64(len(keys)), "B/key")
	b.ReportMetric(float64(calls)/float64(len(keys)), "calls/key")
}

// passKeys puts keys that make one guarded call through a controller, and counts the calls. It calls
// before ahead of the first event, and after when every key has either run or begun to wait.
func passKeys(keys []reconcile.Request, server Server, before, after func()) (calls int) {
	sim.Run(func() {
		t, began := sim.NewThrottle(logr.Discard(), 0), time.Now()
		var mu sync.Mutex
		left, done := len(keys), make(chan struct{})
		call := func(context.Context) error {
			mu.Lock()
			defer mu.Unlock()
			calls++
			ok, hint := server(Call{T: time.Since(began).Seconds()})
			if !ok {
				return refusal(hint)
			}
			if left--; left == 0 {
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
	})
	return calls
}

func refusal(hint float64) error {
	if hint > 0 {
		return fmt.Errorf("%w, retry after %gs", errRefused, math.Ceil(hint))
	}
	return errRefused
}

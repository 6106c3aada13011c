package bench

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

func TestMain(m *testing.M) {
	ctrllog.SetLogger(logr.Discard())
	goleak.VerifyTestMain(m)
}

// simulate runs f in virtual time. synctest wants a *testing.T, which a benchmark
// does not have, so f reports through its results or by panicking.
func simulate(f func()) {
	synctest.Test(new(testing.T), func(*testing.T) { f() })
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// start runs a real controller with the keys queued, until stop is called.
func start(o controller.Options, keys []reconcile.Request) (q queue, stop func()) {
	c := must(controller.NewUnmanaged("bench", o))
	started := make(chan queue, 1)
	check(c.Watch(source.Func(func(_ context.Context, q queue) error {
		for _, key := range keys {
			q.Add(key)
		}
		started <- q
		return nil
	})))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { check(c.Start(ctx)) })
	return <-started, func() { cancel(); running.Wait() }
}

func check(err error) { must(0, err) }

// lineCounter is a log sink that counts the lines written at the default level.
type lineCounter struct{ atomic.Int64 }

func (*lineCounter) Init(logr.RuntimeInfo)            {}
func (*lineCounter) Enabled(level int) bool           { return level == 0 }
func (c *lineCounter) Info(int, string, ...any)       { c.Add(1) }
func (c *lineCounter) Error(error, string, ...any)    { c.Add(1) }
func (c *lineCounter) WithValues(...any) logr.LogSink { return c }
func (c *lineCounter) WithName(string) logr.LogSink   { return c }

// giveUp is the multiple of the floor at which a run is stopped.
const giveUp = 20

type result struct {
	ratio         float64 // time over floor; giveUp if it did not finish
	lines         int
	done, refused []time.Duration
}

func run(s scenario, c contender, seed uint64) (r result) {
	simulate(func() {
		w, lines := newWorld(s, seed), &lineCounter{}
		o := baseOptions(logr.New(lines))
		o.MaxConcurrentReconciles = cmp.Or(s.workers, workers)
		_, stop := start(c.setUp(w, o), w.keys())
		r.ratio = w.await()
		if s.twoHosts {
			time.Sleep(time.Until(w.began.Add(time.Hour)))
		}
		stop()
		r.lines, r.done, r.refused = int(lines.Load()), w.done, w.refused
	})
	return r
}

// await waits for the fleet to finish, and returns time over floor.
func (w *world) await() float64 {
	select {
	case <-w.finished:
	case <-time.After(max(giveUp*w.floor(), w.patience)):
	}
	return float64(time.Since(w.began)) / float64(w.floor())
}

// runAll returns f(0) to f(n-1), using every core.
func runAll[T any](n int, f func(seed uint64) T) []T {
	results := make([]T, n)
	var next atomic.Int64
	var running sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		running.Go(func() {
			for i := next.Add(1) - 1; i < int64(n); i = next.Add(1) - 1 {
				results[i] = f(uint64(i))
			}
		})
	}
	running.Wait()
	return results
}

// summary holds medians over seeds.
type summary struct {
	ratio          float64
	refused, lines int
}

func measure(s scenario, c contender, seeds int) summary {
	results := runAll(seeds, func(seed uint64) result { return run(s, c, seed) })
	return summary{
		ratio:   quantile(results, 0.5, func(r result) float64 { return r.ratio }),
		refused: quantile(results, 0.5, func(r result) int { return len(r.refused) }),
		lines:   quantile(results, 0.5, func(r result) int { return r.lines }),
	}
}

func quantile[T any, V cmp.Ordered](all []T, q float64, of func(T) V) V {
	values := make([]V, len(all))
	for i, v := range all {
		values[i] = of(v)
	}
	slices.Sort(values)
	return values[min(int(q*float64(len(values))), len(values)-1)]
}

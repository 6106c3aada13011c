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
	"github.com/go-logr/logr/funcr"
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
	longest       time.Duration // that a timed object waited, or was given to
	gaveUp        bool
	ratio         float64 // longest over the floor
	lines         int
	done, refused []time.Duration
}

func run(s scenario, c contender, seed uint64) (r result) {
	simulate(func() {
		w, lines := newWorld(s, seed), &lineCounter{}
		o := baseOptions(logr.New(lines))
		if s.trace != nil {
			o.Logger = funcr.New(func(_, line string) { s.trace(w.now(), "log "+line) }, funcr.Options{})
		}
		o.MaxConcurrentReconciles = cmp.Or(s.workers, workers)
		q, stop := start(c.setUp(w, o), w.keys())
		ctx, cancel := context.WithCancel(context.Background())
		var events sync.WaitGroup
		events.Go(func() { w.sendEvents(ctx, q) })
		r.longest, r.gaveUp = w.await(cmp.Or(s.patience, giveUp*s.floor()))
		if s.twoHosts {
			time.Sleep(time.Until(w.began.Add(time.Hour)))
		}
		cancel()
		events.Wait()
		stop()
		r.ratio = float64(r.longest) / float64(s.floor())
		r.lines, r.done, r.refused = int(lines.Load()), w.done, w.refused
	})
	return r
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
	longest        time.Duration
	ratio          float64
	refused, lines int
}

func measure(s scenario, c contender, seeds int) summary {
	return summarize(runAll(seeds, func(seed uint64) result { return run(s, c, seed) }))
}

func summarize(results []result) summary {
	return summary{
		longest: quantile(results, 0.5, func(r result) time.Duration { return r.longest }),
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

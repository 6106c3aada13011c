package wrappers_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/imagecache"
)

var cancelling = throttle.Options{CancelContext: true}

// waiters are goroutines that each wait for the context of the reconcile that started them.
type waiters struct{ atomic.Int64 }

func (w *waiters) start(ctx context.Context) {
	w.Add(1)
	go func() {
		defer w.Add(-1)
		ticker := time.NewTicker(30 * time.Minute)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
			case <-ctx.Done():
				return
			}
		}
	}()
}

// leaks is work that starts a waiter and takes a second.
func (w *waiters) leaks(ctx context.Context, _ string) error {
	w.start(ctx)
	time.Sleep(time.Second)
	return nil
}

func TestCancelContextEndsAContextWithItsReconcile(t *testing.T) {
	each(t, everyWrapper, cancelling, func(t *testing.T, r *rig) {
		var w waiters
		r.start("pods", 3, func(ctx context.Context, key string) error {
			_ = w.leaks(ctx, key)
			switch key {
			case "fails":
				return errOrdinary
			case "panics":
				panic("on purpose")
			}
			return nil
		}).add("succeeds", "fails", "panics")
		pass(time.Second - time.Millisecond)
		equal(t, "waiters while the reconciles run", w.Load(), 3)
		pass(time.Millisecond)
		equal(t, "waiters once they have ended", w.Load(), 0)
	})
}

func TestAContextOutlivesItsReconcileUnlessCancellingIsInForce(t *testing.T) {
	cases(t, map[string]throttle.Options{
		"by default":             defaults,
		"while observing":        {CancelContext: true, Observe: true},
		"for another controller": {Controllers: map[string]throttle.ControllerOptions{"nodes": {CancelContext: true}}},
		"with an exception":      must(cancelling.WithData(map[string]string{"THROTTLE_CONTROLLER": "pods:cancel-context=false"})),
	}, func(t *testing.T, o throttle.Options) {
		each(t, everyWrapper, o, func(t *testing.T, r *rig) {
			var w waiters
			r.start("pods", 1, w.leaks).add("a")
			pass(time.Hour)
			equal(t, "waiters", w.Load(), 1)
		})
	})
}

func TestCancelContextCanBeTurnedOnForOneRunningController(t *testing.T) {
	each(t, everyWrapper, defaults, func(t *testing.T, r *rig) {
		var pods, nodes waiters
		loops := []*loop{r.start("pods", 1, pods.leaks), r.start("nodes", 1, nodes.leaks)}
		must(0, r.Update(throttle.Options{Controllers: map[string]throttle.ControllerOptions{"pods": {CancelContext: true}}}))
		for _, l := range loops {
			l.add("a")
		}
		pass(time.Minute)
		equal(t, "waiters of pods", pods.Load(), 0)
		equal(t, "waiters of nodes", nodes.Load(), 1)
	})
}

func TestCancelContextThroughManager(t *testing.T) {
	withOperator(t, cancelling, manager.Options{}, func(t *testing.T, r *operatorRig) {
		var pods, nodes waiters
		mgr := wrappers.Manager(r.Throttle, r.mgr, wrappers.Except("nodes"))
		r.build(mgr, "pods", workerForEachKey, r.requests("pods", pods.leaks))
		r.build(mgr, "nodes", workerForEachKey, r.requests("nodes", nodes.leaks))
		r.run(time.Minute)
		r.wantFinished("pods", "nodes")
		equal(t, "waiters of pods", pods.Load(), 0)
		equal(t, "waiters of nodes", nodes.Load(), backlogSize)
	})
}

func TestDoneCancelsEveryContextOfItsItemAndNoOther(t *testing.T) {
	once(t, cancelling, func(t *testing.T, r *rig) {
		q := wrappers.Queue(r.Throttle, "pods", workqueue.NewTypedRateLimitingQueue(slowBackoff()))
		defer q.ShutDown()
		q.Add("a")
		q.Add("b")
		a, _ := q.Get()
		b, _ := q.Get()
		first, second := wrappers.ItemContext(t.Context(), q, a), wrappers.ItemContext(t.Context(), q, a)
		other := wrappers.ItemContext(t.Context(), q, b)
		q.Report(a, nil)
		equal(t, "after Report", first.Err(), nil)
		q.Done(a)
		equal(t, "the first context", first.Err(), context.Canceled)
		equal(t, "the second context", second.Err(), context.Canceled)
		equal(t, "the other item's context", other.Err(), nil)
		equal(t, "the context of an item that is done", wrappers.ItemContext(t.Context(), q, a), t.Context())
		q.Done(b)
	})
}

func TestASharedImageFetchSurvivesTheReconcileThatBeganIt(t *testing.T) {
	each(t, everyWrapper, cancelling, func(t *testing.T, r *rig) {
		var fetches atomic.Int64
		cache := imagecache.New(r.Throttle, "releases", func(ctx context.Context, _ string, _ []byte) (string, error) {
			fetches.Add(1)
			time.Sleep(10 * time.Second)
			return "4.19", ctx.Err()
		})
		defer cache.Close()
		r.start("clusters", 2, func(ctx context.Context, key string) error {
			if key == "leaves" {
				go func() { _, _ = cache.Lookup(ctx, "registry.test/release:latest", nil) }()
				time.Sleep(2 * time.Second)
				return nil
			}
			if version, err := cache.Lookup(ctx, "registry.test/release:latest", nil); version != "4.19" {
				return errors.Join(errOrdinary, err)
			}
			return nil
		}).trickle(time.Second, "leaves", "stays")
		pass(time.Minute)
		stays := only(t, r.ran("stays"))
		equal(t, "the error of the key that stayed", stays.err, nil)
		equal(t, "its wait", stays.took, 9*time.Second)
		equal(t, "fetches", fetches.Load(), 1)
	})
}

const leakLine = "seems to leak memory"

// churn sends events for the keys in turn, for a time. The collector runs when it would
// in a quiet process: soon after the start, and then every two minutes.
func churn(l *loop, keys []string, gap, total time.Duration) {
	began, collectAt := time.Now(), 30*time.Second
	for i := 0; time.Since(began) < total; i++ {
		l.trickle(gap, keys[i%len(keys)])
		if time.Since(began) >= collectAt {
			runtime.GC()
			collectAt += 2 * time.Minute
		}
	}
}

func (r *rig) liveContexts(t *testing.T) int {
	t.Helper()
	synctest.Wait()
	runtime.GC()
	live := only(t, r.Status().Controllers).LiveContexts
	equal(t, "the gauge", int(metric(r.registry, "live_contexts", "pods")), live)
	return live
}

func TestALeakIsCountedAndLoggedOnceWithinFiveMinutes(t *testing.T) {
	each(t, everyWrapper, defaults, func(t *testing.T, r *rig) {
		var w waiters
		l := r.start("pods", 10, w.leaks)
		churn(l, keys(375, "k"), 500*time.Millisecond, 5*time.Minute)
		equal(t, "lines with the flag", r.logged("set --throttle-cancel-context"), 1)
		equal(t, "lines with the controller", r.logged(`"controller"="pods" "liveContexts"=`), 1)
		churn(l, keys(375, "k"), time.Second, 10*time.Minute)
		equal(t, "lines", r.logged(leakLine), 1)
		equal(t, "live contexts", r.liveContexts(t), int(w.Load()))
	})
}

func TestOtherLeaksAreFound(t *testing.T) {
	type leak struct {
		keys        int
		gap, within time.Duration
		oneIn       int64 // so many reconciles leaks
	}
	cases(t, map[string]leak{
		"one key":              {1, 2 * time.Second, 12 * time.Minute, 1},
		"a slow one":           {20, 10 * time.Second, time.Hour, 1},
		"a busy controller":    {375, 10 * time.Millisecond, 8 * time.Minute, 1},
		"one reconcile in ten": {50, 200 * time.Millisecond, 15 * time.Minute, 10},
	}, func(t *testing.T, c leak) {
		once(t, defaults, func(t *testing.T, r *rig) {
			var runs atomic.Int64
			churn(r.start("pods", 1, func(ctx context.Context, _ string) error {
				if runs.Add(1)%c.oneIn == 0 {
					context.AfterFunc(ctx, func() {}) // the manager's context holds on to it
				}
				return nil
			}), keys(c.keys, "k"), c.gap, c.within)
			equal(t, "lines", r.logged(leakLine), 1)
		})
	})
}

func TestALeakThatCancellingDoesNotCureGetsOtherAdvice(t *testing.T) {
	once(t, cancelling, func(t *testing.T, r *rig) {
		var kept []context.Context
		churn(r.start("pods", 1, func(ctx context.Context, _ string) error {
			kept = append(kept, ctx)
			return nil
		}), keys(10, "k"), 500*time.Millisecond, 5*time.Minute)
		equal(t, "lines", r.logged(leakLine), 1)
		equal(t, "lines that point to a profile", r.logged("heap profile"), 1)
	})
}

func TestCancelContextCuresTheLeak(t *testing.T) {
	each(t, everyWrapper, cancelling, func(t *testing.T, r *rig) {
		var w waiters
		churn(r.start("pods", 10, w.leaks), keys(375, "k"), 500*time.Millisecond, 10*time.Minute)
		pass(time.Second)
		equal(t, "lines", r.logged(leakLine), 0)
		equal(t, "live contexts", r.liveContexts(t), 0)
	})
}

func TestABoundedNumberOfContextsIsNoLeak(t *testing.T) {
	type keeper = func(ctx context.Context, key string)
	nothing := func() keeper { return func(context.Context, string) {} }
	firstOfEachKey := func() keeper {
		var kept sync.Map
		return func(ctx context.Context, key string) { kept.LoadOrStore(key, ctx) }
	}
	lastOfEachKey := func() keeper {
		var kept sync.Map
		return func(ctx context.Context, key string) { kept.Store(key, ctx) }
	}
	last := func(n int) func() keeper {
		return func() keeper {
			ring, next := make([]context.Context, n), 0
			return func(ctx context.Context, _ string) { ring[next], next = ctx, (next+1)%n }
		}
	}
	forAMinute := func() keeper {
		return func(ctx context.Context, _ string) { time.AfterFunc(time.Minute, func() { _ = ctx.Err() }) }
	}
	type program struct {
		keep func() keeper
		keys int
		gap  time.Duration
	}
	cases(t, map[string]program{
		"none":                                {nothing, 375, 100 * time.Millisecond},
		"the first of each key of a backlog":  {firstOfEachKey, 2000, 500 * time.Millisecond},
		"the last of each key of a backlog":   {lastOfEachKey, 1000, 500 * time.Millisecond},
		"the last 200, in a slow controller":  {last(200), 10, 3 * time.Second},
		"the last 1000, in a busy controller": {last(1000), 10, 50 * time.Millisecond},
		"each for a minute":                   {forAMinute, 10, 100 * time.Millisecond},
	}, func(t *testing.T, p program) {
		once(t, defaults, func(t *testing.T, r *rig) {
			keep := p.keep()
			churn(r.start("pods", 1, func(ctx context.Context, key string) error {
				keep(ctx, key)
				return nil
			}), keys(p.keys, "k"), p.gap, 30*time.Minute)
			equal(t, "lines", r.logged(leakLine), 0)
		})
	})
}

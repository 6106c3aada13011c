package wrappers_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func starts(runs []run) string {
	var times []time.Duration
	for _, x := range runs {
		times = append(times, x.at.Round(time.Millisecond))
	}
	return fmt.Sprint(times)
}

func TestPauseSpacesStarts(t *testing.T) {
	each(t, everyKind, throttle.Options{Pause: time.Second}, func(t *testing.T, r *rig) {
		r.start("c", 5, takes(10*time.Second)).add(keys("k", 4)...)
		r.start("other", 1, takes(0)).add("other")
		pass(time.Minute)
		equal(t, "starts", starts(r.ran("k")), "[0s 1s 2s 3s]")
		equal(t, "start in another controller", starts(r.ran("other")), "[0s]")
	})
}

func TestPauseRestsAWorker(t *testing.T) {
	each(t, everyKind, throttle.Options{Pause: time.Second}, func(t *testing.T, r *rig) {
		r.start("c", 1, takes(3*time.Second)).add(keys("k", 3)...)
		pass(time.Minute)
		equal(t, "starts", starts(r.ran("k")), "[0s 4s 8s]")
	})
}

func TestQPSSpansControllers(t *testing.T) {
	each(t, everyKind, throttle.Options{QPS: 0.5, Burst: 2}, func(t *testing.T, r *rig) {
		r.start("a", 5, takes(0)).add(keys("a", 3)...)
		r.start("b", 5, takes(0)).add(keys("b", 2)...)
		pass(time.Minute)
		equal(t, "starts", starts(r.ran("")), "[0s 0s 2s 4s 6s]")
	})
}

func TestTurnsDoNotBunchUpBehindTheCap(t *testing.T) {
	each(t, everyKind, throttle.Options{QPS: 1, MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		r.start("hog", 1, takes(10*time.Second)).add("hog")
		pass(time.Millisecond)
		r.start("c", 5, takes(0)).add(keys("k", 3)...)
		pass(time.Minute)
		equal(t, "starts", starts(r.ran("k")), "[10s 11s 12s]")
	})
}

func TestOverrides(t *testing.T) {
	o := throttle.Options{Workers: 2, Controllers: map[string]throttle.ControllerOptions{
		"nodepool": {Workers: 3, Pause: time.Millisecond}, "nodepoll": {Workers: 1},
	}}
	once(t, o, func(t *testing.T, r *rig) {
		nodepool, plain := r.start("nodepool", 10, takes(time.Second)), r.start("plain", 10, takes(time.Second))
		nodepool.add(keys("n", 4)...)
		plain.add(keys("p", 4)...)
		pass(time.Minute)
		equal(t, "overridden", starts(r.ran("n")), "[0s 1ms 2ms 1.001s]")
		equal(t, "not overridden", starts(r.ran("p")), "[0s 0s 1s 1s]")
		equal(t, "warnings", r.logged("names no controller"), 1)
		equal(t, "with the nearest name", r.logged(`"override"="nodepoll" "nearest"="nodepool"`), 1)
	})
}

func TestWaitingInTheQueueSpendsNoTimeout(t *testing.T) {
	once(t, throttle.Options{Pause: time.Minute}, func(t *testing.T, r *rig) {
		o := r.options(2)
		o.ReconciliationTimeout = time.Second
		r.reconcile("c", o, asReconciler(r.record("c", func(ctx context.Context, _ string) error { return ctx.Err() }))).add("a", "b")
		pass(2 * time.Minute)
		equal(t, "starts", starts(r.ran("")), "[0s 1m0s]")
		equal(t, "done", len(r.done("")), 2)
	})
}

func TestAReconcilerThatTimesOutWaitingLosesNoKey(t *testing.T) {
	each(t, []kind{onReconciler}, throttle.Options{Pause: 5 * time.Second}, func(t *testing.T, r *rig) {
		o := r.options(2)
		o.ReconciliationTimeout = 2 * time.Second
		r.reconcile("c", o, asReconciler(r.record("c", takes(0)))).add(keys("k", 4)...)
		pass(time.Minute)
		equal(t, "done", len(r.done("")), 4)
		equal(t, "error lines", r.logged(`"error"=`), 0)
	})
}

func TestControllerKeepsTheCallersQueueAndWrapsItsReconciler(t *testing.T) {
	once(t, throttle.Options{}, func(t *testing.T, r *rig) {
		o, given := r.options(1), make(chan bool, 1)
		limiter := o.RateLimiter
		o.NewQueue = func(name string, l workqueue.TypedRateLimiter[string]) queue {
			given <- name == "test" && l == limiter
			return workqueue.NewTypedRateLimitingQueue(l)
		}
		o.Reconciler = asReconciler(r.record("c", script(errRefused)))
		o, none := wrappers.Controller(r.Throttle, "c", o, nil)
		r.control(o).add("k")
		pass(time.Second)
		equal(t, "NewQueue got the name and the limiter", <-given, true)
		equal(t, "a nil reconciler stays nil", none == nil, true)
		equal(t, "done", len(r.done("k")), 1)
	})
}

func TestDroppedOptionsLeaveAWorkingReconciler(t *testing.T) {
	each(t, []kind{onClassicController}, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		o := r.options(4)
		_, o.Reconciler = wrappers.Controller(r.Throttle, "c", o, asReconciler(r.record("c", r.failsUntil(time.Second, errRefused))))
		r.control(o).add(keys("k", 10)...)
		pass(time.Minute)
		equal(t, "done", len(r.done("k")), 10)
		equal(t, "most at once", r.mostAtOnce(), 1)
	})
}

func TestWrappingTwiceDoesNotDeadlock(t *testing.T) {
	for name, wrap := range map[string]func(*rig, work) *loop{
		"Controller or Reconciler, around Reconciler": func(r *rig, w work) *loop {
			return r.reconcile("outer", r.options(3), wrappers.Reconciler(r.Throttle, "inner", asReconciler(w)))
		},
		"around Controller": func(r *rig, w work) *loop {
			o, rec := wrappers.Controller(r.Throttle, "outer", r.options(3), asReconciler(w))
			return r.reconcile("outer", o, rec)
		},
		"around Queue": func(r *rig, w work) *loop {
			o, name := r.options(3), map[bool]string{true: "outer", false: "inner"}[r.kind == onReconciler]
			o.NewQueue = func(_ string, l workqueue.TypedRateLimiter[string]) queue {
				return wrappers.Queue(r.Throttle, name, wrappers.Queue(r.Throttle, name, workqueue.NewTypedRateLimitingQueue(l)))
			}
			return r.reconcile("outer", o, asReconciler(w))
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, controllers, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
				wrap(r, r.record("c", script(errRefused))).add(keys("k", 5)...)
				pass(time.Minute)
				equal(t, "done", len(r.done("k")), 5)
				equal(t, "runs", len(r.ran("k")), 6)
				equal(t, "refusals", r.upstream("default").Refusals, 1)
			})
		})
	}
}

func TestANilThrottlePassesEverythingThrough(t *testing.T) {
	each(t, []kind{onClassicController, onReconciler, onQueue}, throttle.Options{}, func(t *testing.T, r *rig) {
		r.Throttle = nil
		r.start("c", 1, func(ctx context.Context, _ string) error {
			return r.Do(ctx, "aws", func(context.Context) error { return errRefused })
		}).add("k")
		pass(8 * time.Second)
		equal(t, "starts", starts(r.ran("k")), "[0s 7s]")
		equal(t, "error lines", r.logged("toomanyrequests"), 2)
	})
	q := wrappers.Queue[string](nil, "q", priorityqueue.New[string](""))
	defer q.ShutDown()
	_, ordered := q.(priorityqueue.PriorityQueue[string])
	equal(t, "a priority queue stays one", ordered, true)
}

func TestUrgentKeysSkipTheCooldownButNotTheCap(t *testing.T) {
	each(t, everyKind, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		var deleting atomic.Bool
		l := r.start("c", 3, tripping(time.Hour, takes(100*time.Millisecond)),
			wrappers.WithUrgent(func(key string) bool { return deleting.Load() && strings.HasPrefix(key, "gone") }))
		r.holdController(l, time.Hour)
		l.add("gone1", "gone2", "kept")
		pass(time.Minute)
		deleting.Store(true)
		l.add("gone1", "gone2", "kept")
		pass(time.Second)
		equal(t, "urgent keys done", len(r.done("gone")), 2)
		equal(t, "other keys done", len(r.done("kept")), 0)
		equal(t, "most at once", r.mostAtOnce(), 1)
		equal(t, "state", r.upstream("default").State, throttle.Open)
	})
}

func TestARefusedUrgentKeyDoesNotSpin(t *testing.T) {
	each(t, everyKind, throttle.Options{}, func(t *testing.T, r *rig) {
		r.start("c", 3, r.failsUntil(time.Hour, errRefused), wrappers.WithUrgent(func(string) bool { return true })).add("k")
		pass(time.Minute)
		between(t, "runs", len(r.ran("k")), 3, 25)
	})
}

func TestOnHoldIsToldOnceForEachKey(t *testing.T) {
	each(t, queueKinds, throttle.Options{}, func(t *testing.T, r *rig) {
		holds := make(chan string, 10)
		l := r.start("c", 1, tripping(time.Minute, takes(0)), wrappers.WithOnHold(func(key string, h wrappers.Hold) {
			// Status takes the engine's lock, which must therefore be free.
			holds <- fmt.Sprint(key, " ", h.Upstream, " ", h.Until.Sub(r.began).Truncate(time.Minute), " ", r.upstream(h.Upstream).Refusals > 0)
		}))
		r.holdController(l, time.Minute)
		for _, key := range []string{"b", "trip", "b"} {
			l.add(key)
			pass(time.Second)
		}
		equal(t, "calls", len(holds), 2)
		equal(t, "the refused key", <-holds, "trip default 1m0s true")
		equal(t, "the key that came later", <-holds, "b default 1m0s true")
	})
}

func TestAPanickingCallbackIsContained(t *testing.T) {
	o := throttle.Options{OnStateChange: func(throttle.UpstreamStatus) { panic("on purpose") }}
	each(t, everyKind, o, func(t *testing.T, r *rig) {
		l := r.start("c", 1, tripping(time.Second, takes(0)))
		r.holdController(l, time.Second)
		l.add("k")
		pass(time.Minute)
		equal(t, "done", len(r.done("k")), 1)
		equal(t, "lines", r.logged("A callback panicked"), 2)
	})
}

func TestWithoutABreakerKeysBackOffSingly(t *testing.T) {
	each(t, everyKind, throttle.Options{BreakerDisabled: true, AdaptiveDisabled: true}, func(t *testing.T, r *rig) {
		l := r.start("c", 5, r.failsUntil(time.Minute, errRefused))
		l.add(keys("k", 5)...)
		pass(time.Minute)
		between(t, "runs in a minute", len(r.ran("k")), 5*5, 5*8)
		l.add("new")
		pass(time.Second)
		equal(t, "a new key is not held", len(r.done("new")), 1)
		pass(3 * time.Minute)
		equal(t, "done", len(r.done("k")), 5)
		equal(t, "trips", r.upstream("default").Trips, 0)
	})
}

func TestWrappingTwiceUnderTwoNamesTakesOneSlot(t *testing.T) {
	once(t, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		work := asReconciler(r.record("c", takes(time.Second)))
		o, inner := wrappers.Controller(r.Throttle, "a", r.options(1), work)
		o.Reconciler = wrappers.Reconciler(r.Throttle, "b", inner)
		r.control(o).add("outside")
		p, outer := wrappers.Controller(r.Throttle, "c", r.options(1), wrappers.Reconciler(r.Throttle, "d", work))
		p.Reconciler = outer
		r.control(p).add("inside")
		pass(3 * time.Second)
		equal(t, "done", len(r.done("")), 2)
	})
}

func TestMiddlewareMayCallTheReconcilerAgain(t *testing.T) {
	type attempt struct{}
	once(t, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		o, inner := wrappers.Controller(r.Throttle, "c", r.options(1), asReconciler(r.record("c", func(ctx context.Context, _ string) error {
			if ctx.Value(attempt{}) == 1 {
				return errOrdinary
			}
			return r.Do(ctx, "api", func(ctx context.Context) error { return r.failsUntil(time.Second, refusedFor(time.Minute))(ctx, "") })
		})))
		o.Reconciler = reconcile.TypedFunc[string](func(ctx context.Context, key string) (reconcile.Result, error) {
			_, _ = inner.Reconcile(context.WithValue(ctx, attempt{}, 1), key)
			return inner.Reconcile(context.WithValue(ctx, attempt{}, 2), key)
		})
		r.control(o).add("k")
		pass(2 * time.Minute)
		equal(t, "calls, in two runs", len(r.ran("k")), 4)
		equal(t, "done", len(r.done("k")), 1)
	})
}

func TestAPanicInWithUrgentIsLogged(t *testing.T) {
	each(t, everyKind, throttle.Options{}, func(t *testing.T, r *rig) {
		r.start("c", 1, takes(0), wrappers.WithUrgent(func(string) bool { panic("no such object") })).add("k")
		pass(time.Second)
		equal(t, "done", len(r.done("k")), 1)
		between(t, "lines", r.logged("no such object"), 1, 2)
	})
}

func TestARefusalThatASecondCallSwallowsBringsTheKeyBack(t *testing.T) {
	once(t, throttle.Options{}, func(t *testing.T, r *rig) {
		answer := script(errOrdinary, refusedFor(time.Minute))
		o, inner := wrappers.Controller(r.Throttle, "c", r.options(1), asReconciler(r.record("c", func(ctx context.Context, key string) error {
			_ = r.Do(ctx, "api", func(ctx context.Context) error { return answer(ctx, key) })
			return nil
		})))
		o.Reconciler = reconcile.TypedFunc[string](func(ctx context.Context, key string) (reconcile.Result, error) {
			_, _ = inner.Reconcile(ctx, key)
			return inner.Reconcile(ctx, key)
		})
		r.control(o).add("k")
		pass(2 * time.Minute)
		equal(t, "calls, in two runs", len(r.ran("k")), 4)
	})
}

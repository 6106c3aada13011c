package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// The tests in this file follow the guarantees of package throttle, in order.

func TestNothingIsLost(t *testing.T) {
	each(t, everyKind, throttle.Options{}, func(t *testing.T, r *rig) {
		r.start("c", 5, r.failsUntil(time.Minute, errRefused)).add(keys("k", 50)...)
		pass(3 * time.Minute)
		equal(t, "keys done with no further event", len(r.done("k")), 50)
		between(t, "runs", len(r.ran("k")), 53, 80)
	})
}

func TestNoCallJumpsTheGate(t *testing.T) {
	each(t, everyKind, throttle.Options{}, func(t *testing.T, r *rig) {
		l := r.start("c", 3, func(ctx context.Context, key string) error {
			return r.failsUntil(time.Minute, refusedFor(time.Minute-r.now()))(ctx, key)
		})
		l.add("k")
		for i := range 59 {
			pass(time.Second)
			l.add("k", fmt.Sprint("new", i))
		}
		between(t, "runs during the cooldown, of which all but one confirm it", len(r.ran("")), 2, 8)
		pass(2 * time.Minute)
		equal(t, "keys done", len(r.done("")), 60)
		equal(t, "runs of the key with 60 events", len(r.ran("k")), 2)
	})
}

func TestTheCapHolds(t *testing.T) {
	each(t, everyKind, throttle.Options{MaxConcurrent: 3}, func(t *testing.T, r *rig) {
		r.start("idle", 10, takes(0))
		r.start("a", 10, takes(time.Second)).add(keys("a", 30)...)
		r.start("b", 10, takes(time.Second)).add(keys("b", 30)...)
		pass(20*time.Second + time.Millisecond)
		equal(t, "most at once", r.mostAtOnce(), 3)
		equal(t, "keys done, with every slot in use", len(r.done("")), 60)
	})
}

func TestControllersTakeTurnsForTheCap(t *testing.T) {
	each(t, everyKind, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		r.start("big", 20, takes(time.Second)).add(keys("big", 100)...)
		pass(time.Second / 2)
		r.start("small", 2, takes(time.Second)).add(keys("small", 5)...)
		pass(12 * time.Second)
		equal(t, "small keys done", len(r.done("small")), 5)
		between(t, "big keys done", len(r.done("big")), 5, 7)
	})
}

func TestAPanicReturnsItsSlot(t *testing.T) {
	each(t, everyKind, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		r.start("c", 2, func(context.Context, string) error {
			if r.now() == 0 {
				panic("on purpose")
			}
			return nil
		}).add(keys("k", 5)...)
		pass(8 * time.Second)
		equal(t, "keys done", len(r.done("k")), 5)
		equal(t, "running", r.Status().Running, 0)
	})
}

func TestHealthyWorkIsUntouched(t *testing.T) {
	t.Run("errors and backoff", func(t *testing.T) {
		each(t, everyKind, throttle.Options{}, func(t *testing.T, r *rig) {
			l := r.start("c", 10, func(context.Context, string) error { return errOrdinary })
			l.add(keys("k", 10)...)
			pass(22 * time.Second)
			var times []time.Duration
			for _, x := range r.ran("k000") {
				times = append(times, x.at)
			}
			equal(t, "runs", fmt.Sprint(times), "[0s 7s 21s]")
			equal(t, "error lines", r.logged(errOrdinary.Error()), 30)
			equal(t, "state", r.upstream("default").State, throttle.Healthy)
		})
	})
	t.Run("results and context", func(t *testing.T) {
		each(t, controllers, throttle.Options{}, func(t *testing.T, r *rig) {
			o := r.options(1)
			o.ReconciliationTimeout = time.Hour
			seen := make(chan string, 10)
			r.reconcile("c", o, reconcile.TypedFunc[string](func(ctx context.Context, _ string) (reconcile.Result, error) {
				deadline, _ := ctx.Deadline()
				seen <- fmt.Sprint(r.now(), time.Until(deadline), controller.ReconcileIDFromContext(ctx) != "")
				return reconcile.Result{RequeueAfter: time.Minute}, nil
			})).add("k")
			pass(90 * time.Second)
			equal(t, "runs", len(seen), 2)
			equal(t, "first", <-seen, "0s 1h0m0s true")
			equal(t, "second", <-seen, "1m0s 1h0m0s true")
		})
	})
	t.Run("a kept context is not cancelled", func(t *testing.T) {
		each(t, controllers, throttle.Options{}, func(t *testing.T, r *rig) {
			kept := make(chan context.Context, 1)
			r.start("c", 1, func(ctx context.Context, _ string) error { kept <- ctx; return nil }).add("k")
			pass(time.Minute)
			ctx := <-kept
			equal(t, "its error", ctx.Err(), nil)
			equal(t, "a later Do", r.Do(ctx, "aws", func(context.Context) error { return errRefused }), errRefused)
			pass(time.Minute)
			equal(t, "runs", len(r.ran("k")), 1)
		})
	})
	t.Run("priorities", func(t *testing.T) {
		each(t, []kind{onController, onPriorityQueue}, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
			l := r.start("c", 3, takes(time.Second))
			l.add("first")
			for _, key := range []string{"low", "plain", "high", "raised"} {
				pass(time.Millisecond)
				l.addAt(map[string]int{"low": -100, "high": 5, "raised": -100}[key], key)
			}
			pass(time.Millisecond)
			l.addAt(3, "raised")
			pass(time.Minute)
			equal(t, "order", strings.Join(r.done(""), " "), "first high raised plain low")
		})
	})
}

func (l *loop) addAt(priority int, keys ...string) {
	l.queue.(priorityqueue.PriorityQueue[string]).AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, keys...)
}

// script is work that returns the errors in turn, and then nil.
func script(errs ...error) work {
	var n atomic.Int32
	return func(context.Context, string) error {
		if i := int(n.Add(1)) - 1; i < len(errs) {
			return errs[i]
		}
		return nil
	}
}

func TestA429IsAWait(t *testing.T) {
	t.Run("counted and retried with no error line", func(t *testing.T) {
		each(t, everyKind, throttle.Options{}, func(t *testing.T, r *rig) {
			r.start("c", 1, script(errRefused, errRefused)).add("k")
			pass(5 * time.Second)
			equal(t, "done before the key's own backoff", len(r.done("k")), 1)
			equal(t, "error lines", r.logged(`"error"=`), 0)
			equal(t, "refusals", r.upstream("default").Refusals, 2)
			pass(time.Hour)
			equal(t, "runs", len(r.ran("k")), 3)
		})
	})
	t.Run("backoff is neither raised nor reset", func(t *testing.T) {
		each(t, queueKinds, throttle.Options{}, func(t *testing.T, r *rig) {
			l := r.start("c", 1, script(errOrdinary, errOrdinary, refusedFor(time.Minute)))
			l.add("k")
			pass(30 * time.Second)
			equal(t, "runs", len(r.ran("k")), 3)
			equal(t, "requeues", l.limiter.NumRequeues("k"), 2)
		})
	})
	t.Run("an aggregate with a real error is returned", func(t *testing.T) {
		each(t, everyKind, throttle.Options{}, func(t *testing.T, r *rig) {
			r.start("c", 1, script(utilerrors.NewAggregate([]error{errRefused, errOrdinary}))).add("k")
			pass(time.Minute)
			equal(t, "error lines", r.logged(errOrdinary.Error()), 1)
			equal(t, "refusals", r.upstream("default").Refusals, 1)
			equal(t, "runs", len(r.ran("k")), 2)
			equal(t, "retry", r.ran("k")[1].at, 7*time.Second)
		})
	})
	t.Run("a terminal error stays terminal", func(t *testing.T) {
		for _, err := range []error{reconcile.TerminalError(errRefused), errors.Join(errRefused, reconcile.TerminalError(errOrdinary))} {
			each(t, controllers, throttle.Options{}, func(t *testing.T, r *rig) {
				r.start("c", 1, script(err)).add("k")
				pass(time.Hour)
				equal(t, "runs", len(r.ran("k")), 1)
				equal(t, "error lines", r.logged("Reconciler error"), 1)
				equal(t, "refusals", r.upstream("default").Refusals, 1)
			})
		}
	})
	t.Run("the result's priority survives", func(t *testing.T) {
		once(t, throttle.Options{}, func(t *testing.T, r *rig) {
			low, w := -100, r.record("c", r.failsUntil(time.Millisecond, refusedFor(time.Minute)))
			l := r.reconcile("c", r.options(1), reconcile.TypedFunc[string](func(ctx context.Context, key string) (reconcile.Result, error) {
				return reconcile.Result{Priority: &low}, w(ctx, key)
			}))
			l.add("demoted", "a", "b", "c")
			pass(2 * time.Minute)
			equal(t, "order", strings.Join(r.done(""), " "), "a b c demoted")
		})
	})
}

func TestRecoveryIsGradual(t *testing.T) {
	for name, o := range map[string]throttle.Options{"with a learned rate": {}, "by the breaker alone": {AdaptiveDisabled: true}} {
		t.Run(name, func(t *testing.T) {
			each(t, everyKind, o, func(t *testing.T, r *rig) {
				r.start("c", 10, func(context.Context, string) error {
					early := r.now() < 20*time.Second
					if time.Sleep(2 * time.Second); early {
						return errRefused
					}
					return nil
				}).add(keys("k", 200)...)
				pass(5 * time.Minute)
				equal(t, "keys done", len(r.done("k")), 200)

				runs := r.ran("k")
				runs = runs[slices.IndexFunc(runs, func(x run) bool { return x.at > 2*time.Second }):]
				served := slices.IndexFunc(runs, func(x run) bool { return x.ok })
				for i := range served + 1 {
					between(t, "gap after a probe", runs[i+1].at-runs[i].at, 2*time.Second, time.Minute)
				}
				between(t, "time for the next five to start", runs[served+5].at-runs[served+1].at, 500*time.Millisecond, time.Minute)
			})
		})
	}
}

func TestWorkBegunBeforeATripNeitherClosesNorExtendsIt(t *testing.T) {
	each(t, everyKind, throttle.Options{}, func(t *testing.T, r *rig) {
		r.start("c", 4, func(_ context.Context, key string) error {
			if key = strings.TrimSuffix(key, " too"); r.now() > 0 {
				return nil
			}
			time.Sleep(map[string]time.Duration{"trips": time.Second, "served": 2 * time.Second, "refused": 3 * time.Second}[key])
			return map[string]error{"trips": refusedFor(time.Minute), "refused": refusedFor(time.Hour)}[key]
		}).add("trips", "trips too", "served", "refused")
		pass(10 * time.Second)
		u := r.upstream("default")
		equal(t, "state", u.State, throttle.Open)
		between(t, "end of the cooldown", u.Until.Sub(r.began), 61*time.Second, 62*time.Second)
	})
}

func TestAFewKeysCannotStallTheRest(t *testing.T) {
	each(t, everyKind, throttle.Options{}, func(t *testing.T, r *rig) {
		l := r.start("c", 4, func(_ context.Context, key string) error {
			if time.Sleep(100 * time.Millisecond); strings.HasPrefix(key, "bad") {
				return errRefused
			}
			return nil
		})
		l.add(append(keys("bad", 4), keys("good", 200)...)...)
		pass(time.Minute)
		equal(t, "good keys done", len(r.done("good")), 200)
		pass(time.Hour)
		between(t, "runs of the bad keys in an hour", len(r.ran("bad")), 4*5, 4*25)
		equal(t, "lines about them", r.logged("backs off alone"), 4)
		c := r.Status().Controllers[0]
		equal(t, "backing off, or on a retry just now", c.BackingOff+c.Running, 4)

		l.add(keys("late", 40)...)
		pass(1100 * time.Millisecond)
		equal(t, "later keys done at full speed", len(r.done("late")), 40)
	})
}

func TestEveryWaitEnds(t *testing.T) {
	for name, c := range map[string]struct {
		o          throttle.Options
		err        error
		confirming int
	}{
		"cooldown": {err: refusedFor(time.Hour), confirming: 5},
		"pause":    {o: throttle.Options{Pause: time.Hour}},
		"qps":      {o: throttle.Options{QPS: 0.001}},
	} {
		t.Run(name, func(t *testing.T) {
			// The bubble itself fails the test if a goroutine is left.
			each(t, everyKind, c.o, func(t *testing.T, r *rig) {
				l := r.start("c", 3, func(context.Context, string) error { return c.err })
				l.add("first")
				pass(time.Second)
				l.add(keys("k", 10)...)
				pass(time.Second)
				l.stop()
				equal(t, "time of the stop", r.now(), 2*time.Second)
				between(t, "runs", len(r.ran("")), 1, 1+c.confirming)
			})
		})
	}
	t.Run("cap", func(t *testing.T) {
		each(t, everyKind, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
			r.start("hog", 1, takes(time.Hour)).add("hog")
			pass(time.Second)
			l := r.start("c", 3, takes(0))
			l.add(keys("k", 10)...)
			pass(time.Second)
			l.stop()
			equal(t, "time of the stop", r.now(), 2*time.Second)
			equal(t, "runs", len(r.ran("k")), 0)
		})
	})
	t.Run("ShutDownWithDrain", func(t *testing.T) {
		each(t, []kind{onQueue, onPriorityQueue}, throttle.Options{Pause: time.Hour}, func(t *testing.T, r *rig) {
			l := r.start("c", 3, takes(5*time.Second))
			l.add(keys("k", 10)...)
			pass(time.Second)
			l.ShutDownWithDrain()
			equal(t, "time at which the running key has drained", r.now(), 5*time.Second)
			equal(t, "shutting down", l.ShuttingDown(), true)
		})
	})
}

func liveHeap() int {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestMemoryIsBounded(t *testing.T) {
	each(t, everyKind, throttle.Options{}, func(t *testing.T, r *rig) {
		var refusing atomic.Bool
		l := r.start("c", 10, func(context.Context, string) error {
			if refusing.Load() {
				return refusedFor(time.Second)
			}
			return nil
		})
		const perRound = 1500
		round := func(i int) int {
			refusing.Store(true)
			l.add(keys(fmt.Sprint("round", i, "-"), perRound)...)
			pass(5 * time.Second)
			refusing.Store(false)
			pass(10 * time.Minute)
			equal(t, "waiting", r.Status().Controllers[0].Waiting, 0)
			r.mu.Lock()
			between(t, "runs", len(r.runs), perRound, perRound+50)
			r.runs, r.lines = nil, nil
			r.mu.Unlock()
			return liveHeap()
		}
		round(0)
		before := round(1)
		round(2)
		round(3)
		if perKey := (round(4) - before) / (3 * perRound); perKey > 30 {
			t.Errorf("%d bytes are left for each key that has come and gone", perKey)
		}
	})
}

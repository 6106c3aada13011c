package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file follow the library's guarantees, in order.

func TestARefusedKeyRunsAgainWithNoNewEvent(t *testing.T) {
	type reconciler struct {
		setups []setup
		handle func(context.Context, error) error
	}
	cases(t, map[string]reconciler{
		"returned as text": {everySetup, func(_ context.Context, err error) error { return errors.New("pull: " + err.Error()) }},
		"noted":            {everySetup, note},
		"swallowed":        {everyGuarded, swallow},
		"made terminal":    {guarded, func(_ context.Context, err error) error { return reconcile.TerminalError(err) }},
	}, func(t *testing.T, c reconciler) {
		each(t, c.setups, defaults, func(t *testing.T, r *rig) {
			r.handle = c.handle
			r.follow(outage.until(time.Minute))
			r.start("c", 5, r.call).add(keys(50, "k")...)
			r.finishes(t, "k", 5*time.Minute)
		})
	})
}

func TestNoKeyIsLostToADeadlineOnASlowLimit(t *testing.T) {
	const qps, burst, timeout = 100.0 / 3600, 20, 30 * time.Second
	cases(t, map[string]throttle.Options{"learned": defaults, "a ceiling": ceiling(qps, burst)}, func(t *testing.T, o throttle.Options) {
		cases(t, map[string]func(*rig) work{
			"of the client": func(r *rig) work {
				client := &http.Client{Transport: wrappers.Transport(r.Throttle, r.server), Timeout: timeout}
				return func(ctx context.Context, key string) error {
					return fetch(client, request(ctx, http.MethodGet, apiHost, key))
				}
			},
			"of the reconcile": func(r *rig) work {
				r.options.ReconciliationTimeout = timeout
				return r.call
			},
		}, func(t *testing.T, withDeadline func(*rig) work) {
			once(t, o, func(t *testing.T, r *rig) {
				r.handle = note
				r.follow(bucket(qps, burst))
				r.start("c", 4, steps(2, withDeadline(r))).add(keys(100, "k")...)
				r.finishes(t, "k", 6*time.Hour) // the limit allows it in under two
			})
		})
	})
}

func TestTheCapHoldsOverControllersAndIdleWorkersTakeNoSlot(t *testing.T) {
	each(t, everyWrapper, throttle.Options{MaxConcurrent: 3}, func(t *testing.T, r *rig) {
		r.start("idle", 10, takes(0))
		r.start("a", 10, takes(time.Second)).add(keys(30, "a")...)
		r.start("b", 10, takes(time.Second)).add(keys(30, "b")...)
		r.finishes(t, "", 20*time.Second)
		equal(t, "most at once", r.mostAtOnce(), 3)
	})
}

func TestThePauseAndQPSHoldForKeysThatComeBack(t *testing.T) {
	cases(t, map[string]throttle.Options{"pause": {Pause: time.Second}, "qps": {QPS: 1}}, func(t *testing.T, o throttle.Options) {
		each(t, everySetup, o, func(t *testing.T, r *rig) {
			r.follow(countdown("", time.Minute))
			r.start("c", 5, r.call).add(keys(30, "k")...)
			r.finishes(t, "k", 5*time.Minute)
			shortest, _ := gaps(r.ran("k"))
			equal(t, "shortest gap between starts", shortest, time.Second)
		})
	})
}

func TestACeilingCountsRequestsAndFailsNone(t *testing.T) {
	each(t, guarded, ceiling(5, 1), func(t *testing.T, r *rig) {
		r.start("c", 20, steps(3, r.call)).add(keys(100, "k")...)
		r.finishes(t, "k", 70*time.Second)
		shortest, _ := gaps(r.reached("k"))
		equal(t, "shortest gap between requests", shortest, 200*time.Millisecond)
		equal(t, "runs", len(r.ran("k")), 100)
		// Once it is known what the keys call, they do most of their waiting before they start.
		slow := where(during(r.ran("k"), 30*time.Second, time.Hour), func(x run) bool { return x.took > 5*time.Second })
		equal(t, "later runs that took over five seconds", len(slow), 0)
	})
}

func TestACeilingOnAControllersOwnUpstreamCountsReconciles(t *testing.T) {
	o := ceiling(0.5, 2)
	o.Controllers = map[string]throttle.ControllerOptions{"c": {Upstream: apiHost}}
	each(t, queues, o, func(t *testing.T, r *rig) {
		r.start("c", 5, takes(0)).add(keys(5, "k")...)
		r.start("free", 5, takes(0)).add(keys(3, "free")...)
		pass(time.Minute)
		equal(t, "starts", starts(r.ran("k")), "[0s 0s 2s 4s 6s]")
		equal(t, "starts in another controller", starts(r.ran("free")), "[0s 0s 0s]")
	})
}

func TestResultsErrorsAndBackoffAreAsWithoutTheLibrary(t *testing.T) {
	for _, s := range everySetup {
		var histories []string
		for _, wrapped := range []bool{false, true} {
			each(t, []setup{s}, defaults, func(_ *testing.T, r *rig) {
				if !wrapped {
					r.Throttle = nil
				}
				r.requeueAfter = time.Minute
				r.start("c", 10, func(ctx context.Context, key string) error {
					must(0, r.call(ctx, key))
					if key == "panics" {
						panic("on purpose")
					}
					return map[string]error{"fails": errOrdinary, "terminal": reconcile.TerminalError(errOrdinary)}[key]
				}).add("succeeds", "fails", "terminal", "panics")
				pass(5 * time.Minute)
				histories = append(histories, fmt.Sprint(
					starts(r.ran("succeeds")), starts(r.ran("fails")), starts(r.ran("terminal")), starts(r.ran("panics")), r.errorLines()))
			})
		}
		if len(histories) == 2 { // unless -run chose one
			equal(t, fmt.Sprint("history on ", s), histories[1], histories[0])
		}
	}
}

func TestAReconcilesContextIsAsWithoutTheLibrary(t *testing.T) {
	each(t, controllers, defaults, func(t *testing.T, r *rig) {
		kept := make(chan context.Context, 10)
		r.start("c", 1, func(ctx context.Context, _ string) error { kept <- ctx; return nil }).add("k")
		pass(time.Minute)
		ctx := <-kept
		equal(t, "it has the reconcile's ID", controller.ReconcileIDFromContext(ctx) != "", true)
		equal(t, "its error after the reconcile", ctx.Err(), nil)
		equal(t, "a later Do", r.Do(ctx, "aws", func(context.Context) error { return errRefused }), errRefused)
		pass(time.Minute)
		equal(t, "runs", len(r.ran("k")), 1)
	})
}

func (l *loop) addAt(priority int, key string) {
	l.queue.(priorityqueue.PriorityQueue[string]).AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, key)
}

func TestPrioritiesAreAsWithoutTheLibrary(t *testing.T) {
	each(t, priorityQueues, defaults, func(t *testing.T, r *rig) {
		l := r.start("c", 1, takes(time.Second))
		l.trickle(time.Millisecond, "first")
		l.addAt(-100, "low")
		l.addAt(-100, "raised")
		l.add("plain")
		l.addAt(5, "high")
		l.addAt(3, "raised")
		pass(time.Minute)
		var order []string
		for _, x := range r.ran("") {
			order = append(order, x.key)
		}
		equal(t, "order", strings.Join(order, " "), "first high raised plain low")
	})
}

func TestPacingFailsNoCall(t *testing.T) {
	each(t, guarded, defaults, func(t *testing.T, r *rig) {
		r.follow(bucket(10, 30))
		r.start("c", 4, steps(3, r.call)).add(keys(200, "k")...)
		r.finishes(t, "k", 90*time.Second) // the limit allows it in 57
		equal(t, "runs that were held back", len(where(r.ran("k"), run.heldBack)), 0)
		unhindered := where(r.ran("k"), func(x run) bool { return x.succeeded() && x.took == 3*callTime })
		between(t, "runs whose calls did not wait for the learned rate", len(unhindered), 180, 200)
	})
}

func TestAReturned429IsAWaitAndNoErrorLine(t *testing.T) {
	each(t, everyWrapper, defaults, func(t *testing.T, r *rig) {
		r.options.RateLimiter = slowBackoff()
		r.start("c", 1, script(errRefused, errRefused)).add("k")
		r.finishes(t, "k", 5*time.Second)
		pass(time.Hour)
		equal(t, "runs", len(r.ran("k")), 3)
		equal(t, "error lines", r.errorLines(), 0)
		equal(t, "refusals", r.upstream("default").Refusals, 2)
	})
}

func TestA429NeitherRaisesNorResetsTheKeysBackoff(t *testing.T) {
	each(t, queues, defaults, func(t *testing.T, r *rig) {
		r.options.RateLimiter = slowBackoff()
		r.start("c", 1, script(errOrdinary, errOrdinary, refusedFor(time.Minute))).add("k")
		pass(30 * time.Second)
		equal(t, "runs", len(r.ran("k")), 3)
		equal(t, "requeues", r.options.RateLimiter.NumRequeues("k"), 2)
	})
}

func TestARealErrorBesideA429IsStillReported(t *testing.T) {
	each(t, everyWrapper, defaults, func(t *testing.T, r *rig) {
		r.start("c", 1, script(errors.Join(errRefused, errOrdinary))).add("k")
		r.finishes(t, "k", time.Minute)
		equal(t, "error lines", r.errorLines(), 1)
		equal(t, "refusals", r.upstream("default").Refusals, 1)
	})
}

func TestARefusalThatLastsIsLoggedOnceWithItsText(t *testing.T) {
	const text = "the account is paused, see https://acme.test/unpause"
	cases(t, map[string]int{"alone": 0, "while others are served": 100}, func(t *testing.T, others int) {
		each(t, everyGuard, defaults, func(t *testing.T, r *rig) {
			r.follow(refusing("paused", 0))
			r.handle = func(_ context.Context, err error) error { return fmt.Errorf("%w: %s", err, text) }
			l := r.start("c", 2, r.call)
			l.add("paused")
			l.trickle(time.Second, keys(others, "k")...)
			pass(2*time.Minute - r.now())
			equal(t, "lines after two minutes", r.logged(text), 1)
			pass(time.Hour)
			equal(t, "lines after an hour", r.logged(text), 1)
			equal(t, "error lines", r.errorLines(), 0)
		})
	})
}

func TestBadKeysBackOffAlone(t *testing.T) {
	each(t, everySetup, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("bad", 0))
		l := r.start("c", 4, r.call)
		l.add(keys(2, "bad")...)
		l.trickle(time.Second, keys(200, "good")...)
		r.finishes(t, "good", 10*time.Second)
		between(t, "lines about them", r.logged("backs off alone"), 1, 2)
		pass(time.Hour)
		between(t, "runs of one in an hour", len(r.ran("bad000")), 6, 100)
		l.add(keys(40, "late")...)
		r.finishes(t, "late", 2*time.Second)
	})
}

func TestABadTenantBacksOffAlone(t *testing.T) {
	cases(t, map[string]time.Duration{"no Retry-After": 0, "a Retry-After": time.Hour}, func(t *testing.T, retryAfter time.Duration) {
		each(t, everyGuard, defaults, func(t *testing.T, r *rig) {
			r.follow(refusing("bad/", retryAfter).until(time.Hour))
			l := r.start("c", 4, r.call)
			l.add(keys(100, "bad/")...)
			l.add(keys(100, "a/", "b/")...)
			pass(30 * time.Second) // the others take five seconds by themselves
			equal(t, "keys of others that are not done", r.left("a/")+r.left("b/"), 0)
			between(t, "refusals", len(r.refused("")), 1, 60)
			r.finishes(t, "bad/", 3*time.Hour)
		})
	})
}

func TestAnOpenBreakerTriesEveryWaitingKeyInTimeAndANewOneAtOnce(t *testing.T) {
	each(t, everyGuard, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("k", 0))
		l := r.start("c", 4, r.call)
		l.add(keys(50, "k")...)
		pass(30 * time.Minute)
		for _, key := range keys(50, "k") {
			between(t, "calls of "+key, len(r.reached(key)), 1, 30)
		}
		l.add("new")
		r.finishes(t, "new", 10*time.Second+2*callTime) // it has every other probe
	})
}

// The bubble fails this test if a goroutine is left.
func TestEveryWaitEndsAtShutdown(t *testing.T) {
	type wait struct {
		setups []setup
		o      throttle.Options
		policy policy
	}
	cases(t, map[string]wait{
		"an upstream": {everySetup, defaults, refusing("", time.Hour)},
		"the pause":   {everyWrapper, throttle.Options{Pause: time.Hour}, nil},
		"qps":         {everyWrapper, throttle.Options{QPS: 0.001}, nil},
		"the cap":     {everyWrapper, throttle.Options{MaxConcurrent: 1}, nil},
		"a ceiling":   {everyGuarded, ceiling(0.001, 1), nil},
	}, func(t *testing.T, c wait) {
		each(t, c.setups, c.o, func(t *testing.T, r *rig) {
			r.follow(c.policy)
			r.start("slow", 1, takes(time.Minute)).trickle(time.Millisecond, "slow")
			l := r.start("c", 3, r.call)
			l.add(keys(50, "k")...)
			pass(10 * time.Second)
			before, calls := r.now(), len(r.reached("k"))
			l.stop()
			between(t, "time that the stop took", r.now()-before, 0, callTime)
			between(t, "calls before it", calls, 0, 30)
			equal(t, "calls after it", len(r.reached("k")), calls)
		})
	})
}

func TestKeysAndTenantsThatHaveGoneLeaveNothing(t *testing.T) {
	const perRound = 1000
	each(t, []setup{{onController, viaTransport}, {onReconciler, unguarded}}, defaults, func(t *testing.T, r *rig) {
		l := r.start("c", 10, r.call)
		round := func(i int) int {
			r.follow(outage.until(r.now()+5*time.Second, bucket(50, 10)))
			for _, namespace := range keys(perRound, fmt.Sprint("round", i, "-")) {
				l.add(namespace + "/k")
			}
			r.finishes(t, "round", 3*time.Hour)
			return r.liveHeap()
		}
		round(0) // maps and queues grow to their size
		before := round(1)
		round(2)
		round(3)
		between(t, "bytes left for each key", max(round(4)-before, 0)/(3*perRound), 0, 40)
	})
}

func TestAControllerThatHasStoppedIsForgotten(t *testing.T) {
	each(t, queues, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("", time.Minute))
		r.start("c", 2, r.call).add(keys(50, "k")...)
		pass(5 * time.Second)
		r.stop()
		pass(2 * time.Hour)
		equal(t, "controllers", len(r.Status().Controllers), 0)
		equal(t, "waiting keys", metric(r.registry, "waiting_items", "c"), 0)
	})
}

// This runs on the real clock, on which time passes between any two readings, unlike in synctest.
func TestATimeoutWithNoRefusalChangesNothing(t *testing.T) {
	r := newRig(usual[0], defaults)
	wrapped := wrappers.Reconciler(r.Throttle, "c", reconcile.TypedFunc[string](func(ctx context.Context, _ string) (reconcile.Result, error) {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
		defer cancel()
		_ = r.Do(ctx, apiHost, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		return reconcile.Result{}, nil
	}))
	equal(t, "result", must(wrapped.Reconcile(t.Context(), "k")), reconcile.Result{})
}

func TestAMatcherThatPanicsKeepsNoSlot(t *testing.T) {
	o := throttle.Options{MaxConcurrent: 1, BreakerMatcher: func(error) breaker.Signal { panic("a fault in the matcher") }}
	each(t, []setup{{onReconciler, viaDo}, {onController, viaDo}}, o, func(t *testing.T, r *rig) {
		r.start("c", 1, func(ctx context.Context, key string) error {
			if key == "bad" {
				return reconcile.TerminalError(errors.New("broken"))
			}
			return r.call(ctx, key)
		}).add("bad", "good")
		r.finishes(t, "good", time.Second)
	})
}

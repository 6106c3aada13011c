package wrappers_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about which keys wait before they start, and where.

func TestTheWorkqueuesMetricsStayTrue(t *testing.T) {
	each(t, []setup{{onController, unguarded}, {onClassicController, unguarded}}, throttle.Options{QPS: 10}, func(t *testing.T, r *rig) {
		name := t.Name() // the series are the process's own
		before := metric(ctrlmetrics.Registry, "workqueue_depth", name)
		l := r.start(name, 1, func(ctx context.Context, key string) error {
			if key == "hangs" {
				<-ctx.Done()
			}
			return nil
		})
		l.add("first")
		l.trickle(time.Second, "hangs")
		l.add(keys(10, "k", "k")...) // each of them twice
		pass(10*time.Minute - time.Second)
		between(t, "longest running", metric(ctrlmetrics.Registry, "workqueue_longest_running_processor_seconds", name), 599, 600)
		equal(t, "depth", metric(ctrlmetrics.Registry, "workqueue_depth", name)-before, 10)
	})
}

func TestWaitingSpendsNoReconciliationTimeout(t *testing.T) {
	once(t, throttle.Options{Pause: time.Minute}, func(t *testing.T, r *rig) {
		r.options.ReconciliationTimeout = time.Second
		r.start("c", 2, r.call).add("a", "b")
		r.finishes(t, "", 2*time.Minute)
		equal(t, "runs", len(r.ran("")), 2)
	})
}

func TestParkedKeysHoldNoWorkerAndOthersGiveTheirTurnBack(t *testing.T) {
	cases(t, map[string]string{"another host": "other", "no call": "idle"}, func(t *testing.T, prefix string) {
		each(t, guarded, defaults, func(t *testing.T, r *rig) {
			r.follow(outage.on(apiHost))
			l := r.start("c", 1, func(ctx context.Context, key string) error {
				if strings.HasPrefix(key, "idle") {
					return nil
				}
				return r.call(ctx, key)
			})
			l.add(keys(20, "k")...)
			pass(5 * time.Minute)
			l.add(keys(50, prefix)...)
			r.finishes(t, prefix, 15*time.Second)
			equal(t, "their runs", len(r.ran(prefix)), 50)
		})
	})
}

func TestParkedKeysComeBackOneAtATime(t *testing.T) {
	each(t, everyGuard, defaults, func(t *testing.T, r *rig) {
		r.follow(outage.until(time.Minute))
		l := r.start("c", 50, r.call)
		l.trickle(time.Second, keys(10, "k")...)
		l.add(keys(200, "k")...)
		r.finishes(t, "k", 2*time.Minute)
		between(t, "calls in the outage", len(r.refused("k")), 10, 100)
		recovered := where(r.ran("k"), run.succeeded)[0].at
		between(t, "starts in the second after it", len(during(r.ran("k"), recovered, recovered+time.Second)), 1, 15)
	})
}

func TestTenantsTakeTurnsForALimitedUpstream(t *testing.T) {
	each(t, everyGuard, defaults, func(t *testing.T, r *rig) {
		r.follow(bucket(2, 10))
		l := r.start("c", 4, r.call)
		l.add(keys(300, "big/")...)
		pass(30 * time.Second)
		l.add(keys(5, "small/")...)
		r.finishes(t, "small/", 15*time.Second)
	})
}

func TestAKeyWaitsForTheUpstreamThatRefusedItLastTime(t *testing.T) {
	each(t, guarded, defaults, func(t *testing.T, r *rig) {
		r.follow(outage.until(time.Minute).on(apiHost))
		l := r.start("c", 10, r.call)
		l.add(keys(20, "k", "other")...)
		l.trickle(callTime, keys(1000, "other")...) // so that the controller has no usual upstream
		r.finishes(t, "k", 5*time.Minute)
		for _, key := range keys(20, "k") {
			for _, x := range r.ran(key)[1:] {
				if x.heldBack() || x.took != callTime {
					t.Fatalf("a key started before its turn: %+v", x)
				}
			}
		}
	})
}

func TestWithNoGuardOnlyControllersThatWereRefusedWait(t *testing.T) {
	o := throttle.Options{Controllers: map[string]throttle.ControllerOptions{"apart": {Upstream: "aws"}}}
	each(t, queues, o, func(t *testing.T, r *rig) {
		r.follow(outage)
		r.start("refused", 4, r.call).add(keys(100, "k")...)
		pass(time.Minute)
		between(t, "runs of the refused controller", len(r.ran("k")), 5, 50)
		r.start("healthy", 4, takes(0)).add(keys(20, "healthy")...)
		r.finishes(t, "healthy", time.Millisecond)
		r.start("apart", 1, script(errRefused)).add(keys(20, "apart")...)
		r.finishes(t, "apart", time.Second)
		equal(t, "refusals by its own upstream", r.upstream("aws").Refusals, 1)
	})
}

func TestA429FromTheAPIServerDoesNotJoinTheRegistrysLine(t *testing.T) {
	each(t, controllers, defaults, func(t *testing.T, r *rig) {
		r.follow(bucket(2, 10))
		for _, name := range keys(23, "pulls") {
			r.start(name, 2, r.call).add(keys(25, name+"-")...)
		}
		pass(30 * time.Second)
		busy := apierrors.NewTooManyRequests("Too many requests, please try again later.", 0)
		r.start("c", 1, script(busy)).add(keys(20, "k")...)
		r.finishes(t, "k", time.Second)
		equal(t, "refusals by the API server", r.upstream("kubernetes").Refusals, 1)
	})
}

func TestKeysDoNotWaitForAMirrorThatTheyDoWithout(t *testing.T) {
	cases(t, map[string]bool{"Optional": true, "not marked": false}, func(t *testing.T, optional bool) {
		each(t, guarded, defaults, func(t *testing.T, r *rig) {
			r.follow(outage.on(otherHost))
			r.start("c", 2, func(ctx context.Context, key string) error {
				mirror := ctx
				if optional {
					mirror = throttle.Optional(ctx)
				}
				if r.get(mirror, otherHost, key) == nil {
					return nil
				}
				return r.call(ctx, key)
			}).add(keys(200, "k")...)
			r.finishes(t, "k", 40*time.Second) // twice what it takes without the library
			between(t, "calls that reached the mirror", len(r.refused("k")), 1, 100)
			if pass(time.Hour); optional {
				equal(t, "runs", len(r.ran("k")), 200)
			}
		})
	})
}

func TestAParkedKeyThatIsPointedElsewhereStartsOnItsEvent(t *testing.T) {
	each(t, everyGuarded, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("", time.Hour).on(apiHost))
		var edited atomic.Bool
		l := r.start("c", 4, func(ctx context.Context, key string) error {
			if edited.Load() {
				return r.get(ctx, otherHost, key)
			}
			return r.call(ctx, key)
		})
		l.add(keys(10, "k")...)
		pass(5 * time.Minute)
		edited.Store(true)
		r.forget()
		l.add(keys(10, "k")...)
		r.finishes(t, "k", 10*time.Second)
	})
}

func TestAParkedKeyThatCausesItsOwnEventsDoesNotSpin(t *testing.T) {
	each(t, everySetup, defaults, func(t *testing.T, r *rig) {
		r.follow(countdown("", 10*time.Minute))
		var l *loop
		r.handle = func(_ context.Context, err error) error {
			time.Sleep(time.Millisecond)
			l.Add("k") // as writing the error to the object's status does
			return err
		}
		l = r.start("c", 2, r.call)
		l.add("k")
		r.finishes(t, "k", 12*time.Minute)
		between(t, "runs", len(r.ran("k")), 2, 300)
		if r.guard == viaTransport { // only it can tell that a request is the same
			equal(t, "calls within its Retry-After", len(r.refused("k")), 1)
		}
		between(t, "calls that its events caused", len(r.refused("k")), 1, 20)
	})
}

func TestReconcilerAloneReturnsRequeueAfterForAnUpstream(t *testing.T) {
	each(t, []setup{{onReconciler, unguarded}}, defaults, func(t *testing.T, r *rig) {
		r.follow(countdown("", 10*time.Minute))
		wrapped := wrappers.Reconciler(r.Throttle, "c", r.reconciler(r.call))
		for r.now() < time.Hour {
			before := r.now()
			result, err := wrapped.Reconcile(t.Context(), "k")
			equal(t, "error", err, nil)
			between(t, "time in Reconcile", r.now()-before, 0, time.Second+callTime)
			if result.IsZero() {
				break
			}
			time.Sleep(result.RequeueAfter)
		}
		equal(t, "calls", len(r.reached("k")), 2)
		between(t, "time of the success", r.now(), 10*time.Minute, 12*time.Minute)
	})
}

func TestReconcilerAloneLosesNoKeyThatTimesOutWaiting(t *testing.T) {
	each(t, []setup{{onReconciler, unguarded}}, throttle.Options{Pause: 5 * time.Second}, func(t *testing.T, r *rig) {
		r.options.ReconciliationTimeout = 2 * time.Second
		r.start("c", 2, takes(0)).add(keys(4, "k")...)
		r.finishes(t, "k", time.Minute)
		equal(t, "error lines", r.errorLines(), 0)
	})
}

package wrappers_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about ways to wire a controller, and about the wrappers' options.

func TestControllerKeepsTheCallersQueueAndWrapsItsReconciler(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		var given atomic.Bool
		r.options.RateLimiter = slowBackoff()
		r.options.Reconciler = r.reconciler(script(errRefused))
		r.options.NewQueue = func(name string, limiter workqueue.TypedRateLimiter[string]) queue {
			given.Store(name == "c" && limiter == r.options.RateLimiter)
			return workqueue.NewTypedRateLimitingQueue(limiter)
		}
		o, _ := wrappers.Controller(r.Throttle, "c", r.options, nil)
		r.control("c", o).add("k")
		r.finishes(t, "k", time.Second)
		equal(t, "NewQueue got the name and the limiter", given.Load(), true)
	})
}

// Under a cap of one, a key that needed two slots would never run.
func TestOddWiringTakesOneSlotAndLosesNoKey(t *testing.T) {
	type options = controller.TypedOptions[string]
	wrap := func(r *rig, o options) options {
		o, o.Reconciler = wrappers.Controller(r.Throttle, "c", o, o.Reconciler)
		return o
	}
	wrapReconciler := func(r *rig, o options) options {
		o.Reconciler = wrappers.Reconciler(r.Throttle, "second", o.Reconciler)
		return o
	}
	cases(t, map[string]func(*rig, options) options{
		"Controller twice":             func(r *rig, o options) options { return wrap(r, wrap(r, o)) },
		"Reconciler twice":             func(r *rig, o options) options { return wrapReconciler(r, wrapReconciler(r, o)) },
		"Controller around Reconciler": func(r *rig, o options) options { return wrap(r, wrapReconciler(r, o)) },
		"Reconciler around Controller": func(r *rig, o options) options { return wrapReconciler(r, wrap(r, o)) },
		"Controller around Queue twice": func(r *rig, o options) options {
			o.NewQueue = func(_ string, limiter workqueue.TypedRateLimiter[string]) queue {
				return wrappers.Queue(r.Throttle, "a", wrappers.Queue(r.Throttle, "b", workqueue.NewTypedRateLimitingQueue(limiter)))
			}
			return wrap(r, o)
		},
		"Controller's options are dropped": func(r *rig, o options) options {
			o.Reconciler = wrap(r, o).Reconciler
			return o
		},
	}, func(t *testing.T, wire func(*rig, options) options) {
		once(t, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
			r.options.MaxConcurrentReconciles, r.options.Reconciler = 3, r.reconciler(lingering(time.Second, script(errRefused)))
			r.control("c", wire(r, r.options)).add(keys(5, "k")...)
			r.finishes(t, "k", time.Minute)
			equal(t, "runs", len(r.ran("k")), 6)
			equal(t, "most at once", r.mostAtOnce(), 1)
			equal(t, "refusals", r.upstream("default").Refusals, 1)
		})
	})
}

func TestANilThrottlePassesEverythingThrough(t *testing.T) {
	each(t, everySetup, defaults, func(t *testing.T, r *rig) {
		r.Throttle, r.options.RateLimiter = nil, slowBackoff()
		r.follow(refusing("", time.Hour))
		r.start("c", 1, r.call).add("k")
		pass(8 * time.Second)
		equal(t, "starts", starts(r.ran("k")), "[0s 7.1s]")
		equal(t, "error lines", r.errorLines(), 2)
		equal(t, "Reset", r.Reset(apiHost), false)
		equal(t, "controllers", len(r.Status().Controllers), 0)
	})
}

func TestAPanicReturnsItsSlot(t *testing.T) {
	each(t, everyWrapper, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		r.start("c", 2, func(context.Context, string) error {
			if r.now() == 0 {
				panic("on purpose")
			}
			return nil
		}).add(keys(5, "k")...)
		r.finishes(t, "k", time.Second)
		equal(t, "running", r.Status().Running, 0)
	})
}

func TestAPanicInACallbackIsLoggedAndLosesNoKey(t *testing.T) {
	o := throttle.Options{OnStateChange: func(throttle.UpstreamStatus) { panic("in OnStateChange") }}
	each(t, everyWrapper, o, func(t *testing.T, r *rig) {
		r.follow(outage.until(time.Second))
		r.start("c", 5, r.call,
			wrappers.WithUrgent(func(string) bool { panic("in WithUrgent") }),
			wrappers.WithTenant(func(string) string { panic("in WithTenant") }),
			wrappers.WithOnHold(func(string, wrappers.Hold) { panic("in WithOnHold") }),
		).add(keys(10, "k")...)
		r.finishes(t, "k", time.Minute)
		for _, name := range []string{"OnStateChange", "WithUrgent", "WithTenant", "WithOnHold"} {
			equal(t, "a line about "+name, r.logged("in "+name) > 0, true)
		}
	})
}

func TestUrgentKeysSkipAnUpstreamsHoldButNotTheCap(t *testing.T) {
	each(t, everyWrapper, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		r.follow(refusing("k", time.Hour))
		var deleting atomic.Bool
		l := r.start("c", 5, r.call, wrappers.WithUrgent(func(key string) bool { return deleting.Load() && strings.HasPrefix(key, "gone") }))
		l.add(keys(500, "k")...)
		pass(time.Minute)
		l.add(keys(10, "gone")...)
		pass(time.Millisecond)
		between(t, "keys that wait before they are urgent", r.left("gone"), 9, 10)
		deleting.Store(true)
		l.add(keys(10, "gone")...)
		r.finishes(t, "gone", 3*time.Second)
		equal(t, "most at once", r.mostAtOnce(), 1)
	})
}

func TestAnUrgentKeyGoesFirstInAPriorityQueue(t *testing.T) {
	each(t, priorityQueues, defaults, func(t *testing.T, r *rig) {
		l := r.start("c", 1, takes(time.Second), wrappers.WithUrgent(func(key string) bool { return key == "gone" }))
		l.add(append(keys(20, "k"), "gone")...)
		r.finishes(t, "gone", 2*time.Second)
	})
}

func TestARefusedUrgentKeyDoesNotSpin(t *testing.T) {
	each(t, everySetup, defaults, func(t *testing.T, r *rig) {
		r.follow(outage)
		r.start("c", 3, r.call, wrappers.WithUrgent(func(string) bool { return true })).add("k")
		pass(time.Minute)
		between(t, "runs", len(r.ran("k")), 3, 40)
	})
}

func TestOnHoldIsToldWhatAKeyWaitsForAndDelaysNoKey(t *testing.T) {
	each(t, everySetup, defaults, func(t *testing.T, r *rig) {
		r.follow(countdown("held", time.Minute))
		var told atomic.Int64
		l := r.start("c", 1, r.call, wrappers.WithOnHold(func(key string, hold wrappers.Hold) {
			told.Add(1)
			equal(t, "hold", key+" "+hold.Upstream, "held "+r.api())
			between(t, "until", hold.Until.Sub(r.began), time.Minute, 62*time.Second)
			equal(t, "refusals, read from inside the callback", r.upstream(hold.Upstream).Refusals, 1)
			time.Sleep(30 * time.Second)
		}))
		l.trickle(time.Second, "held")
		l.add("free")
		r.finishes(t, "free", time.Second)
		r.finishes(t, "held", 3*time.Minute)
		equal(t, "calls", told.Load(), 1)
	})
}

package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about who gets the turns at a limit that several kinds of work share.

type knownOrNot struct {
	o      throttle.Options
	server func() policy
}

var oneASecond = map[string]knownOrNot{
	"learned":  {defaults, func() policy { return bucket(1, 5).on(apiHost) }},
	"declared": {ceiling(1, 1), func() policy { return nil }},
}

func TestAReconcilerBesideAControllerGetsTurns(t *testing.T) {
	cases(t, oneASecond, func(t *testing.T, c knownOrNot) {
		once(t, c.o, func(t *testing.T, r *rig) {
			r.follow(c.server())
			r.requeueAfter = time.Second
			r.start("a", 4, r.call).add(keys(30, "k")...)
			pass(time.Minute)
			r.wrapper = onReconciler
			r.start("b", 1, r.call, byHost).add("mine")
			r.finishes(t, "mine", 30*time.Minute)
		})
	})
}

func TestAKeyOfTwoCeilingsGetsTurns(t *testing.T) {
	once(t, flagged("upstream=api.test:qps=1;other.test:qps=1"), func(t *testing.T, r *rig) {
		r.requeueAfter = time.Second
		l := r.start("c", 10, func(ctx context.Context, key string) error {
			if key == "both" {
				return errors.Join(r.get(ctx, apiHost, key), r.get(ctx, otherHost, key))
			}
			return r.call(ctx, key)
		})
		l.trickle(500*time.Millisecond, "both")
		l.trickle(1300*time.Millisecond, keys(5, "k", "other")...)
		pass(time.Minute)
		r.forget()
		l.add("both")
		r.finishes(t, "both", 30*time.Minute)
	})
}

func TestAControllersOwnCeilingAndABusyHost(t *testing.T) {
	once(t, flagged("controller=b:upstream=own upstream=own:qps=1;api.test:qps=1"), func(t *testing.T, r *rig) {
		r.requeueAfter = time.Second
		r.start("a", 4, r.call).add(keys(10, "k")...)
		l := r.start("b", 4, r.callOrIdle)
		l.trickle(20300*time.Millisecond, "mine")
		l.add(keys(10, "idle")...)
		pass(time.Minute)
		r.forget()
		l.add("mine")
		r.finishes(t, "mine", 30*time.Minute)
	})
}

func TestUrgentPollersStarveNobody(t *testing.T) {
	once(t, ceiling(1, 1), func(t *testing.T, r *rig) {
		r.requeueAfter = 5 * time.Second
		l := r.start("c", 4, r.call, wrappers.WithUrgent(func(key string) bool { return strings.HasPrefix(key, "deleting") }))
		l.add(keys(10, "deleting")...)
		pass(time.Minute)
		l.add("k")
		r.finishes(t, "k", 30*time.Minute)
	})
}

func (r *rig) callInBackground(n int) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var all sync.WaitGroup
	for g := range n {
		all.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				if r.call(ctx, fmt.Sprint("outside", g, "-", i)) != nil {
					time.Sleep(100 * time.Millisecond)
				}
			}
		})
	}
	return func() { cancel(); all.Wait() }
}

func TestCallsOutsideAReconcileStarveNoKey(t *testing.T) {
	cases(t, oneASecond, func(t *testing.T, c knownOrNot) {
		for _, n := range []int{1, 2} {
			once(t, c.o, func(t *testing.T, r *rig) {
				r.follow(c.server())
				defer r.callInBackground(n)()
				pass(time.Minute)
				r.start("c", 4, r.call, byHost).add(keys(10, "k")...)
				r.finishes(t, "k", 10*time.Minute)
			})
		}
	})
}

func TestAMendedKeyPollsOnItsOwnSchedule(t *testing.T) {
	each(t, controllers, defaults, func(t *testing.T, r *rig) {
		r.requeueAfter = 5 * time.Second
		r.follow(outage)
		l := r.start("c", 1, r.call)
		l.add("k")
		pass(2 * time.Hour)
		for n := len(r.ran("k")); len(r.ran("k")) == n; {
			pass(10 * time.Second)
		}
		r.follow(nil)
		r.forget()
		l.add("k")
		pass(20 * time.Minute)
		_, longest := gaps(r.ran("k"))
		between(t, "longest gap between polls", longest, 0, 10*time.Second)
	})
}

func TestWorkForElsewhereDoesNotWaitForAReserve(t *testing.T) {
	for _, key := range []string{"other", "idle", "gone"} {
		t.Run(key, func(t *testing.T) {
			once(t, flagged("upstream=api.test:reserve=50%"), func(t *testing.T, r *rig) {
				r.follow(quota("core", 100, time.Hour).on(apiHost))
				var deleted atomic.Bool
				l := r.start("c", 4, func(ctx context.Context, key string) error {
					if key == "gone" && deleted.Load() {
						return nil
					}
					return r.callOrIdle(ctx, key)
				})
				l.trickle(time.Second, "gone")
				l.add(keys(200, "k")...)
				pass(time.Minute)
				deleted.Store(true)
				l.add(key)
				r.finishes(t, key, 50*time.Minute)
			})
		})
	}
}

func TestOneLargeReconcileDoesNotIdleACeiling(t *testing.T) {
	once(t, ceiling(10, 10), func(t *testing.T, r *rig) {
		r.start("large", 1, steps(1000, r.call)).add("large")
		small := r.start("small", 10, r.call, byHost)
		pass(5 * time.Minute)
		small.add(keys(100, "k")...)
		pass(20 * time.Minute)
		r.finishes(t, "k", time.Minute) // the ceiling allows it in 10 s
	})
}

func TestMinCooldownBindsTheProbesOfLimitedTenants(t *testing.T) {
	once(t, flagged("breaker-min-cooldown=11s"), func(t *testing.T, r *rig) {
		r.requeueAfter = time.Second
		r.follow(refusing("bad", 0).until(5*time.Minute, outage))
		r.start("c", 4, r.call).add(keys(10, "bad1/", "bad2/", "bad3/", "good/")...)
		pass(6 * time.Minute)
		equal(t, "state", r.upstream(apiHost).State, throttle.Open)
		r.forget()
		pass(30 * time.Minute)
		shortest, _ := gaps(r.reached(""))
		between(t, "shortest gap between probes", shortest, 11*time.Second, time.Hour)
	})
}

func TestAFanOutLeavesTurnsToNewKeys(t *testing.T) {
	for _, key := range []string{"new", "other"} {
		t.Run(key, func(t *testing.T) {
			once(t, ceiling(1, 1), func(t *testing.T, r *rig) {
				l := r.start("c", 4, func(ctx context.Context, key string) error {
					if key != "wide" {
						return r.call(ctx, key)
					}
					var calls sync.WaitGroup
					for range 4 {
						calls.Go(func() { _ = steps(150, r.call)(ctx, key) })
					}
					calls.Wait()
					return nil
				})
				l.trickle(10*time.Second, "k", "wide", key)
				pass(2 * time.Hour)
				r.finishes(t, key, 30*time.Second)
			})
		})
	}
}

func TestAnotherControllerUnderADefaultCeiling(t *testing.T) {
	each(t, []setup{usual[0], {onController, unguarded}}, flagged("upstream=default:qps=100"), func(t *testing.T, r *rig) {
		r.start("a", 4, func(context.Context, string) error { return errRefused }).add(keys(100, "bad")...)
		pass(10 * time.Minute)
		r.start("b", 4, takes(0)).add(keys(100, "k")...)
		pass(time.Hour)
		r.finishes(t, "k", 30*time.Second)
	})
}

func TestAResyncInAnOutageFailsFewAttemptsThoughProbesAreRare(t *testing.T) {
	for _, flags := range []string{"breaker-min-cooldown=11s", "breaker-min-cooldown=20s"} {
		t.Run(flags, func(t *testing.T) {
			once(t, flagged(flags), func(t *testing.T, r *rig) {
				l := r.start("c", 4, r.call)
				l.add(keys(50, "k", "other")...)
				pass(time.Minute)
				r.follow(outage.until(r.now() + 30*time.Second).on(apiHost))
				l.add(keys(50, "k", "other")...)
				r.finishes(t, "k", 3*time.Minute)
				between(t, "attempts that failed", len(where(r.ran(""), run.failed)), 1, 10)
			})
		})
	}
}

func TestAReserveHoldsWithATokenForEachTenant(t *testing.T) {
	once(t, flagged("upstream=api.test:reserve=50%"), func(t *testing.T, r *rig) {
		r.follow(quota("core", 1000, time.Hour))
		l := r.start("c", 10, func(ctx context.Context, key string) error {
			req := request(ctx, http.MethodGet, apiHost, key)
			req.Header.Set("Authorization", key)
			return r.send(req)
		})
		for _, key := range keys(900, "n") {
			l.add(key + "/k")
		}
		pass(59 * time.Minute)
		between(t, "spent", len(r.reached("")), 470, 500)
	})
}

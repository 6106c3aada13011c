package wrappers_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// The tests in this file are about what each setting does, and about changing them while running.

func TestPauseSpacesStartsAndRestsAWorker(t *testing.T) {
	each(t, everyWrapper, throttle.Options{Pause: time.Second}, func(t *testing.T, r *rig) {
		r.start("many", 5, takes(10*time.Second)).add(keys(4, "many")...)
		r.start("one", 1, takes(3*time.Second)).add(keys(3, "one")...)
		pass(time.Minute)
		equal(t, "starts with many workers", starts(r.ran("many")), "[0s 1s 2s 3s]")
		equal(t, "starts with one", starts(r.ran("one")), "[0s 4s 8s]")
	})
}

func TestQPSSpansControllers(t *testing.T) {
	each(t, everyWrapper, throttle.Options{QPS: 0.5, Burst: 2}, func(t *testing.T, r *rig) {
		r.start("a", 5, takes(0)).add(keys(3, "a")...)
		r.start("b", 5, takes(0)).add(keys(2, "b")...)
		pass(time.Minute)
		equal(t, "starts", starts(r.ran("")), "[0s 0s 2s 4s 6s]")
	})
}

func TestStartsDoNotBunchUpBehindTheCap(t *testing.T) {
	cases(t, map[string]throttle.Options{"qps": {QPS: 1}, "pause": {Pause: time.Second}}, func(t *testing.T, o throttle.Options) {
		o.MaxConcurrent = 1
		each(t, everyWrapper, o, func(t *testing.T, r *rig) {
			r.start("slow", 1, takes(10*time.Second)).trickle(time.Millisecond, "slow")
			r.start("c", 5, takes(0)).add(keys(3, "k")...)
			pass(time.Minute)
			equal(t, "starts", starts(r.ran("k")), "[10s 11s 12s]")
		})
	})
}

func TestOverridesApplyByNameAndAMisspeltOneIsLogged(t *testing.T) {
	o := throttle.Options{Workers: 2, Controllers: map[string]throttle.ControllerOptions{
		"nodepool": {Workers: 3, Pause: time.Millisecond}, "nodepoll": {Workers: 1},
	}}
	once(t, o, func(t *testing.T, r *rig) {
		nodepool, plain := r.start("nodepool", 10, takes(time.Second)), r.start("plain", 10, takes(time.Second))
		nodepool.add(keys(4, "n")...)
		plain.add(keys(4, "p")...)
		pass(time.Minute)
		equal(t, "overridden", starts(r.ran("n")), "[0s 1ms 2ms 1.001s]")
		equal(t, "not overridden", starts(r.ran("p")), "[0s 0s 1s 1s]")
		equal(t, "warnings", r.logged("nodepoll"), 1)
	})
}

// The reconciles here are still running when the breaker opens, so refusals count when they are seen.
func TestBreakerThresholdIsTheRunThatTripsUnlessThereAreFewerWorkers(t *testing.T) {
	type trip struct{ threshold, workers, refused, trips int }
	cases(t, map[string]trip{
		"under the default":     {0, 10, 4, 0},
		"the default":           {0, 10, 5, 1},
		"a lower one":           {3, 10, 3, 1},
		"under a higher one":    {10, 20, 9, 0},
		"a higher one":          {10, 20, 10, 1},
		"all of four workers":   {0, 4, 4, 1},
		"never less than three": {0, 2, 2, 0},
	}, func(t *testing.T, c trip) {
		each(t, guarded, throttle.Options{BreakerThreshold: c.threshold}, func(t *testing.T, r *rig) {
			r.follow(outage)
			r.start("c", c.workers, lingering(time.Minute, r.call)).add(keys(c.refused, "k")...)
			pass(time.Second)
			equal(t, "trips", int(r.upstream(apiHost).Trips), c.trips)
		})
	})
}

func TestBreakerMinCooldownIsTheWaitForTheFirstProbe(t *testing.T) {
	for set, want := range map[time.Duration]time.Duration{0: 250 * time.Millisecond, 3 * time.Second: 3 * time.Second} {
		once(t, throttle.Options{BreakerMinCooldown: set}, func(t *testing.T, r *rig) {
			r.follow(outage.until(callTime))
			r.start("c", 10, r.call).add(keys(5, "k")...)
			r.finishes(t, "k", time.Minute)
			between(t, "first cooldown", r.reached("k")[5].at-callTime, want*3/4, want*3/2)
		})
	}
}

func TestBreakerMaxCooldownIsTheLongestWaitForAProbe(t *testing.T) {
	for set, want := range map[time.Duration][2]time.Duration{0: {time.Minute, time.Hour}, 20 * time.Second: {15 * time.Second, 21 * time.Second}} {
		once(t, throttle.Options{BreakerMaxCooldown: set}, func(t *testing.T, r *rig) {
			r.follow(outage)
			r.start("c", 10, r.call).add(keys(100, "k")...)
			pass(time.Hour)
			_, longest := gaps(r.reached("k"))
			between(t, "longest cooldown", longest, want[0], want[1])
		})
	}
}

func TestBreakerMaxRetryAfterIsTheLongestThatIsObeyed(t *testing.T) {
	for set, want := range map[time.Duration]time.Duration{0: time.Hour, time.Minute: time.Minute, 6 * time.Hour: 2 * time.Hour} {
		once(t, throttle.Options{BreakerMaxRetryAfter: set}, func(t *testing.T, r *rig) {
			r.follow(refusing("", 2*time.Hour).until(time.Second))
			r.start("c", 1, r.call).add("k")
			r.finishes(t, "k", want+2*time.Second)
			shortest, _ := gaps(r.reached("k"))
			between(t, "wait", shortest, want, want+2*time.Second)
		})
	}
}

func TestBreakerPatternsAndMatcherRecogniseFurtherErrors(t *testing.T) {
	o := throttle.Options{
		BreakerPatterns: []string{"budget spent"},
		BreakerMatcher:  func(err error) breaker.Signal { return breaker.Signal{Throttled: errors.Is(err, errOrdinary)} },
	}
	once(t, o, func(t *testing.T, r *rig) {
		r.start("c", 1, script(errOrdinary, errors.New("tenant budget spent"), errors.New("no such budget"))).add("k")
		r.finishes(t, "k", 5*time.Second)
		equal(t, "refusals", r.upstream("default").Refusals, 2)
		equal(t, "error lines", r.errorLines(), 1)
	})
}

func TestBreakerDisabledLetsKeysBackOffSingly(t *testing.T) {
	each(t, everyGuard, throttle.Options{BreakerDisabled: true}, func(t *testing.T, r *rig) {
		r.follow(outage.until(time.Minute))
		r.start("c", 10, r.call).add(keys(10, "k")...)
		r.finishes(t, "k", 5*time.Minute)
		between(t, "refusals of one key", len(r.refused("k000")), 3, 40)
		equal(t, "trips", r.upstream(r.api()).Trips, 0)
	})
}

func TestAdaptiveOptionsBoundTheLearnedRate(t *testing.T) {
	type rate struct {
		o         throttle.Options
		low, high float64
	}
	cases(t, map[string]rate{
		"the default":       {defaults, 0.3, 1.5},
		"adaptive-min-qps":  {throttle.Options{AdaptiveMinQPS: 3}, 3, 10},
		"adaptive-disabled": {throttle.Options{AdaptiveDisabled: true}, 0, 0},
	}, func(t *testing.T, c rate) {
		once(t, c.o, func(t *testing.T, r *rig) {
			r.follow(bucket(1, 5))
			r.start("c", 10, r.call).add(keys(200, "k")...)
			lowest := 0.0
			for r.now() < 2*time.Minute {
				pass(time.Second)
				if qps := r.upstream(apiHost).QPS; qps > 0 && (lowest == 0 || qps < lowest) {
					lowest = qps
				}
			}
			between(t, "lowest rate", lowest, c.low, c.high)
			r.finishes(t, "k", time.Hour)
		})
	})
}

func TestUpdateReachesKeysThatAreWaiting(t *testing.T) {
	type change struct {
		before, after throttle.Options
		policy        policy
	}
	cases(t, map[string]change{
		"pause":           {before: throttle.Options{Pause: time.Hour}, after: throttle.Options{Pause: time.Millisecond}},
		"qps":             {before: throttle.Options{QPS: 0.0001}, after: throttle.Options{QPS: 50}},
		"a ceiling":       {before: throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"default": {QPS: 0.0001}}}},
		"the Retry-After": {after: throttle.Options{BreakerMaxRetryAfter: time.Second}, policy: refusing("", time.Hour)},
		"the cooldown":    {before: throttle.Options{BreakerMinCooldown: 50 * time.Minute}, policy: outage},
	}, func(t *testing.T, c change) {
		each(t, queues, c.before, func(t *testing.T, r *rig) {
			r.follow(c.policy)
			r.start("c", 5, r.call).add(keys(10, "k")...)
			pass(time.Minute)
			r.follow(nil)
			pass(time.Minute)
			between(t, "keys left before", r.left("k"), 1, 10)
			equal(t, "error", r.Update(c.after), nil)
			pass(time.Minute)
			equal(t, "keys left after", r.left("k"), 0)
		})
	})
}

func TestTurningTheBreakerAndLearningOffStartsEveryParkedKey(t *testing.T) {
	each(t, everyGuard, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("bad", 0))
		l := r.start("c", 10, r.call)
		l.add(keys(200, "bad")...)
		pass(time.Minute)
		l.add(keys(50, "k")...)
		equal(t, "error", r.Update(throttle.Options{BreakerDisabled: true, AdaptiveDisabled: true}), nil)
		r.finishes(t, "k", 10*time.Second)
		equal(t, "the last key of the backlog was tried", len(r.ran("bad199")) > 0, true)
	})
}

func TestUpdateMovesTheCapBothWays(t *testing.T) {
	each(t, everyWrapper, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		r.start("c", 10, takes(time.Minute)).add(keys(50, "k")...)
		for _, step := range []struct{ limit, now, later int }{{5, 5, 5}, {2, 5, 2}, {0, 10, 10}} {
			pass(time.Second)
			equal(t, "error", r.Update(throttle.Options{MaxConcurrent: step.limit}), nil)
			pass(0)
			equal(t, "running at once", r.Status().Running, step.now)
			pass(time.Minute)
			equal(t, "running a minute later", r.Status().Running, step.later)
		}
	})
}

func TestABadUpdateIsRefusedWhole(t *testing.T) {
	once(t, throttle.Options{MaxConcurrent: 4}, func(t *testing.T, r *rig) {
		err := r.Update(throttle.Options{MaxConcurrent: 9, Pause: -1, Workers: 3, CacheSize: 5})
		for _, name := range []string{"pause", "workers", "cache-size"} {
			equal(t, "the error names "+name, strings.Contains(fmt.Sprint(err), name), true)
		}
		equal(t, "cap", r.Status().MaxConcurrent, 4)
	})
}

func TestResetForgetsEveryKindOfHold(t *testing.T) {
	cases(t, map[string]func() policy{
		"of the upstream": func() policy { return refusing("", time.Hour) },
		"of a tenant":     func() policy { return refusing("a/", time.Hour) },
		"of a key":        func() policy { return refusing("a/007", time.Hour) },
		"of a quota":      func() policy { return quota("core", 10, time.Hour) },
		"a learned rate":  func() policy { return bucket(0.1, 1) },
	}, func(t *testing.T, hold func() policy) {
		each(t, []setup{{onController, viaTransport}, {onQueue, unguarded}, {onReconciler, viaTransport}}, defaults, func(t *testing.T, r *rig) {
			r.follow(hold())
			r.start("c", 5, r.call).add(keys(50, "a/", "b/")...)
			pass(5 * time.Minute)
			r.follow(nil)
			pass(callTime) // for the answers that are under way
			between(t, "keys left before", r.left(""), 1, 100)
			equal(t, "known", r.Reset(r.api()), true)
			if r.wrapper == onReconciler {
				pass(2 * time.Minute) // its keys cannot be called back
			}
			pass(15 * time.Second)
			equal(t, "keys left after", r.left(""), 0)
		})
	})
}

func TestResetKeepsCeilingsAndOtherUpstreams(t *testing.T) {
	once(t, ceiling(2, 1), func(t *testing.T, r *rig) {
		r.follow(refusing("", time.Hour))
		r.start("c", 5, r.call).add(keys(50, "k")...)
		r.start("other", 5, r.call).add(keys(10, "other")...)
		pass(5 * time.Minute)
		r.follow(nil)
		equal(t, "known by another spelling", r.Reset("API.test:443"), true)
		equal(t, "an unknown name", r.Reset("quay.io"), false)
		pass(10 * time.Second)
		between(t, "served in ten seconds", 50-r.left("k"), 10, 21)
		equal(t, "keys left for the other upstream", r.left("other"), 10)
	})
}

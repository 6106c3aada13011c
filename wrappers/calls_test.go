package wrappers_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// The tests in this file are about the calls of a reconcile that has started.

func TestAReconcileThatHasItsTurnIsNotStoppedByATrip(t *testing.T) {
	each(t, guarded, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("k", time.Hour))
		r.start("creates", 1, func(ctx context.Context, key string) error {
			must(0, r.send(request(ctx, http.MethodPost, apiHost, key)))
			time.Sleep(20 * time.Second)
			equal(t, "state before the read", r.upstream(apiHost).State, throttle.Open)
			return r.call(ctx, key)
		}).trickle(time.Second, "new")
		r.start("c", 10, r.call).add(keys(20, "k")...)
		r.finishes(t, "new", 20*time.Second+2*callTime)
	})
}

func TestAnUnexpectedCallWaitsBrieflyForItsTurnAndIsThenSent(t *testing.T) {
	type limit struct{ timeout, wait time.Duration }
	cases(t, map[string]limit{
		"no deadline":      {0, 5 * time.Second},
		"a short deadline": {2 * time.Second, time.Second},
	}, func(t *testing.T, c limit) {
		each(t, guarded, defaults, func(t *testing.T, r *rig) {
			r.follow(bucket(0.05, 3))
			r.start("backlog", 2, r.call).add(keys(100, "k")...)
			for pass(15 * time.Minute); r.upstream(apiHost).State != throttle.Limited || r.Status().Running > 0; pass(time.Second) {
				if r.now() > time.Hour {
					t.Fatal("no rate was learned")
				}
			}
			r.follow(nil)
			r.options.ReconciliationTimeout = c.timeout
			r.start("new", 10, r.call).add(keys(10, "new")...)
			r.finishes(t, "new", c.wait+callTime)
			equal(t, "runs", len(r.ran("new")), 10)
		})
	})
}

func TestAnUnexpectedCallIsHeldBackFromAnUpstreamThatIsKnownToRefuse(t *testing.T) {
	cases(t, map[string]policy{
		"an open breaker": outage,
		"a Retry-After":   countdown("", 10*time.Minute),
		"a spent quota":   quota("core", 1, 10*time.Minute),
	}, func(t *testing.T, p policy) {
		once(t, defaults, func(t *testing.T, r *rig) {
			r.follow(p.until(10 * time.Minute))
			r.start("backlog", 4, r.call).add(keys(20, "k")...)
			pass(5 * time.Minute)
			r.start("new", 20, r.call).add(keys(20, "new")...)
			pass(5*time.Second + callTime)
			between(t, "calls that were sent", len(r.reached("new")), 0, 8)
			held := where(r.ran("new"), func(x run) bool {
				var refused *breaker.RefusedError
				return errors.As(x.err, &refused) && refused.Upstream == apiHost
			})
			between(t, "calls that got a RefusedError", len(held), 1, 20)
			r.finishes(t, "new", 20*time.Minute)
			equal(t, "refusals that were counted", int(r.upstream(apiHost).Refusals), len(r.refused("")))
			equal(t, "error lines", r.errorLines(), 0)
		})
	})
}

func TestACallOutsideAReconcileMayWaitForMostOfItsDeadline(t *testing.T) {
	each(t, guarded, ceiling(1, 1), func(t *testing.T, r *rig) {
		var webhooks sync.WaitGroup
		for _, name := range keys(3, "webhook") {
			webhooks.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				defer cancel()
				equal(t, "error", steps(2, r.call)(ctx, name), nil)
			})
		}
		webhooks.Wait()
		shortest, _ := gaps(r.reached(""))
		equal(t, "shortest gap between requests", shortest, time.Second)
	})
}

func TestRefusalsOutsideAReconcileBringNoKeyBack(t *testing.T) {
	each(t, guarded, defaults, func(t *testing.T, r *rig) {
		r.follow(outage)
		r.start("c", 4, takes(time.Second)).add(keys(20, "k")...)
		for r.now() < 10*time.Minute {
			_ = r.call(t.Context(), "poll")
			pass(callTime)
		}
		equal(t, "runs", len(r.ran("k")), 20)
		equal(t, "waiting", only(t, r.Status().Controllers).Waiting, 0)
		equal(t, "refusals", int(r.upstream(apiHost).Refusals), len(r.refused("poll")))
	})
}

func TestARefusalOfARequestWithNoContextNeedsToBeReturnedOrNoted(t *testing.T) {
	type reconciler struct {
		handle func(context.Context, error) error
		runs   int
	}
	cases(t, map[string]reconciler{
		"returned":  {func(_ context.Context, err error) error { return err }, 2},
		"noted":     {note, 2},
		"swallowed": {swallow, 1},
	}, func(t *testing.T, c reconciler) {
		once(t, defaults, func(t *testing.T, r *rig) {
			r.handle = c.handle
			r.follow(outage.until(callTime))
			r.start("c", 1, func(_ context.Context, key string) error { return r.call(context.Background(), key) }).add("k")
			pass(time.Minute)
			equal(t, "runs", len(r.ran("k")), c.runs)
			equal(t, "refusals by the host", r.upstream(apiHost).Refusals, 1)
		})
	})
}

func TestAWaitForACeilingThatTheDeadlineCannotCoverFailsAtOnce(t *testing.T) {
	each(t, guarded, ceiling(1.0/60, 1), func(t *testing.T, r *rig) {
		must(0, r.call(t.Context(), "takes the token"))
		r.handle, r.options.ReconciliationTimeout = swallow, 10*time.Second
		r.start("c", 1, r.call).add("k")
		r.finishes(t, "k", 70*time.Second)
		first := r.ran("k")[0]
		equal(t, "the first run was held back", first.heldBack(), true)
		equal(t, "the time that it took", first.took, 0)
	})
}

func TestRefusalsCountOnceForEachAttempt(t *testing.T) {
	each(t, guarded, defaults, func(t *testing.T, r *rig) {
		r.follow(outage)
		r.start("c", 10, lingering(time.Minute, steps(10, func(ctx context.Context, path string) error {
			_ = r.call(ctx, path)
			return nil
		}))).add("a", "b")
		pass(time.Minute)
		equal(t, "refusals", r.upstream(apiHost).Refusals, 20)
		equal(t, "trips", r.upstream(apiHost).Trips, 0)
	})
}

func TestOnlyTheSameReadServedLaterSettlesARefusal(t *testing.T) {
	type retry struct {
		guard, method, path, credential string
		runs                            int
	}
	cases(t, map[string]retry{
		"the same GET":       {viaTransport, http.MethodGet, "a", "first", 1},
		"the same HEAD":      {viaTransport, http.MethodHead, "a", "first", 1},
		"the same PUT":       {viaTransport, http.MethodPut, "a", "first", 2},
		"another URL":        {viaTransport, http.MethodGet, "b", "first", 2},
		"another credential": {viaTransport, http.MethodGet, "a", "second", 2},
		"another Do":         {viaDo, http.MethodGet, "b", "first", 2},
	}, func(t *testing.T, c retry) {
		each(t, []setup{{onController, c.guard}}, defaults, func(t *testing.T, r *rig) {
			r.follow(countdown("", time.Second))
			r.start("c", 1, func(ctx context.Context, _ string) error {
				for _, step := range []retry{{path: "a", credential: "first"}, c} {
					req := request(ctx, c.method, apiHost, step.path)
					req.Header.Set("Authorization", step.credential)
					if r.send(req) != nil {
						time.Sleep(time.Second)
					}
				}
				return nil
			}).add("k")
			pass(time.Hour)
			equal(t, "runs", len(r.ran("k")), c.runs)
		})
	})
}

func TestASwallowedRefusalComesBackAtTheThrottlesPaceDespiteAnotherError(t *testing.T) {
	each(t, guarded, defaults, func(t *testing.T, r *rig) {
		r.follow(bucket(2, 5))
		r.handle = func(context.Context, error) error { return errors.New("401 Unauthorized") }
		r.start("c", 10, r.call).add(keys(200, "token")...)
		r.finishes(t, "token", 125*time.Second) // the limit allows it in 98
	})
}

func TestAKeyWaitsForTheOriginAndNotForAnOptionalMirror(t *testing.T) {
	each(t, guarded, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("", time.Hour).on(otherHost, countdown("", time.Second)))
		r.start("c", 1, func(ctx context.Context, key string) error {
			_ = r.get(throttle.Optional(ctx), otherHost, key)
			return r.call(ctx, key)
		}).add("k")
		r.finishes(t, "k", 2*time.Second)
	})
}

func TestAnOptionalRefusalThatIsReturnedBringsTheKeyBack(t *testing.T) {
	each(t, guarded, defaults, func(t *testing.T, r *rig) {
		r.follow(countdown("", time.Minute))
		r.start("c", 1, func(ctx context.Context, key string) error { return r.call(throttle.Optional(ctx), key) }).add("k")
		r.finishes(t, "k", 65*time.Second)
		equal(t, "error lines", r.errorLines(), 0)
	})
}

func TestAClientsOwnRetryWaitsForATurnAndIsNeverHeldBack(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(outage)
		r.start("c", 20, retrying(r.call)).add(keys(20, "k")...)
		pass(time.Minute)
		first := during(r.ran("k"), 0, callTime)
		const ownTime = 4*time.Second + 3*callTime
		for _, x := range first {
			equal(t, "error", x.err, errRefused)
			between(t, "time with two retries", x.took, ownTime, ownTime+10*time.Second)
		}
		equal(t, "first runs", len(first), 20)
	})
}

func TestWorkThatIsLongerThanTheBurstFinishes(t *testing.T) {
	type scan struct {
		calls int
		limit policy
	}
	cases(t, map[string]scan{"a bucket": {60, bucket(2, 10)}, "a window with Retry-After": {300, window(250)}}, func(t *testing.T, c scan) {
		once(t, defaults, func(t *testing.T, r *rig) {
			r.follow(c.limit)
			r.start("c", 1, steps(c.calls, r.call)).add("k")
			r.finishes(t, "k", 6*time.Minute)
		})
	})
}

func TestAPOSTIsNeverSentAgain(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(bucket(2, 10))
		var answered atomic.Int64
		r.start("c", 1, steps(60, func(ctx context.Context, path string) error {
			err := r.send(must(http.NewRequestWithContext(ctx, http.MethodPost, "https://"+apiHost+root+path, strings.NewReader("body"))))
			if err == nil || errors.Is(err, errRefused) {
				answered.Add(1)
			}
			return err
		})).add("k")
		pass(5 * time.Minute)
		r.stop()
		equal(t, "requests that reached the server", len(r.reached("k")), int(answered.Load()))
	})
}

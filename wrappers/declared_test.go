package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about declared limits on keys that are unlike.

func TestReserveHoldsWhateverTheKeysDo(t *testing.T) {
	with := func(method, header string) func(*rig) work {
		return func(r *rig) work {
			return func(ctx context.Context, key string) error {
				req := request(ctx, method, apiHost, key)
				req.Header.Set(header, `"1"`)
				return r.send(req)
			}
		}
	}
	type fleet struct {
		work func(*rig) work
		keys []string
	}
	plain := func(r *rig) work { return r.callOrIdle }
	cases(t, map[string]fleet{
		"every other calls another host": {plain, keys(700, "k", "other")},
		"every other calls nothing":      {plain, keys(700, "k", "idle")},
		"a namespace for each":           {plain, strings.Split(strings.Join(keys(700, "n"), "/k ")+"/k", " ")},
		"three calls each":               {func(r *rig) work { return steps(3, r.call) }, keys(300, "k")},
		"HEADs":                          {with(http.MethodHead, "Accept"), keys(700, "k")},
		"conditional GETs":               {with(http.MethodGet, "If-None-Match"), keys(700, "k")},
		"no context": {func(r *rig) work {
			return func(_ context.Context, key string) error { return r.call(context.Background(), key) }
		}, keys(700, "k")},
	}, func(t *testing.T, c fleet) {
		once(t, flagged("upstream=api.test:reserve=50%"), func(t *testing.T, r *rig) {
			r.follow(quota("core", 1000, time.Hour).on(apiHost))
			r.start("c", 10, c.work(r)).add(c.keys...)
			pass(59 * time.Minute)
			between(t, "spent", len(where(r.reached(""), func(c call) bool { return c.host == apiHost })), 470, 500)
			pass(5 * time.Minute)
			equal(t, "keys left after the reset", r.left(""), 0)
		})
	})
}

func TestARequestThatAnAnswerHasShownToBeFreePassesTheReserve(t *testing.T) {
	once(t, flagged("upstream=api.test:reserve=50%"), func(t *testing.T, r *rig) {
		left := 10
		r.follow(func(c call) reply {
			if c.method == http.MethodGet {
				left--
			}
			return reply{header: []string{"X-RateLimit-Limit: 10", fmt.Sprint("X-RateLimit-Remaining: ", left), fmt.Sprint("X-RateLimit-Reset: ", int((time.Hour - c.at).Seconds()))}}
		})
		for range 5 {
			must(0, r.call(t.Context(), "k"))
			must(0, r.send(request(t.Context(), http.MethodHead, apiHost, "k")))
		}
		equal(t, "time", r.now(), 10*callTime)
	})
}

func TestUrgentKeysDoNotPassACeiling(t *testing.T) {
	each(t, everyWrapper, flagged("upstream=default:qps=1"), func(t *testing.T, r *rig) {
		r.start("c", 10, r.call, wrappers.WithUrgent(func(string) bool { return true })).add(keys(200, "k")...)
		pass(10 * time.Second)
		between(t, "starts in ten seconds", len(r.ran("")), 8, 11)
	})
}

func TestAKeyIsChargedAtEveryUpstreamThatItUses(t *testing.T) {
	o := flagged("controller=c:upstream=own upstream=own:qps=1;api.test:qps=100")
	cases(t, map[string]func(*rig) work{
		"a guarded host": func(r *rig) work { return r.call },
		"the API server": func(*rig) work {
			return func(context.Context, string) error { return apierrors.NewTooManyRequests("Too many requests", 0) }
		},
	}, func(t *testing.T, w func(*rig) work) {
		for _, opts := range [][]wrappers.Option[string]{nil, {byHost}} {
			once(t, o, func(t *testing.T, r *rig) {
				r.start("c", 10, w(r), opts...).add(keys(500, "k")...)
				pass(20 * time.Second)
				between(t, "starts in twenty seconds", len(r.ran("")), 5, 21)
			})
		}
	})
}

func TestMaxInFlightCountsRequestsAndNotReconciles(t *testing.T) {
	for _, opts := range [][]wrappers.Option[string]{nil, {byHost}} {
		once(t, flagged("upstream=api.test:max-in-flight=2"), func(t *testing.T, r *rig) {
			client := &http.Client{Transport: wrappers.Transport(r.Throttle, roundTripper(func(req *http.Request) (*http.Response, error) {
				time.Sleep(20 * time.Millisecond)
				return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Request: req}, nil
			}))}
			r.start("c", 50, func(ctx context.Context, key string) error {
				time.Sleep(2 * time.Second)
				return fetch(client, request(ctx, http.MethodGet, apiHost, key))
			}, opts...).add(keys(500, "k")...)
			r.finishes(t, "k", 24*time.Second) // it takes 20 s with no limit
		})
	}
}

func TestMaxInFlightHoldsForRequestsInsideDo(t *testing.T) {
	cases(t, map[string]func(context.Context) context.Context{
		"with its context": func(ctx context.Context) context.Context { return ctx },
		"with none":        func(context.Context) context.Context { return context.Background() },
		"optional":         throttle.Optional,
	}, func(t *testing.T, inner func(context.Context) context.Context) {
		for _, parallel := range []int{1, 10} {
			once(t, flagged("upstream=api.test:max-in-flight=2"), func(t *testing.T, r *rig) {
				w, most := r.halfSecondCalls()
				r.start("c", 10, func(ctx context.Context, key string) error {
					return r.Do(ctx, apiHost, func(ctx context.Context) error {
						errs := make([]error, parallel)
						var calls sync.WaitGroup
						for i := range errs {
							calls.Go(func() { errs[i] = w(inner(ctx), key) })
						}
						calls.Wait()
						return errors.Join(errs...)
					})
				}).add(keys(20, "k")...)
				r.finishes(t, "k", time.Duration(parallel)*6*time.Second) // two at a time need five for each
				equal(t, "most in flight", most(), 2)
			})
		}
	})
}

func TestMinIntervalHoldsAfterALongWaitForTheCap(t *testing.T) {
	each(t, everyWrapper, flagged("min-interval=10s max-concurrent=1"), func(t *testing.T, r *rig) {
		r.start("slow", 1, takes(30*time.Second)).trickle(time.Millisecond, "slow")
		l := r.start("c", 1, takes(callTime))
		l.trickle(30*time.Second, "k")
		l.trickle(time.Minute, "k")
		shortest, _ := gaps(r.ran("k"))
		between(t, "gap", shortest, 10*time.Second, 12*time.Second)
	})
}

func TestMinIntervalDoesNotDelayTheRetryOfARefusal(t *testing.T) {
	each(t, everyWrapper, flagged("min-interval=10m"), func(t *testing.T, r *rig) {
		l := r.start("c", 1, script(refusedFor(time.Second)))
		l.add("k")
		r.finishes(t, "k", time.Second+callTime)
		l.trickle(9*time.Minute, "k")
		equal(t, "runs", len(r.ran("k")), 2)
	})
}

func TestAPatternMatchesDockerHubByAnyOfItsHosts(t *testing.T) {
	each(t, guarded, flagged("upstream=*.docker.io:qps=1"), func(t *testing.T, r *rig) {
		for range 5 {
			must(0, r.get(t.Context(), "registry-1.docker.io", "k"))
		}
		shortest, _ := gaps(r.reached(""))
		equal(t, "shortest gap", shortest, time.Second)
	})
}

func TestTheTableOfHostsIsBoundedUnderAPattern(t *testing.T) {
	once(t, flagged("upstream=*:qps=5"), func(t *testing.T, r *rig) {
		l := r.start("c", 50, func(ctx context.Context, key string) error { return r.get(ctx, key+".test", key) })
		l.add(keys(5000, "first")...)
		r.finishes(t, "first", time.Minute)
		between(t, "upstreams", len(r.Status().Upstreams), 1000, 1024)
		before := r.liveHeap()
		l.add(keys(5000, "second")...)
		r.finishes(t, "second", time.Minute)
		between(t, "bytes for each further host, which is its key's route", max(r.liveHeap()-before, 0)/5000, 0, 500)
	})
}

func TestAHostThatRefusesIsTrackedHoweverManyAreHealthy(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(outage.on(apiHost, quota("core", 100_000, time.Hour)))
		r.start("healthy", 50, func(ctx context.Context, key string) error { return r.get(ctx, key+".test", key) }).add(keys(1100, "host")...)
		pass(10 * time.Second)
		r.start("c", 10, r.call).add(keys(100, "k")...)
		pass(30 * time.Second)
		equal(t, "state", r.upstream(apiHost).State, throttle.Open)
		between(t, "429s", len(r.refused("")), 5, 50)
	})
}

func TestNothingWaitsOnceObserveIsSet(t *testing.T) {
	each(t, everySetup, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("", time.Hour).until(time.Second))
		r.start("c", 5, lingering(time.Second, r.call)).add(keys(5, "k")...)
		pass(callTime / 2)
		must(0, r.Update(flagged("observe")))
		r.finishes(t, "k", 3*time.Second)
	})
}

func TestTwoControllersOfOneNameKeepTheirOwnAttempts(t *testing.T) {
	each(t, []setup{usual[0], {onClassicController, unguarded}}, defaults, func(t *testing.T, r *rig) {
		for i := range 20 {
			r.start("c", 1, func(context.Context, string) error {
				time.Sleep(time.Second)
				if i%2 == 0 && r.now() <= time.Second {
					return errRefused
				}
				time.Sleep(time.Duration(i) * time.Millisecond)
				return r.Do(context.Background(), fmt.Sprint("done-", i), func(context.Context) error { return nil })
			})
		}
		for _, l := range r.loops {
			l.Add("k")
		}
		pass(time.Hour / 2)
		for i := range 20 {
			equal(t, fmt.Sprint("good runs in controller ", i), r.upstream(fmt.Sprint("done-", i)).Calls, 1)
		}
	})
}

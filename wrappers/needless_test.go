package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about calls that should not be made, or should not fail.

func TestFewKeysAreTriedWhileEveryAnswerSaysWhenToComeBack(t *testing.T) {
	plays(t, usual, defaults, func(t *testing.T, r *rig) {
		r.follow(countdown("", time.Hour))
		r.start("c", 10, r.call).add(keys(1000, "k")...)
		r.finishes(t, "k", time.Hour+2*time.Minute)
		between(t, "429s", len(r.refused("")), 5, 100)
	})
}

func TestBreakerMinCooldownBindsEveryProbe(t *testing.T) {
	plays(t, everyGuard, flagged("breaker-min-cooldown=11s"), func(t *testing.T, r *rig) {
		r.follow(outage)
		l := r.start("c", 4, r.call)
		l.add(keys(100, "k")...)
		l.trickle(3*time.Second, keys(100, "new")...)
		shortest, _ := gaps(during(r.reached(""), time.Second, time.Hour))
		between(t, "shortest gap between probes", shortest, 11*time.Second, 12*time.Second)
	})
}

func TestAServiceThatWantsSilenceGetsIt(t *testing.T) {
	plays(t, everyGuard, flagged("breaker-min-cooldown=11s"), func(t *testing.T, r *rig) {
		limit, locked, last := bucket(5, 20), false, time.Duration(0)
		r.follow(func(c call) reply {
			locked = locked && c.at-last < 10*time.Second
			last = c.at
			if locked = locked || limit(c).status != 0; locked {
				return outage(c)
			}
			return reply{}
		})
		r.start("c", 4, r.call).add(keys(200, "k")...)
		r.finishes(t, "k", 6*time.Minute)
	})
}

// Cluster API's own wrapper returns RequeueAfter, with no call, for a key that ran less than a second ago.
func TestARunThatSkipsItsWorkKeepsTheKeysBackoff(t *testing.T) {
	each(t, append(everyGuard, setup{onReconciler, viaTransport}), defaults, func(t *testing.T, r *rig) {
		r.follow(outage)
		var last time.Time
		var skipping reconcile.TypedReconciler[string] = reconcile.TypedFunc[string](func(ctx context.Context, key string) (reconcile.Result, error) {
			if wait := time.Second - time.Since(last); wait > 0 {
				return reconcile.Result{RequeueAfter: wait}, nil
			}
			defer func() { last = time.Now() }()
			return reconcile.Result{}, r.call(ctx, key)
		})
		o := r.options
		if r.wrapper == onReconciler {
			o.Reconciler = wrappers.Reconciler(r.Throttle, "c", skipping)
		} else {
			o, o.Reconciler = wrappers.Controller(r.Throttle, "c", o, skipping)
		}
		r.control("c", o).add("k")
		pass(time.Hour)
		between(t, "429s in an hour", len(r.refused("")), 20, 75)
	})
}

func TestAnotherRequestAfterARefusalIsSentAtOnce(t *testing.T) {
	each(t, guarded, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("", 3*time.Second))
		r.start("c", 1, func(ctx context.Context, key string) error {
			_ = r.call(ctx, key)
			return r.send(request(ctx, http.MethodPost, apiHost, key))
		}).add("k")
		pass(time.Second)
		shortest, _ := gaps(r.reached("k"))
		equal(t, "time from the GET to the POST", shortest, callTime)
	})
}

func TestARequestWithAnotherHeaderDoesNotSettleARefusal(t *testing.T) {
	for header, runs := range map[string]int{"Accept": 2, "Impersonate-User": 2, "X-Request-Id": 1} {
		once(t, defaults, func(t *testing.T, r *rig) {
			r.follow(outage.until(callTime))
			r.start("c", 1, func(ctx context.Context, key string) error {
				for _, value := range []string{"first", "second"} {
					req := request(ctx, http.MethodGet, apiHost, key)
					req.Header.Set(header, value)
					_ = r.send(req)
				}
				return nil
			}).add("k")
			pass(time.Hour)
			equal(t, "runs with another "+header, len(r.ran("k")), runs)
		})
	}
}

func TestACallThatIsCancelledWhileItWaitsRequeuesNothing(t *testing.T) {
	each(t, everyGuarded, ceiling(0.1, 1), func(t *testing.T, r *rig) {
		r.start("c", 1, func(ctx context.Context, key string) error {
			must(0, r.call(ctx, key))
			ctx, cancel := context.WithCancel(ctx)
			time.AfterFunc(time.Second, cancel)
			equal(t, "the error is context.Canceled", errors.Is(r.call(ctx, key), context.Canceled), true)
			return nil
		}).add("k")
		pass(time.Hour)
		equal(t, "runs", len(r.ran("k")), 1)
		equal(t, "calls", len(r.reached("k")), 1)
	})
}

func TestParallelWorkThatIsLongerThanTheBurstFinishes(t *testing.T) {
	plays(t, usual, defaults, func(t *testing.T, r *rig) {
		r.follow(bucket(5, 10))
		client := &http.Client{Transport: wrappers.Transport(r.Throttle, roundTripper(func(req *http.Request) (*http.Response, error) {
			resp, err := r.RoundTrip(req)
			if err == nil && resp.StatusCode == http.StatusOK {
				time.Sleep(50 * time.Millisecond)
			}
			return resp, err
		}))}
		r.start("c", 1, func(ctx context.Context, key string) error {
			errs, seats := make([]error, 30), make(chan struct{}, 8)
			var calls sync.WaitGroup
			for i := range errs {
				seats <- struct{}{}
				calls.Go(func() {
					errs[i] = fetch(client, request(ctx, http.MethodGet, apiHost, fmt.Sprint(key, "/", i)))
					<-seats
				})
			}
			calls.Wait()
			return errors.Join(errs...)
		}).add("k")
		r.finishes(t, "k", 2*time.Minute)
		between(t, "runs", len(r.ran("k")), 2, 10)
	})
}

// The error of such a deadline is an ordinary one, which many reconcilers swallow.
func TestAKeyRunsAgainIfItsDeadlinePassesAfterAWaitOfOurs(t *testing.T) {
	each(t, guarded, ceiling(1, 1), func(t *testing.T, r *rig) {
		must(0, r.call(t.Context(), "takes the token"))
		r.handle, r.options.ReconciliationTimeout = swallow, 2*time.Second
		r.start("c", 1, func(ctx context.Context, key string) error {
			return r.Do(ctx, apiHost, func(ctx context.Context) error {
				time.Sleep(1500 * time.Millisecond)
				return ctx.Err()
			})
		}).add("k")
		r.finishes(t, "k", 10*time.Second)
		equal(t, "runs", len(r.ran("k")), 2)
	})
}

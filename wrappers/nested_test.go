package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/imagecache"
)

// The tests in this file are about guards inside guards, and calls with no context, under declared limits.

func TestAWaitWithNoContextEndsAtShutdown(t *testing.T) {
	once(t, flagged("upstream=api.test:reserve=50%"), func(t *testing.T, r *rig) {
		r.follow(quota("core", 20, time.Hour))
		l := r.start("c", 2, func(_ context.Context, key string) error { return r.call(context.Background(), key) })
		l.add(keys(30, "k")...)
		pass(time.Minute)
		l.stop()
		between(t, "time to shut down", r.now()-time.Minute, 0, 30*time.Second)
	})
}

func TestARetryAfterFailsNoPostWithAnotherBody(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("", time.Hour).until(time.Second))
		post := func(body string) error {
			return r.send(must(http.NewRequestWithContext(t.Context(), http.MethodPost, "https://"+apiHost+"/graphql", strings.NewReader(body))))
		}
		_ = post("bad")
		failed := 0
		for _, body := range keys(50, "query") {
			if pass(time.Minute); post(body) != nil {
				failed++
			}
		}
		equal(t, "other POSTs that failed", failed, 0)
	})
}

func TestATransportInsideATransportUnderMaxInFlight(t *testing.T) {
	cases(t, map[string]func(*testing.T, *rig) http.RoundTripper{
		"httpcache": func(t *testing.T, r *rig) http.RoundTripper {
			cache := httpcache.New(r.Throttle, r.server)
			t.Cleanup(cache.Close)
			return cache
		},
		"an authenticator": func(_ *testing.T, r *rig) http.RoundTripper {
			return roundTripper(wrappers.Transport(r.Throttle, r.server).RoundTrip)
		},
	}, func(t *testing.T, inner func(*testing.T, *rig) http.RoundTripper) {
		once(t, flagged("upstream=api.test:max-in-flight=2"), func(t *testing.T, r *rig) {
			client := &http.Client{Transport: wrappers.Transport(r.Throttle, inner(t, r))}
			r.start("c", 10, func(ctx context.Context, key string) error {
				return fetch(client, request(ctx, http.MethodGet, apiHost, key))
			}).add(keys(20, "k")...)
			r.finishes(t, "k", time.Hour)
		})
	})
}

func TestCrossedCallsUnderMaxInFlight(t *testing.T) {
	once(t, flagged("upstream=*:max-in-flight=2"), func(t *testing.T, r *rig) {
		r.start("c", 4, func(ctx context.Context, key string) error {
			outer, inner := apiHost, otherHost
			if strings.HasPrefix(key, "kb") {
				outer, inner = inner, outer
			}
			return r.Do(ctx, outer, func(ctx context.Context) error {
				return errors.Join(r.get(ctx, outer, key), r.get(ctx, inner, key))
			})
		}).add(keys(10, "ka", "kb")...)
		r.finishes(t, "k", time.Hour)
	})
}

func TestACeilingHoldsForDoBesideRequestsWithNoContext(t *testing.T) {
	once(t, ceiling(1, 1), func(t *testing.T, r *rig) {
		bare := &http.Client{Transport: r.server}
		l := r.start("c", 4, func(ctx context.Context, key string) error {
			return r.Do(ctx, apiHost, func(ctx context.Context) error {
				defer time.Sleep(time.Second)
				return fetch(bare, request(ctx, http.MethodGet, apiHost, key))
			})
		})
		l.add(keys(200, "k")...)
		stop := r.callInBackground(1)
		pass(100 * time.Second)
		stop()
		between(t, "requests in 100 s", len(r.reached("")), 0, 102)
	})
}

func TestImagecacheWithAClientThatDropsTheContext(t *testing.T) {
	for _, drop := range []bool{false, true} {
		t.Run(fmt.Sprint("drops ", drop), func(t *testing.T) {
			once(t, ceiling(0.05, 1), func(t *testing.T, r *rig) {
				r.follow(registry(bucket(100, 100)))
				cache := imagecache.New(r.Throttle, "images", func(ctx context.Context, image string, _ []byte) (int, error) {
					if drop {
						ctx = context.Background()
					}
					return 1, r.afterHandshake(r.call)(ctx, image)
				})
				l := r.start("c", 8, func(ctx context.Context, key string) error {
					_, err := cache.Lookup(ctx, "api.test/org/"+key+":v1", nil)
					return err
				})
				l.add(keys(20, "k")...)
				pass(3 * time.Hour) // the ceiling allows it in 20 minutes
				equal(t, fmt.Sprint("keys left after ", len(r.reached("")), " requests"), r.left("k"), 0)
				l.stop()
				cache.Close()
				must(0, r.Update(defaults))
				pass(time.Minute)
			})
		})
	}
}

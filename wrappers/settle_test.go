package wrappers_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about calls that must not be taken for one another.

func TestACallForOneThingDoesNotSettleTheRefusalOfAnother(t *testing.T) {
	after := func(gap time.Duration) func(refused, other func()) {
		return func(refused, other func()) {
			refused()
			time.Sleep(gap)
			other()
		}
	}
	orders := map[string]func(refused, other func()){
		"straight after":        after(0),
		"after some other work": after(2 * time.Second),
		"long after":            after(time.Minute),
		"at the same time": func(refused, other func()) {
			var calls sync.WaitGroup
			calls.Go(refused)
			time.Sleep(callTime / 2)
			calls.Go(other)
			calls.Wait()
		},
	}
	cases(t, orders, func(t *testing.T, order func(refused, other func())) {
		for _, retryAfter := range []time.Duration{0, time.Second} {
			eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
				s.follow(refusing("first", retryAfter).until(callTime))
				s.start("c", 1, func(ctx context.Context, _ string) error {
					order(func() { _ = s.call(ctx, "first") }, func() { _ = s.call(ctx, "second") })
					return nil
				}).add("k")
				pass(5 * time.Minute)
				equal(t, "refusals", s.refusals(""), 1)
				equal(t, "things served", s.served(""), 2)
			})
		}
	})
}

func TestOneRetrySettlesOneOfTwoRefusals(t *testing.T) {
	eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("", time.Second).until(callTime))
		s.start("c", 1, func(ctx context.Context, _ string) error {
			var calls sync.WaitGroup
			calls.Go(func() { _ = s.call(ctx, "abandoned") })
			calls.Go(func() { _ = retrying(1, s.call)(ctx, "retried") })
			calls.Wait()
			return nil
		}).add("k")
		pass(time.Minute)
		equal(t, "things served", s.served(""), 2)
	})
}

func TestRequestsThatDifferInAnyPartDoNotSettleEachOther(t *testing.T) {
	type shape struct{ method, url, body string }
	first := shape{http.MethodGet, "https://api.test/a?page=1", ""}
	for name, c := range map[string]struct {
		second shape
		runs   int
	}{
		"nothing": {first, 1},
		"method":  {shape{http.MethodPut, first.url, first.body}, 2},
		"path":    {shape{first.method, "https://api.test/b?page=1", first.body}, 2},
		"query":   {shape{first.method, "https://api.test/a?page=2", first.body}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			once(t, throttle.Options{}, func(t *testing.T, r *rig) {
				status := http.StatusTooManyRequests
				transport := wrappers.Transport(r.Throttle, roundTripper(func(*http.Request) (*http.Response, error) {
					defer func() { status = http.StatusOK }()
					return &http.Response{StatusCode: status, Body: http.NoBody}, nil
				}))
				r.start("c", 1, func(ctx context.Context, _ string) error {
					for _, s := range []shape{first, c.second} {
						_, _ = transport.RoundTrip(must(http.NewRequestWithContext(ctx, s.method, s.url, strings.NewReader(s.body))))
					}
					return nil
				}).add("k")
				pass(time.Minute)
				equal(t, "runs", len(r.ran("k")), c.runs)
			})
		})
	}
}

func TestARefusedDoDoesNotTakeAnotherCallersRefusalForItsOwn(t *testing.T) {
	eachWith(t, viaDo, controllers, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("", 0).until(callTime))
		s.start("no context", 1, swallowing(withoutContext(s.call))).add("a")
		pass(callTime / 2)
		s.start("context", 1, s.call).add("b")
		pass(time.Minute)
		equal(t, "keys served", s.served(""), 2)
		equal(t, "refusals counted", s.status().Refusals, 2)
	})
}

func TestAFloodOfOptionalRefusalsDoesNotHideOneThatMatters(t *testing.T) {
	const flood = 1100 // more than are kept apart
	eachWith(t, viaDo, []kind{onController}, throttle.Options{BreakerDisabled: true, AdaptiveDisabled: true}, func(t *testing.T, s *service) {
		s.follow(refusing("", 0).until(callTime))
		s.start("c", 1, func(_ context.Context, key string) error {
			_ = s.call(context.Background(), key)
			for range flood {
				_ = s.Do(throttle.Optional(context.Background()), mirrorHost, func(context.Context) error { return errRefused })
			}
			return nil
		}).add("k")
		pass(time.Minute)
		equal(t, "served", s.served("k"), 1)
	})
}

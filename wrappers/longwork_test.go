package wrappers_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// The tests in this file are about reconciles that make many calls.

func TestShortReconcilesShareTheRateWithALongOne(t *testing.T) {
	eachGuard(t, controllers, guardedCeilingOf(5, 1), func(t *testing.T, s *service) {
		l := s.start("c", 10, func(ctx context.Context, key string) error {
			if key == "long" {
				return repeating(3000, s.call)(ctx, key)
			}
			return s.call(ctx, key)
		})
		l.add("long")
		pass(time.Minute)
		s.finishes(t, l, "short", 10, 10*time.Second)
		between(t, "calls in those 70 seconds", len(s.reached("")), 300, 5*70+1)
		pass(10 * time.Minute)
		equal(t, "the long one done", len(s.done("long")), 1)
		equal(t, "its runs", len(s.ran("long")), 1)
	})
}

func TestLongScansAllFinishUnderALimit(t *testing.T) {
	const (
		scans, pages = 10, 180
		qps, burst   = 5, 20
		floor        = (scans*pages - burst) / qps * time.Second
	)
	eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(tokenBucket(qps, burst, false))
		s.finishes(t, s.start("c", scans, repeating(pages, s.call)), "scan", scans, harmless(floor))
	})
}

func TestALongReconcileWhoseClientObeysRetryAfterRunsOnce(t *testing.T) {
	const (
		calls, burst = 40, 10
		qps          = 0.5
		floor        = (calls - burst) / qps * time.Second
	)
	cases(t, map[string]throttle.Options{"no ceiling": {}, "the right ceiling": guardedCeilingOf(qps, burst)}, func(t *testing.T, o throttle.Options) {
		eachGuard(t, controllers, o, func(t *testing.T, s *service) {
			s.follow(tokenBucket(qps, burst, true))
			s.finishes(t, s.start("c", 2, repeating(calls, retrying(10, s.call))), "k", 1, harmless(floor))
			pass(time.Hour)
			equal(t, "runs", len(s.ran("k")), 1)
		})
	})
}

func TestAProbeThatKeepsPollingClosesTheBreaker(t *testing.T) {
	const outage = 5 * time.Second
	eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("", 0).until(outage))
		s.start("c", 10, repeating(1000, func(ctx context.Context, key string) error {
			if err := errors.Join(ctx.Err(), s.call(ctx, key)); err != nil {
				return err
			}
			time.Sleep(500 * time.Millisecond)
			return nil
		})).add(keys("k", 10)...)
		pass(outage - time.Second)
		equal(t, "state in the outage", s.status().State, throttle.Open)
		pass(20 * time.Second)
		equal(t, "whether it is open after calls were served", s.status().State == throttle.Open, false)
		between(t, "keys that poll", s.served("k"), 2, 10)
	})
}

func TestARefusalThatTheClientRetriedAndGotServedIsSettled(t *testing.T) {
	cases(t, map[string]time.Duration{"no hint": 0, "a hint": 2 * time.Second}, func(t *testing.T, retryAfter time.Duration) {
		eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
			s.follow(refusing("", retryAfter).until(callTime))
			s.start("c", 2, retrying(2, s.call)).add("k")
			pass(time.Hour)
			equal(t, "refusals", s.refusals("k"), 1)
			equal(t, "done", len(s.done("k")), 1)
			if s.guard == viaDo && retryAfter == 0 {
				equal(t, "runs, since nothing shows that the second call was for the same thing", len(s.ran("k")), 2)
			} else {
				equal(t, "runs", len(s.ran("k")), 1)
			}
		})
	})
}

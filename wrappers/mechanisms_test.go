package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// Each test in this file covers one small rule of the engine that the broader tests do not depend on.

// inQueue runs a test on a Controller, whose calls are guarded by Do.
func inQueue(t *testing.T, o throttle.Options, test func(*testing.T, *service)) {
	t.Helper()
	eachWith(t, viaDo, []kind{onController}, o, test)
}

func isHeldBack(err error) bool {
	var heldBack *breaker.RefusedError
	return errors.As(err, &heldBack)
}

func TestAKeyThatHasWaitedForAnUpstreamIsNotSentToItsLineAgain(t *testing.T) {
	slow := throttle.UpstreamOptions{QPS: 0.1, Burst: 1}
	inQueue(t, throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{apiHost: slow, mirrorHost: slow}}, func(t *testing.T, s *service) {
		// Other controllers keep both upstreams busy, so neither ever has a token to spare.
		s.start("api", 1, s.call).add(keys("a", 100)...)
		s.start("mirror", 1, func(ctx context.Context, key string) error { return s.callHost(ctx, key, mirrorHost) }).add(keys("m", 100)...)
		pass(3 * time.Second)
		both := s.start("both", 1, func(ctx context.Context, key string) error {
			if err := s.call(ctx, key); err != nil {
				return err
			}
			time.Sleep(3 * time.Second)
			return s.callHost(ctx, key, mirrorHost)
		})
		s.finishes(t, both, "k", 1, 2*time.Minute)
	})
}

func TestOnlySoManyCallsWithNoContextWaitWithOneReconcile(t *testing.T) {
	inQueue(t, guardedCeilingOf(0.2, 1), func(t *testing.T, s *service) {
		s.start("c", 1, func(ctx context.Context, key string) error {
			defer time.Sleep(time.Hour)
			return s.call(ctx, key)
		}).add("k")
		pass(time.Second)
		var crowd sync.WaitGroup
		for _, key := range keys("crowd", 100) {
			crowd.Go(func() { _ = s.call(context.Background(), key) })
		}
		crowd.Wait()
		equal(t, "served", s.served("crowd"), 16)
	})
}

func TestCallsWithNoContextStopWaitingWhenTheirReconcileEnds(t *testing.T) {
	byHand(t, guardedCeilingOf(0.01, 1), func(t *testing.T, r *rig, q wrappers.ReportingQueue[string]) {
		s := r.service(viaDo)
		q.Add("k")
		key, _ := q.Get()
		equal(t, "error", s.call(wrappers.ItemContext(t.Context(), q, key), key), nil)
		time.AfterFunc(5*time.Second, func() { q.Done(key) })
		equal(t, "held back", isHeldBack(s.call(t.Context(), "background")), true)
		between(t, "time", r.now(), 5*time.Second, 6*time.Second)
	})
}

func TestShutDownEndsTheWaitOfWorkThatHasNoContextToCancel(t *testing.T) {
	byHand(t, guardedCeilingOf(0.01, 1), func(t *testing.T, r *rig, q wrappers.ReportingQueue[string]) {
		s := r.service(viaDo)
		q.Add("k")
		key, _ := q.Get()
		defer q.Done(key)
		time.AfterFunc(5*time.Second, q.ShutDown)
		err := repeating(2, s.call)(wrappers.ItemContext(context.Background(), q, key), key)
		equal(t, "held back", isHeldBack(err), true)
		equal(t, "time", r.now(), 5*time.Second)
	})
}

func TestWorkUnderWayWaitsAMomentForAProbe(t *testing.T) {
	byHand(t, throttle.Options{AdaptiveDisabled: true}, func(t *testing.T, r *rig, q wrappers.ReportingQueue[string]) {
		s := r.service(viaDo)
		q.Add("k")
		key, _ := q.Get()
		defer q.Done(key)
		ctx := wrappers.ItemContext(t.Context(), q, key)
		_ = r.Do(t.Context(), apiHost, func(context.Context) error { return refusedFor(time.Second) })
		pass(time.Minute)
		// A network error leaves the breaker open, and the work with a permit that is not the probe.
		_ = r.Do(ctx, apiHost, func(context.Context) error { return context.Canceled })
		pass(time.Minute)
		q.Add("probe")
		probe, _ := q.Get()
		go func() {
			defer q.Done(probe)
			_ = r.Do(wrappers.ItemContext(t.Context(), q, probe), apiHost, func(context.Context) error { return takes(900*time.Millisecond)(ctx, "") })
		}()
		pass(time.Millisecond)
		equal(t, "error", s.call(ctx, key), nil)
		pass(time.Second)
	})
}

func TestAnotherKeysRefusalsWithNoContextCostLongWorkOneSpareRun(t *testing.T) {
	inQueue(t, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("bad", 0))
		s.start("bad", 1, withoutContext(s.call)).add("bad")
		s.start("long", 1, takes(15*time.Minute)).add("long")
		pass(2 * time.Hour)
		equal(t, "runs", len(s.ran("long")), 2)
	})
}

func TestAnEventDoesNotCutTheRetryAfterOfAKeyWhoseCallsHaveNoContext(t *testing.T) {
	inQueue(t, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("", time.Hour))
		l := s.start("c", 1, withoutContext(s.call))
		for range 2 {
			l.add("k")
			pass(time.Minute)
		}
		equal(t, "calls", len(s.reached("k")), 1)
	})
}

func TestEventsThatAreFarApartEachRunAHeldKeyAtOnce(t *testing.T) {
	inQueue(t, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("", time.Hour))
		l := s.start("c", 1, s.call)
		for range 20 {
			l.add("k")
			pass(5 * time.Second)
		}
		equal(t, "runs", len(s.ran("k")), 20)
	})
}

func TestAnOptionalRefusalInsideDoLeavesThatCallItsOwnAnswer(t *testing.T) {
	inQueue(t, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("", 0).on(mirrorHost))
		_ = s.Do(t.Context(), apiHost, func(ctx context.Context) error {
			_ = s.callHost(throttle.Optional(ctx), "k", mirrorHost)
			return errRefused
		})
		equal(t, "refusals of the outer upstream", s.upstream(apiHost).Refusals, 1)
	})
}

func TestAnErrorDoesNotClaimARefusalWithAMuchLongerRetryAfter(t *testing.T) {
	inQueue(t, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("", time.Hour))
		fails := script(refusedFor(time.Second))
		s.start("c", 1, func(ctx context.Context, key string) error {
			time.Sleep(2 * callTime)
			return fails(ctx, key)
		}).add("k")
		pass(time.Millisecond)
		_ = s.call(t.Context(), "background")
		pass(10 * time.Second)
		equal(t, "done", len(s.done("k")), 1)
	})
}

func TestAQueueWhoseWorkersLeftItsBacklogIsForgotten(t *testing.T) {
	byHand(t, throttle.Options{}, func(t *testing.T, r *rig, q wrappers.ReportingQueue[string]) {
		q.Add("k")
		key, _ := q.Get()
		q.Report(key, refusedFor(time.Hour))
		q.Done(key)
		q.ShutDown()
		pass(30 * time.Minute)
		equal(t, "controllers", len(r.Status().Controllers), 0)
	})
}

func TestAFullTableOfHostsForgetsHealthyOnesFirst(t *testing.T) {
	inQueue(t, throttle.Options{}, func(t *testing.T, s *service) {
		for _, host := range keys("held", 50) {
			_ = s.Do(t.Context(), host, func(context.Context) error { return refusedFor(time.Hour) })
		}
		for _, host := range keys("healthy", 1200) {
			time.Sleep(time.Millisecond)
			_ = s.Do(t.Context(), host, succeed)
		}
		for _, host := range keys("held", 50) {
			equal(t, "held back", isHeldBack(s.Do(t.Context(), host, succeed)), true)
		}
	})
}

func TestABurstOfEventsRunsEveryKeyThatAReconcilerHolds(t *testing.T) {
	eachWith(t, viaDo, []kind{onReconciler}, throttle.Options{}, func(t *testing.T, s *service) {
		const fleet = 1000
		s.follow(refusing("", time.Hour))
		l := s.start("c", 10, func(ctx context.Context, key string) error {
			if s.now() < time.Minute {
				return s.call(ctx, key)
			}
			return takes(callTime)(ctx, key)
		})
		l.add(keys("k", fleet)...)
		pass(time.Minute)
		s.finishes(t, l, "k", fleet, callsTake(fleet, 10)+time.Second)
	})
}

func TestARequestInsideADoWithNoContextSharesItsToken(t *testing.T) {
	eachWith(t, viaTransport, []kind{onController}, guardedCeilingOf(0.2, 1), func(t *testing.T, s *service) {
		l := s.start("c", 1, func(ctx context.Context, key string) error {
			return errors.Join(s.call(ctx, key), s.Do(context.Background(), apiHost, func(ctx context.Context) error { return s.call(ctx, key) }))
		})
		s.finishes(t, l, "k", 1, 6*time.Second)
	})
}

func TestAKeyThatWasRefusedGoesBehindThoseThatHaveNotRun(t *testing.T) {
	once(t, throttle.Options{Pause: time.Second}, func(t *testing.T, r *rig) {
		l := r.start("c", 1, tripping(0, takes(0)))
		l.add("first", "trip", "a", "b")
		pass(time.Minute)
		equal(t, "order", fmt.Sprint(r.done("")), "[first a b trip]")
	})
}

func TestAKeyWhoseRefusalsAreSwallowedWithNoContextBacksOff(t *testing.T) {
	o := guardedCeilingOf(1, 1)
	o.BreakerDisabled = true
	o.AdaptiveDisabled = true
	inQueue(t, o, func(t *testing.T, s *service) {
		s.follow(refusing("", 0))
		s.start("c", 1, swallowing(withoutContext(s.call))).add("k")
		pass(10 * time.Minute)
		between(t, "calls", len(s.reached("k")), 5, 25)
	})
}

func TestKeysThatWaitForAnUpstreamLeaveAReconcilerItsWorkers(t *testing.T) {
	eachWith(t, viaDo, []kind{onReconciler}, guardedCeilingOf(2, 1), func(t *testing.T, s *service) {
		l := s.start("c", 4, func(ctx context.Context, key string) error {
			if key[0] == 'k' {
				return s.call(ctx, key)
			}
			return takes(callTime)(ctx, key)
		})
		l.add(keys("k", 500)...)
		pass(time.Minute)
		s.finishes(t, l, "free", 100, callsTake(100, 3)+time.Second)
	})
}

func TestAnEventThatWaitedForAWorkerStillRunsAKeyThatAReconcilerHolds(t *testing.T) {
	eachWith(t, viaDo, []kind{onReconciler}, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("", time.Hour))
		l := s.start("c", 1, func(ctx context.Context, key string) error {
			if key == "slow" {
				return takes(time.Minute)(ctx, key)
			}
			return s.call(ctx, key)
		})
		l.add("k")
		pass(time.Second)
		l.add("slow", "k")
		pass(time.Minute + time.Second)
		equal(t, "runs", len(s.ran("k")), 2)
	})
}

func TestAReconcilerAnswersEventsAtOnceWhileKeysWaitForATokenThatIsNear(t *testing.T) {
	eachWith(t, viaDo, []kind{onReconciler}, guardedCeilingOf(2, 1), func(t *testing.T, s *service) {
		l := s.start("c", 4, func(ctx context.Context, key string) error {
			if key[0] == 'k' {
				return s.call(ctx, key)
			}
			return nil
		})
		l.add(keys("k", 100)...)
		late := 0
		for _, key := range keys("free", 100) {
			l.add(key)
			pass(2 * callTime)
			late += 1 - len(s.done(key))
		}
		equal(t, "events that waited", late, 0)
	})
}

func TestARunThatMayHaveBeenRefusedDoesNotEndItsKeysBackoff(t *testing.T) {
	inQueue(t, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("bad", 0))
		s.start("good", 1, s.call).add(keys("k", 20)...)
		s.start("bad", 1, func(ctx context.Context, key string) error {
			if len(s.ran(key))%2 == 1 {
				return s.call(ctx, key)
			}
			// Every other run looks served, since its refusal has no context and no error.
			_ = s.call(ctx, "allowed")
			return swallowing(withoutContext(s.call))(ctx, key)
		}).add("bad")
		pass(time.Hour)
		between(t, "refusals", s.refusals("bad"), 10, 60)
	})
}

func TestAKeyThatKeepsReturningAnOldRefusedErrorBacksOff(t *testing.T) {
	inQueue(t, guardedCeilingOf(0.5, 1), func(t *testing.T, s *service) {
		remembered := repeating(2, s.call)(t.Context(), "background")
		equal(t, "held back", isHeldBack(remembered), true)
		s.start("c", 1, func(ctx context.Context, key string) error {
			return errors.Join(s.call(ctx, key), remembered)
		}).add("k")
		pass(time.Minute)
		between(t, "calls, of the 30 that the ceiling allows", len(s.reached("k")), 2, 15)
	})
}

func TestWorkUnderWayGetsItsTokenBeforeAKeyThatIsDueAtTheSameMoment(t *testing.T) {
	const qps, calls = 10, 3
	inQueue(t, guardedCeilingOf(qps, 1), func(t *testing.T, s *service) {
		l := s.start("c", 20, repeating(calls, func(ctx context.Context, key string) error {
			// Asking at odd times makes the two waits for one token round differently.
			defer time.Sleep(time.Duration(key[3]) * 137 * time.Microsecond)
			return s.call(ctx, key)
		}))
		s.finishes(t, l, "k", 100, time.Minute)
		for _, key := range keys("k", 100)[20:] { // the first ones all start together
			made := s.reached(key)
			between(t, key+" from first call to last", made[len(made)-1].at-made[0].at, 0, calls*time.Second/qps-callTime)
		}
	})
}

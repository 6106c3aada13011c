package wrappers_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about what an event does to a key that is held.

const mirrorHost = "mirror.test"

func TestARefusingMirrorDoesNotFreezeKeysThatFallBack(t *testing.T) {
	const fleet = 375
	shapes := map[string]func(work) work{"with a context": func(w work) work { return w }, "with none": withoutContext}
	cases(t, shapes, func(t *testing.T, shape func(work) work) {
		eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
			s.follow(refusing("", 0).on(mirrorHost))
			l := s.start("c", 10, shape(func(ctx context.Context, key string) error {
				if s.callHost(ctx, key, mirrorHost) == nil {
					return nil
				}
				return s.call(ctx, key)
			}))
			within := harmless(callsTake(2*fleet, 10))
			s.finishes(t, l, "k", fleet, within)
			pass(5 * time.Minute)

			edited := s.now()
			l.add(keys("k", fleet)...)
			pass(within)
			missed := 0
			if s.kind == onReconciler {
				missed = fleet / 100 // it cannot tell an event from a RequeueAfter that ends at the same moment
			}
			between(t, "keys reconciled after an edit", s.doneSince("k", edited), fleet-missed, fleet)
		})
	})
}

func TestHeldKeysThatAreEditedToUseAnotherHostRunAtOnce(t *testing.T) {
	eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("", time.Hour).on(apiHost))
		var edited atomic.Bool
		l := s.start("c", 10, func(ctx context.Context, key string) error {
			if edited.Load() {
				return s.callHost(ctx, key, mirrorHost)
			}
			return s.call(ctx, key)
		})
		l.add(keys("k", 50)...)
		pass(time.Minute)
		equal(t, "done before the edit", len(s.done("k")), 0)
		edited.Store(true)
		s.finishes(t, l, "k", 50, time.Second)

		runs := len(s.ran("k"))
		pass(2 * time.Hour)
		if s.kind != onReconciler { // which cannot take back a RequeueAfter
			equal(t, "further runs when the old hold ends", len(s.ran("k"))-runs, 0)
		}
	})
}

func TestAnEventRunsAGuardedKeyButLetsNoCallThrough(t *testing.T) {
	eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("", time.Hour).until(time.Hour))
		l := s.start("c", 2, s.call)
		l.add("k")
		pass(time.Minute)
		l.add("k")
		pass(time.Second)
		equal(t, "runs", len(s.ran("k")), 2)
		equal(t, "calls", len(s.reached("k")), 1)
		pass(65 * time.Minute)
		equal(t, "done with no further event", len(s.done("k")), 1)
	})
}

func TestAHeldKeyThatCausesItsOwnEventsDoesNotSpin(t *testing.T) {
	eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("", time.Hour))
		var l *loop
		l = s.start("c", 2, func(ctx context.Context, key string) error {
			defer l.add(key) // as writing a new status does
			time.Sleep(10 * time.Millisecond)
			return s.call(ctx, key)
		})
		l.add("k")
		pass(time.Minute)
		between(t, "runs in a minute", len(s.ran("k")), 2, 120)
		equal(t, "calls", len(s.reached("k")), 1)
	})
}

func TestAnEventLetsAKeyThatBacksOffAloneTryWithinAMinute(t *testing.T) {
	eachWay(t, everyKind, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("bad", 0))
		l := s.start("c", 2, s.call)
		l.add("bad")
		for _, key := range keys("good", 120) {
			l.add(key)
			pass(30 * time.Second)
		}
		// The event comes just after a refusal, when the backoff has longest to run.
		for before := s.refusals("bad"); s.refusals("bad") == before && s.now() < 3*time.Hour; {
			l.add("good")
			pass(5 * time.Second)
		}
		s.follow(nil)
		l.add("bad")
		pass(time.Minute + time.Second)
		equal(t, "done", len(s.done("bad")), 1)
	})
}

func TestASlowOnHoldDelaysNoKey(t *testing.T) {
	const arrivals, callback = 5000, 50 * time.Millisecond
	eachWith(t, unguarded, queueKinds, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("k", time.Hour))
		var told atomic.Int32
		l := s.start("c", 2, s.call,
			wrappers.WithUrgent(func(key string) bool { return strings.HasPrefix(key, "urgent") }),
			wrappers.WithOnHold(func(string, wrappers.Hold) {
				time.Sleep(callback)
				told.Add(1)
			}))
		l.add(keys("k-first", 20)...)
		pass(time.Minute)
		l.add(keys("k", arrivals)...)
		s.finishes(t, l, "urgent", 1, time.Second)
		pass(2 * arrivals * callback)
		between(t, "calls of the callback", int(told.Load()), arrivals, 2*arrivals)
	})
}

// A reconciler that keeps its error in a condition asks to run again, as Crossplane's does.
func TestAHeldKeysOwnRequeueAfterRunsItOnlyWhileItIsHeld(t *testing.T) {
	const hold = 10 * time.Second
	for after, runs := range map[time.Duration]int{hold * 3 / 4: 3, 10 * hold: 2} {
		eachGuard(t, []kind{onController}, throttle.Options{}, func(t *testing.T, s *service) {
			s.follow(refusing("", hold).until(hold))
			call := s.record("c", s.call)
			s.reconcile("c", s.options(2), reconcile.TypedFunc[string](func(ctx context.Context, key string) (result reconcile.Result, _ error) {
				if call(ctx, key) != nil {
					result.RequeueAfter = after
				}
				return result, nil
			})).add("k")
			pass(time.Hour)
			equal(t, "runs", len(s.ran("k")), runs)
			equal(t, "calls", len(s.reached("k")), 2)
		})
	}
}

package wrappers_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about keys that must run again although their
// reconciler never asks for it.

// startIn runs a wrapped controller until ctx ends, with a source of the caller's.
// Unlike the rig's own, it may fail to start, and wait returns that error.
func (r *rig) startIn(ctx context.Context, name string, w work, events func(queue) error) (wait func() error) {
	o := r.options(10)
	if r.kind == onReconciler {
		o.Reconciler = wrappers.Reconciler(r.Throttle, name, asReconciler(w))
	} else {
		o, o.Reconciler = wrappers.Controller(r.Throttle, name, o, asReconciler(w))
	}
	c := must(controller.NewTypedUnmanaged(name, o))
	must(0, c.Watch(source.TypedFunc[string](func(_ context.Context, q queue) error { return events(q) })))
	ended := make(chan error, 1)
	go func() { ended <- c.Start(ctx) }()
	return func() error { return <-ended }
}

func TestAControllerStartedInsideAReconcileLosesNoKey(t *testing.T) {
	parents := map[string]time.Duration{"that goes on running": time.Hour, "that has returned": 0}
	cases(t, parents, func(t *testing.T, parentTakes time.Duration) {
		eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
			s.follow(refusing("", 0).until(5 * time.Second))
			contexts := make(chan context.Context, 1)
			s.start("parent", 1, func(ctx context.Context, _ string) error {
				select {
				case contexts <- ctx:
				default:
				}
				select {
				case <-ctx.Done():
				case <-time.After(parentTakes):
				}
				return nil
			}).add("parent")

			ctx, cancel := context.WithCancel(<-contexts)
			wait := s.startIn(ctx, "child", swallowing(s.call), func(q queue) error {
				(&loop{queue: q}).add(keys("k", 100)...)
				return nil
			})
			pass(10 * time.Minute)
			equal(t, "the child's keys served", s.served("k"), 100)
			equal(t, "runs of the parent", len(s.ran("parent")), 1)
			cancel()
			equal(t, "error", wait(), nil)
		})
	})
}

func TestControllersThatShareANameAndKeysLoseNone(t *testing.T) {
	const twins, objects = 20, 50
	eachGuard(t, queueKinds, throttle.Options{}, func(t *testing.T, s *service) {
		// The twins run the same keys at the same time when the refusals come.
		s.follow(refusing("", 0).until(callTime))
		var loops []*loop
		for _, twin := range keys("twin", twins) {
			loops = append(loops, s.start("c", 10, swallowing(func(ctx context.Context, key string) error {
				time.Sleep(callTime / 2)
				return s.call(ctx, twin+"-"+key)
			})))
		}
		for _, l := range loops {
			l.add(keys("k", objects)...)
		}
		for s.now() < 10*time.Minute && s.served("") < twins*objects {
			pass(10 * time.Second)
		}
		equal(t, "keys served", s.served(""), twins*objects)
	})
}

func TestSwallowedRefusalsWithNoContextLoseNoKey(t *testing.T) {
	for _, g := range []guard{viaTransport, viaDo} {
		eachWith(t, g, everyKind, throttle.Options{}, func(t *testing.T, s *service) {
			s.follow(refusing("", 0).until(100 * time.Millisecond))
			s.start("c", 10, swallowing(withoutContext(s.call))).add(keys("k", 375)...)
			pass(harmless(callsTake(375, 10)))
			equal(t, "keys served in good time", s.served("k"), 375)
		})
	}
}

func TestACallThatWasNeverSentIsNotTerminal(t *testing.T) {
	terminal := func(w work) work {
		return func(ctx context.Context, key string) error {
			if err := w(ctx, key); err != nil {
				return reconcile.TerminalError(err)
			}
			return nil
		}
	}
	t.Run("held back by a ceiling", func(t *testing.T) {
		eachGuard(t, controllers, guardedCeilingOf(0.2, 1), func(t *testing.T, s *service) {
			s.finishes(t, s.start("c", 10, terminal(s.call)), "k", 20, 10*time.Minute)
		})
	})
	t.Run("held back by the breaker", func(t *testing.T) {
		eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
			s.follow(refusing("", time.Minute).until(time.Minute))
			s.start("c", 2, terminal(s.call)).add(keys("k", 50)...)
			pass(10 * time.Minute)
			between(t, "keys that the service refused", s.refusals("k"), 1, 30)
			equal(t, "keys done, which are all the others", len(s.done("k")), 50-s.refusals("k"))
		})
	})
}

func TestAReconcileThatTwoAPIsRefuseWaitsForBoth(t *testing.T) {
	cases(t, map[string]guard{"the second has no guard": unguarded, "both have one": viaDo}, func(t *testing.T, secondGuard guard) {
		eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
			second := s.service(secondGuard)
			s.follow(refusing("", 0).until(callTime))
			second.follow(refusing("", time.Hour).until(time.Hour))
			s.start("c", 1, func(ctx context.Context, key string) error {
				first := s.call(ctx, key)
				return errors.Join(first, second.callHost(ctx, key, "second.test"))
			}).add("k")
			pass(59 * time.Minute)
			equal(t, "runs within the hour", len(s.ran("k")), 1)
			var counted uint64
			for _, u := range s.Status().Upstreams {
				counted += u.Refusals
			}
			equal(t, "refusals counted", counted, 2)
			pass(10 * time.Minute)
			equal(t, "done after it", len(s.done("k")), 1)
		})
	})
}

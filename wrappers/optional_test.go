package wrappers_test

import (
	"context"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestAnOptionalCallIsGuardedAndBringsNoKeyBack(t *testing.T) {
	cases(t, map[string]time.Duration{"no hint": 0, "a hint": time.Minute}, func(t *testing.T, retryAfter time.Duration) {
		eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
			s.follow(refusing("", retryAfter).on(mirrorHost))
			l := s.start("c", 2, func(ctx context.Context, key string) error {
				if s.callHost(throttle.Optional(ctx), key, mirrorHost) == nil {
					return nil
				}
				return s.call(ctx, key)
			})
			s.finishes(t, l, "k", 200, harmless(callsTake(200, 2)))
			between(t, "calls that reached the mirror", s.refusals("k"), 1, 40)
			equal(t, "those that were counted", int(s.upstream(mirrorHost).Refusals), s.refusals("k"))
			pass(time.Hour)
			equal(t, "runs", len(s.ran("k")), 200)
		})
	})
}

func TestOptionalCoversOnlyTheCallsThatAreMarked(t *testing.T) {
	eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(func(c serviceCall) reply {
			if c.host == mirrorHost {
				return reply{refused: true, retryAfter: time.Hour}
			}
			return reply{refused: c.at < time.Second, retryAfter: 10 * time.Second}
		})
		s.start("c", 1, swallowing(func(ctx context.Context, key string) error {
			_ = s.callHost(throttle.Optional(ctx), key, mirrorHost)
			return s.call(ctx, key)
		})).add("k")
		pass(time.Minute)
		equal(t, "served without a wait for the mirror", s.served("k"), 1)
		pass(2 * time.Hour)
		equal(t, "runs", len(s.ran("k")), 2)
	})
}

func TestOptionalKeepsItsContextAndWorksOutsideAReconcile(t *testing.T) {
	eachGuard(t, []kind{onController}, throttle.Options{}, func(t *testing.T, s *service) {
		parent, cancel := context.WithCancel(t.Context())
		ctx := throttle.Optional(parent)
		equal(t, "error of a call", s.call(ctx, "k"), nil)
		cancel()
		equal(t, "error of the context", ctx.Err(), context.Canceled)
	})
}

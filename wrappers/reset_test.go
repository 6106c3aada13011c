package wrappers_test

import (
	"context"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestResetForgetsEveryKindOfHold(t *testing.T) {
	holds := map[string]func() policy{
		"of the upstream": func() policy { return refusing("", time.Hour) },
		"of a tenant":     func() policy { return refusing("a/", time.Hour) },
		"of a key":        func() policy { return refusing("a/007", time.Hour) },
		"of a quota":      func() policy { return spentQuota("", time.Now().Add(time.Hour)) },
		"a learned rate":  func() policy { return tokenBucket(0.1, 1, false) },
	}
	for name, hold := range holds {
		test := func(t *testing.T, s *service) {
			s.follow(hold())
			s.start("c", 5, s.call).add(tenantsOf(50, "a", "b")...)
			pass(5 * time.Minute)
			s.follow(nil)
			between(t, "done before", len(s.done("")), 0, 99)

			equal(t, "known", s.Reset(s.status().Name), true)
			equal(t, "state", s.status().State, throttle.Healthy)
			equal(t, "rate", s.status().QPS, 0)
			equal(t, "tenants and keys", len(s.Status().Tenants)+len(s.Status().Keys), 0)
			if s.kind == onReconciler { // its keys cannot be called back
				pass(90 * time.Second)
			}
			pass(3 * time.Second)
			equal(t, "done after", len(s.done("")), 100)
		}
		t.Run(name, func(t *testing.T) {
			eachWith(t, viaTransport, controllers, throttle.Options{}, test)
			if name != "of a quota" { // which only headers announce
				eachWith(t, unguarded, everyKind, throttle.Options{}, test)
			}
		})
	}
}

func TestResetLetsKeysGoOnARampAndLeavesOtherUpstreamsAlone(t *testing.T) {
	eachGuard(t, queueKinds, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("", time.Hour))
		s.start("c", 100, s.call).add(keys("k", 200)...)
		s.start("other", 5, func(ctx context.Context, key string) error { return s.callHost(ctx, key, "other.test") }).add(keys("o", 20)...)
		pass(5 * time.Minute)
		s.follow(nil)
		s.Reset("API.test:443")
		pass(300 * time.Millisecond)
		between(t, "served at first", s.served("k"), 1, 5)
		pass(3 * time.Second)
		equal(t, "served soon after", s.served("k"), 200)
		equal(t, "served by the other upstream", s.served("o"), 0)
	})
}

func TestResetKeepsACeiling(t *testing.T) {
	eachWith(t, viaDo, []kind{onController}, guardedCeilingOf(2, 1), func(t *testing.T, s *service) {
		s.follow(refusing("", time.Hour))
		s.start("c", 10, s.call).add(keys("k", 100)...)
		pass(time.Minute)
		s.follow(nil)
		s.Reset(apiHost)
		pass(10 * time.Second)
		between(t, "served in ten seconds", s.served("k"), 18, 21)
	})
}

func TestResetEndsTheDelaysOfKeysThatMayHaveBeenRefused(t *testing.T) {
	eachWith(t, viaDo, queueKinds[:1], throttle.Options{BreakerDisabled: true, AdaptiveDisabled: true}, func(t *testing.T, s *service) {
		s.follow(refusing("", 0))
		s.start("c", 1, swallowing(withoutContext(s.call))).add("k")
		pass(10 * time.Minute)
		between(t, "calls, with nothing but the key's delay to slow them", len(s.reached("k")), 5, 25)
		s.follow(nil)
		s.Reset(apiHost)
		pass(time.Second)
		equal(t, "served", s.served("k"), 1)
	})
}

func TestResetOfWhatIsNotKnownDoesNothing(t *testing.T) {
	equal(t, "a nil Throttle", (*throttle.Throttle)(nil).Reset("quay.io"), false)
	once(t, throttle.Options{}, func(t *testing.T, r *rig) {
		equal(t, "an unknown name", r.Reset("quay.io"), false)
		equal(t, "upstreams", len(r.Status().Upstreams), 0)
	})
}

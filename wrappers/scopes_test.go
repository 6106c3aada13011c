package wrappers_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// The tests in this file are about how far a refusal reaches: a key, a tenant or the upstream.

// tenantsOf returns so many keys for each tenant, tenant by tenant as a list arrives.
func tenantsOf(n int, tenants ...string) (all []string) {
	for _, tenant := range tenants {
		all = append(all, keys(tenant+"/", n)...)
	}
	return all
}

func TestARetryAfterBindsItsKeyWhateverElseHappens(t *testing.T) {
	const hint = 10 * time.Minute
	eachWay(t, everyKind, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("bad", hint).until(time.Second))
		l := s.start("c", 2, s.call)
		for _, key := range keys("good", 19) {
			l.add("bad", key)
			pass(hint / 20)
		}
		equal(t, "good keys done meanwhile", len(s.done("good")), 19)
		equal(t, "calls of the bound key, in spite of its events", len(s.reached("bad")), 1)
		pass(hint/20 + time.Minute)
		equal(t, "done after the Retry-After", len(s.done("bad")), 1)
	})
}

func TestARetryAfterThatATenantsKeysAllGetBindsTheTenant(t *testing.T) {
	const hint = 10 * time.Minute
	eachWay(t, everyKind, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("bad/", hint).until(hint))
		l := s.start("c", 2, s.call)
		l.add(keys("bad/", 100)...)
		s.finishes(t, l, "good/", 100, harmless(callsTake(200, 2)))
		l.add(keys("bad/new", 20)...)
		pass(hint - time.Minute)
		between(t, "refusals", s.refusals(""), 2, 16)
		equal(t, "whether the upstream is held", s.status().State == throttle.Open, false)
		pass(hint + time.Minute) // a witness has a Retry-After of its own
		equal(t, "the tenant's keys done afterwards", len(s.done("bad/")), 120)
	})
}

func TestARetryAfterThatEveryoneGetsBindsTheUpstream(t *testing.T) {
	const hint = 10 * time.Minute
	cases(t, map[string][]string{
		"one tenant":   keys("k", 200),
		"five tenants": tenantsOf(40, "a", "b", "c", "d", "e"),
	}, func(t *testing.T, queued []string) {
		eachWay(t, everyKind, throttle.Options{}, func(t *testing.T, s *service) {
			s.follow(func(c serviceCall) reply {
				return reply{refused: c.at < hint, retryAfter: (hint - c.at).Truncate(time.Second) + time.Second}
			})
			s.start("c", 2, s.call).add(queued...)
			pass(hint - time.Second)
			between(t, "refusals, of which all but one confirm the first", s.refusals(""), 2, 25)
			equal(t, "state", s.status().State, throttle.Open)
			pass(2 * time.Minute)
			equal(t, "done afterwards", len(s.done("")), len(queued))
		})
	})
}

func TestARefusedTenantBacksOffAlone(t *testing.T) {
	eachWay(t, everyKind, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("bad/", 0))
		l := s.start("c", 10, s.call)
		l.add(keys("bad/", 300)...)
		s.finishes(t, l, "good/", 300, harmless(callsTake(600, 10)))
		pass(30 * time.Minute)
		between(t, "refusals, which are fewer than its keys", s.refusals(""), 3, 200)
		s.finishes(t, l, "good/later", 300, harmless(callsTake(300, 10)))
	})
}

func TestATenantIsHeldOnlyWhereItIsRefused(t *testing.T) {
	eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("bad/", time.Hour).on(apiHost))
		l := s.start("c", 10, func(ctx context.Context, key string) error {
			if strings.Contains(key, "elsewhere") {
				return s.callHost(ctx, key, "other.test")
			}
			return s.call(ctx, key)
		})
		l.add(keys("bad/", 50)...)
		s.finishes(t, l, "good/", 50, harmless(callsTake(100, 10)))
		s.finishes(t, l, "bad/elsewhere", 50, time.Second)
	})
}

func TestANewcomerDoesNotSitOutAnotherTenantsCooldown(t *testing.T) {
	cases(t, map[string]time.Duration{"no hint": 0, "a hint": time.Hour}, func(t *testing.T, retryAfter time.Duration) {
		eachWay(t, everyKind, throttle.Options{}, func(t *testing.T, s *service) {
			s.follow(refusing("bad/", retryAfter))
			l := s.start("c", 10, s.call)
			l.add(keys("bad/", 100)...)
			pass(30 * time.Minute)
			before := s.refusals("")
			s.finishes(t, l, "new/first", 1, time.Second)
			s.finishes(t, l, "new/rest", 200, harmless(callsTake(200, 10)))
			between(t, "further refusals, since the hold stays on those who were refused", s.refusals("")-before, 0, 10)
		})
	})
}

func TestOnlyAFewNewcomersProbeAnOutage(t *testing.T) {
	eachWay(t, everyKind, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("", time.Hour))
		l := s.start("c", 2, s.call)
		l.add(keys("first/", 50)...)
		pass(time.Minute)
		for _, tenant := range keys("new", 200) {
			l.add(tenant + "/k")
			pass(100 * time.Millisecond)
		}
		between(t, "probes by 200 newcomers", s.refusals("new"), 1, 20)
	})
}

// spentQuota gives the keys with a prefix one call before a reset, and says so in headers.
func spentQuota(prefix string, reset time.Time) policy {
	spent := false
	return func(c serviceCall) reply {
		if !strings.HasPrefix(c.key, prefix) || !time.Now().Before(reset) {
			return reply{}
		}
		r := reply{refused: spent, header: header("X-RateLimit-Limit: 5000", "X-RateLimit-Remaining: 0", fmt.Sprint("X-RateLimit-Reset: ", reset.Unix()))}
		spent = true
		return r
	}
}

func TestAWitnessNarrowsASpentQuotaToItsTenant(t *testing.T) {
	eachWith(t, viaTransport, controllers, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(spentQuota("spent/", time.Now().Add(50*time.Minute)))
		l := s.start("c", 1, s.call)
		l.add(keys("spent/", 50)...)
		pass(time.Minute)
		s.finishes(t, l, "other/", 50, harmless(callsTake(50, 1)))
		between(t, "refusals of the tenant whose quota is spent", s.refusals(""), 0, 10)
	})
}

package wrappers_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about who goes next when the library makes keys wait.

// orderedKinds are those whose keys have priorities.
var orderedKinds = []kind{onController, onPriorityQueue}

func TestTenantsRotateWhateverMakesThemWait(t *testing.T) {
	// Each set-up starts five keys a second, so the flood alone takes two minutes.
	rotate := func(t *testing.T, s *service, w work) {
		l := s.start("c", 10, w)
		l.add(keys("flood/", 600)...)
		pass(30 * time.Second)
		s.finishes(t, l, "small/", 5, 5*time.Second)
		between(t, "keys of the flood done", len(s.done("flood/")), 100, 250)
	}
	t.Run("a learned rate", func(t *testing.T) {
		eachWay(t, queueKinds, throttle.Options{}, func(t *testing.T, s *service) {
			s.follow(tokenBucket(5, 10, false))
			rotate(t, s, s.call)
		})
	})
	t.Run("a guarded ceiling", func(t *testing.T) {
		eachGuard(t, queueKinds, guardedCeilingOf(5, 1), func(t *testing.T, s *service) { rotate(t, s, s.call) })
	})
	cases(t, map[string]throttle.Options{
		"a ceiling": ceilingOf(5, 1),
		"the cap":   {MaxConcurrent: 1},
		"the pause": {Pause: 200 * time.Millisecond},
		"qps":       {QPS: 5},
	}, func(t *testing.T, o throttle.Options) {
		eachWith(t, unguarded, queueKinds, o, func(t *testing.T, s *service) { rotate(t, s, takes(200*time.Millisecond)) })
	})
}

func TestTheOrderIsPriorityThenTenantThenArrival(t *testing.T) {
	each(t, orderedKinds, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		l := r.start("c", 2, takes(100*time.Millisecond))
		l.add("first/0")
		pass(time.Millisecond)
		l.add("a/1", "a/2", "a/3", "b/1", "b/2")
		l.addAt(1, "high/1", "high/2")
		pass(time.Minute)
		equal(t, "order", fmt.Sprint(r.done("")), "[first/0 high/1 high/2 a/1 b/1 a/2 b/2 a/3]")
	})
}

func TestLowPrioritiesAgeBehindASteadyStream(t *testing.T) {
	const eventsASecond, low = 6, 300
	starve := func(t *testing.T, s *service) {
		l := s.start("c", 10, s.call)
		minuteOfEvents := func() {
			for _, key := range keys(fmt.Sprint("event-", s.now(), "-"), 60*eventsASecond) {
				l.add(key)
				time.Sleep(time.Second / eventsASecond)
			}
		}
		minuteOfEvents()
		l.addAt(-100, keys("low", low)...)
		for s.now() < time.Hour && s.served("low") < low {
			minuteOfEvents()
		}
		equal(t, "low keys served within an hour", s.served("low"), low)
	}
	t.Run("the pause", func(t *testing.T) {
		eachWith(t, unguarded, orderedKinds, throttle.Options{Pause: 200 * time.Millisecond}, starve)
	})
	t.Run("a learned rate", func(t *testing.T) {
		eachWay(t, orderedKinds, throttle.Options{}, func(t *testing.T, s *service) {
			s.follow(tokenBucket(5, 10, false))
			starve(t, s)
		})
	})
}

func TestAnUrgentKeysCallsGoAheadOfTheRest(t *testing.T) {
	overtake := func(t *testing.T, s *service, within time.Duration) {
		l := s.start("c", 10, s.call, wrappers.WithUrgent(func(key string) bool { return strings.HasPrefix(key, "urgent") }))
		l.add(keys("k", 300)...)
		pass(30 * time.Second)
		for _, prefix := range keys("urgent", 3) {
			s.finishes(t, l, prefix, 1, within)
		}
	}
	t.Run("a ceiling", func(t *testing.T) {
		eachGuard(t, controllers, guardedCeilingOf(1, 1), func(t *testing.T, s *service) { overtake(t, s, 10*time.Second) })
	})
	t.Run("a learned rate", func(t *testing.T) {
		eachGuard(t, controllers, throttle.Options{}, func(t *testing.T, s *service) {
			s.follow(tokenBucket(1, 5, false))
			within := 10 * time.Second
			if s.kind == onReconciler { // it has no line, so a key that a cooldown holds back tries again at doubling gaps
				within *= 2
			}
			overtake(t, s, within)
		})
	})
}

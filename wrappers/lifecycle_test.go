package wrappers_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// The tests in this file are about what a Throttle keeps, and what it lets go of.

func TestAFullTableOfHostsKeepsACeiling(t *testing.T) {
	const hosts, qps = 1100, 5
	eachWith(t, viaTransport, []kind{onController}, guardedCeilingOf(qps, 1), func(t *testing.T, s *service) {
		s.follow(refusing("host", time.Hour))
		l := s.start("c", 50, func(ctx context.Context, key string) error {
			if strings.HasPrefix(key, "host") {
				return s.callHost(ctx, key, key+".test")
			}
			return s.call(ctx, key)
		})
		l.add(keys("host", hosts)...)
		pass(10 * time.Second)
		l.add(keys("k", 500)...)
		pass(time.Second)
		between(t, "calls in a second", len(s.reached("k")), qps, qps+1)
	})
}

func TestAControllerThatFailsToStartLeavesNothing(t *testing.T) {
	const failures, objects = 50, 1000
	each(t, controllers, throttle.Options{}, func(t *testing.T, r *rig) {
		before := liveHeap()
		for range failures {
			ctx, cancel := context.WithCancel(t.Context())
			wait := r.startIn(ctx, "c", takes(0), func(q queue) error {
				(&loop{queue: q}).add(keys("k", objects)...)
				return errOrdinary
			})
			equal(t, "whether the start failed", errors.Is(wait(), errOrdinary), true)
			cancel()
		}
		pass(time.Minute)
		for _, c := range r.Status().Controllers {
			equal(t, "keys that wait", c.Waiting, 0)
		}
		const lessThanAKey = 16 // bytes, which is a string's header alone
		between(t, "bytes that stay for each key", max(liveHeap()-before, 0)/(failures*objects), 0, lessThanAKey)
		runtime.KeepAlive(r)
	})
}

// seriesWith counts the series that have a label whose value starts with a prefix.
func (r *rig) seriesWith(prefix string) (n int) {
	for _, family := range must(r.registry.Gather()) {
		for _, m := range family.GetMetric() {
			for _, label := range m.GetLabel() {
				if strings.HasPrefix(label.GetValue(), prefix) {
					n++
				}
			}
		}
	}
	return n
}

func TestControllersThatHaveStoppedExpire(t *testing.T) {
	each(t, everyKind, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		for _, name := range keys("guest", 20) {
			r.start(name, 2, takes(time.Second)).add("a", "b")
		}
		pass(10 * time.Second)
		equal(t, "controllers while they run", len(r.Status().Controllers), 20)
		equal(t, "whether they have series", r.seriesWith("guest") >= 20, true)
		pass(time.Minute)
		r.stop()
		r.loops = nil
		pass(24 * time.Hour)
		equal(t, "series a day later", r.seriesWith("guest"), 0)
		equal(t, "controllers a day later", len(r.Status().Controllers), 0)
	})
}

func TestCorrectingTheShortestCooldownFreesEveryKey(t *testing.T) {
	mistaken := throttle.Options{BreakerMinCooldown: 500 * time.Minute} // for 500ms
	cases(t, map[string]policy{
		"an outage":            refusing("", 0),
		"an outage with hints": refusing("", time.Second),
		"a few keys":           refusing("k01", 0),
		"one key with a hint":  refusing("k010", time.Second),
	}, func(t *testing.T, trouble policy) {
		eachWay(t, everyKind, mistaken, func(t *testing.T, s *service) {
			s.follow(trouble.until(time.Minute))
			s.start("c", 2, s.call).add(keys("k", 50)...)
			pass(2 * time.Minute)
			equal(t, "error", s.Update(throttle.Options{}), nil)
			if s.kind == onReconciler {
				pass(6 * time.Minute) // its keys learn of an update when they are next polled
			}
			pass(time.Minute)
			equal(t, "done", len(s.done("k")), 50)
		})
	})
}

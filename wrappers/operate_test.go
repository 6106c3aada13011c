package wrappers_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about what the engineer on call can see and change.

func TestUpdateReachesKeysThatAreWaiting(t *testing.T) {
	for name, c := range map[string]struct {
		before, after throttle.Options
		hold          time.Duration
	}{
		"pause": {before: throttle.Options{Pause: time.Hour}, after: throttle.Options{Pause: time.Second}},
		"qps":   {before: throttle.Options{QPS: 0.0001}, after: throttle.Options{QPS: 5}},
		"a ceiling": {before: throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"default": {QPS: 0.0001}}},
			after: throttle.Options{}},
		"the longest hint": {hold: time.Hour, after: throttle.Options{BreakerMaxRetryAfter: time.Second}},
		"the breaker":      {hold: time.Hour, after: throttle.Options{BreakerDisabled: true, AdaptiveDisabled: true}},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, queueKinds, c.before, func(t *testing.T, r *rig) {
				l := r.start("c", 1, tripping(time.Hour, takes(0)))
				if c.hold > 0 {
					r.holdController(l, c.hold)
				} else {
					l.add("first")
				}
				l.add(keys("k", 5)...)
				pass(time.Minute)
				equal(t, "runs before", len(r.ran("")), 1)
				equal(t, "error", r.Update(c.after), nil)
				pass(10 * time.Second)
				equal(t, "done after", len(r.done("k")), 5)
			})
		})
	}
}

func TestUpdateMovesTheCapBothWays(t *testing.T) {
	each(t, everyKind, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		r.start("c", 10, takes(time.Minute)).add(keys("k", 20)...)
		for _, step := range []struct{ limit, now, later int }{{5, 5, 5}, {2, 5, 2}, {0, 10, 3}} {
			pass(time.Second)
			equal(t, "error", r.Update(throttle.Options{MaxConcurrent: step.limit}), nil)
			pass(0)
			equal(t, "running at once", r.Status().Running, step.now)
			pass(time.Minute)
			between(t, "running a minute later", r.Status().Running, 0, step.later)
		}
	})
}

func TestABadUpdateIsRefusedWhole(t *testing.T) {
	once(t, throttle.Options{MaxConcurrent: 4}, func(t *testing.T, r *rig) {
		err := r.Update(throttle.Options{
			MaxConcurrent: 9, Pause: -1, Workers: 3, CacheSize: 5,
			Controllers: map[string]throttle.ControllerOptions{"pool": {Workers: 2}},
		})
		for _, part := range []string{"throttle-pause", "throttle-workers", "throttle-cache-size", `workers of "pool"`} {
			equal(t, "names "+part, strings.Contains(fmt.Sprint(err), part), true)
		}
		equal(t, "cap", r.Status().MaxConcurrent, 4)
		equal(t, "spelling out a default", r.Update(throttle.Options{CacheSize: 1000}), nil)
	})
}

func TestOwnMatchersAndPatterns(t *testing.T) {
	o := throttle.Options{
		BreakerPatterns: []string{"budget spent"},
		BreakerMatcher:  func(err error) breaker.Signal { return breaker.Signal{Throttled: errors.Is(err, errOrdinary)} },
	}
	once(t, o, func(t *testing.T, r *rig) {
		equal(t, "error", r.Update(throttle.Options{BreakerPatterns: o.BreakerPatterns}), nil)
		r.start("c", 1, script(errOrdinary, errors.New("tenant budget spent"))).add("k")
		pass(5 * time.Second)
		equal(t, "refusals", r.upstream("default").Refusals, 2)
	})
}

func TestStatusSaysWhyNothingMovesAndUntilWhen(t *testing.T) {
	for reason, c := range map[string]struct {
		o     throttle.Options
		w     work
		until time.Duration
	}{
		"pause":    {throttle.Options{Pause: time.Hour}, takes(0), time.Hour},
		"qps":      {throttle.Options{QPS: 0.01}, takes(0), 100 * time.Second},
		"cap":      {throttle.Options{MaxConcurrent: 1}, takes(30 * time.Second), 0},
		"upstream": {throttle.Options{}, func(context.Context, string) error { return refusedFor(10 * time.Minute) }, 10 * time.Minute},
	} {
		t.Run(reason, func(t *testing.T) {
			each(t, everyKind, c.o, func(t *testing.T, r *rig) {
				l := r.start("a \"quoted\"\n<name>", 5, c.w)
				l.add("first")
				pass(time.Second)
				l.add("second")
				pass(time.Second)

				page := httptest.NewRecorder()
				r.StatusHandler().ServeHTTP(page, request("http://localhost/"))
				var status throttle.Status
				must(0, json.Unmarshal(page.Body.Bytes(), &status))
				s := status.Controllers[0]
				equal(t, "name", s.Name, "a \"quoted\"\n<name>")
				equal(t, "reason", s.Reason, reason)
				between(t, "waiting", s.Waiting, 1, 2)
				if c.until == 0 {
					equal(t, "until", s.Until, time.Time{})
				} else {
					between(t, "until", s.Until.Sub(r.began), c.until, c.until+2*time.Second)
				}
			})
		})
	}
	page := httptest.NewRecorder()
	(*throttle.Throttle)(nil).StatusHandler().ServeHTTP(page, httptest.NewRequest(http.MethodPost, "/", nil))
	equal(t, "POST", page.Code, http.StatusMethodNotAllowed)
}

// metric returns the sum of the matching series, or the count for a histogram.
func metric(registry *prometheus.Registry, name, labels string) (sum float64) {
	for _, family := range must(registry.Gather()) {
		for _, m := range family.GetMetric() {
			var values []string
			for _, l := range m.GetLabel() {
				values = append(values, l.GetValue())
			}
			if family.GetName() == "reconcile_throttle_"+name && strings.Join(values, ",") == labels {
				sum += m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
			}
		}
	}
	return sum
}

func TestMetrics(t *testing.T) {
	each(t, queueKinds, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		l := r.start("c", 2, tripping(time.Minute, takes(100*time.Millisecond)))
		r.holdController(l, time.Minute)
		l.add("b", "c")
		pass(30 * time.Second)
		equal(t, "waiting", metric(r.registry, "waiting_items", "c"), 3)
		equal(t, "oldest", metric(r.registry, "oldest_waiting_seconds", "c"), 30.001)
		equal(t, "open", metric(r.registry, "breaker_open", "default"), 1)
		pass(time.Minute)
		equal(t, "waiting later", metric(r.registry, "waiting_items", "c"), 0)
		equal(t, "open later", metric(r.registry, "breaker_open", "default"), 0)
		equal(t, "refusals", metric(r.registry, "refusals_total", "default"), 2)
		equal(t, "trips", metric(r.registry, "breaker_trips_total", "default"), 1)
		// The last key to start may have waited for the one slot after that.
		forUpstream := metric(r.registry, "wait_seconds", "c,upstream")
		between(t, "waits for the upstream", forUpstream, 2, 3)
		equal(t, "waits in all", forUpstream+metric(r.registry, "wait_seconds", "c,cap"), 3)
		equal(t, "allowed", metric(r.registry, "allowed_qps", "default"), r.upstream("default").QPS)

		r.start("slow", 2, takes(time.Second)).add("x", "y")
		pass(1500 * time.Millisecond)
		equal(t, "running", metric(r.registry, "running_items", "slow"), 1)
		equal(t, "waits for the cap", metric(r.registry, "wait_seconds", "slow,cap"), 1)
	})
}

func TestTwoThrottlesShareARegistry(t *testing.T) {
	once(t, throttle.Options{}, func(t *testing.T, r *rig) {
		second := must(throttle.New(throttle.Options{Registerer: r.registry, Logger: logr.Discard()}))
		for _, each := range []*throttle.Throttle{r.Throttle, second} {
			_ = each.Do(t.Context(), "not\xffUTF-8", func(context.Context) error { return errRefused })
			_ = each.Do(t.Context(), "aws", func(context.Context) error { return errRefused })
		}
		equal(t, "refusals", metric(r.registry, "refusals_total", "aws"), 2)
		runtime.KeepAlive(second)
	})
}

func TestUpdateShortensARetryAfterForEveryWaiter(t *testing.T) {
	for _, o := range []throttle.Options{{}, {BreakerDisabled: true}} {
		each(t, everyKind, o, func(t *testing.T, r *rig) {
			r.start("c", 2, r.failsUntil(time.Second, refusedFor(time.Hour))).add(keys("k", 10)...)
			pass(time.Minute)
			next := o
			next.BreakerMaxRetryAfter = time.Second
			equal(t, "error", r.Update(next), nil)
			pass(6 * time.Minute)
			equal(t, "done", len(r.done("k")), 10)
		})
	}
}

func TestAStoppedControllerIsForgotten(t *testing.T) {
	each(t, everyKind, throttle.Options{}, func(t *testing.T, r *rig) {
		informer := new([1 << 10]byte)
		kept := weak.Make(informer)
		l := r.start("c", 2, r.failsUntil(time.Hour, refusedFor(time.Minute)), wrappers.WithUrgent(func(string) bool { return informer[0] > 0 }))
		l.add(keys("k", 50)...)
		pass(5 * time.Second)
		l.stop()
		r.loops = nil
		pass(time.Hour)
		equal(t, "controllers", len(r.Status().Controllers), 0)
		runtime.GC()
		equal(t, "whether its hooks were freed", kept.Value() == nil, true)
		runtime.KeepAlive(r)
	})
}

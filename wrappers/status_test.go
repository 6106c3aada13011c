package wrappers_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about what the engineer on call can see.

// statusPage returns the status as its handler serves it. It lets a try that is under way end first,
// since until then there is no next one to show.
func (r *rig) statusPage() (status throttle.Status) {
	if r.Status().Running > 0 {
		pass(callTime)
	}
	page := httptest.NewRecorder()
	r.StatusHandler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	must(0, json.Unmarshal(page.Body.Bytes(), &status))
	return status
}

func TestStatusAndMetricsSayWhichSettingKeysWaitFor(t *testing.T) {
	type wait struct {
		reason string
		o      throttle.Options
		until  time.Duration
	}
	cases(t, map[string]wait{
		"pause": {"pause", throttle.Options{Pause: time.Minute}, time.Minute},
		"qps":   {"qps", throttle.Options{QPS: 0.02}, 50 * time.Second},
		"cap":   {"cap", throttle.Options{MaxConcurrent: 1}, 0},
	}, func(t *testing.T, c wait) {
		each(t, everyWrapper, c.o, func(t *testing.T, r *rig) {
			r.start("c", 5, takes(30*time.Second)).trickle(10*time.Second, "first", "second")
			equal(t, "running", metric(r.registry, "running_items", "c"), 1)
			equal(t, "longest running", metric(r.registry, "longest_running_seconds", "c"), 20)
			equal(t, "waiting", metric(r.registry, "waiting_items", "c"), 1)
			equal(t, "oldest waiting", metric(r.registry, "oldest_waiting_seconds", "c"), 10)
			s := only(t, r.statusPage().Controllers)
			equal(t, "reason", s.Reason, c.reason)
			equal(t, "waiting since", s.WaitingSince.Sub(r.began), 10*time.Second)
			equal(t, "until", max(s.Until.Sub(r.began), 0).Round(time.Second), c.until)
			r.finishes(t, "", 2*time.Minute)
			equal(t, "waits", metric(r.registry, "wait_seconds", "c,"+c.reason), 1)
		})
	})
}

func TestAnOutageShowsInStatusMetricsLogAndCallback(t *testing.T) {
	for _, s := range everyGuard {
		states := make(chan throttle.State, 100)
		o := throttle.Options{OnStateChange: func(u throttle.UpstreamStatus) { states <- u.State }}
		each(t, []setup{s}, o, func(t *testing.T, r *rig) {
			r.follow(outage.until(10 * time.Minute))
			r.start("c", 10, r.call).add(keys(20, "k")...)
			pass(5 * time.Minute)
			status := r.statusPage()
			c, u := only(t, status.Controllers), r.upstream(r.api())
			equal(t, "controller", fmt.Sprint(c.Waiting, " ", c.Reason, " ", c.Upstream), "20 upstream "+r.api())
			equal(t, "upstream", fmt.Sprint(u.State, " ", u.Trips, " ", u.Refusals), fmt.Sprint("open 1 ", len(r.refused(""))))
			between(t, "time to the next probe", time.Until(u.Until), time.Millisecond, 5*time.Minute)
			equal(t, "open", metric(r.registry, "breaker_open", r.api()), 1)
			equal(t, "waiting", metric(r.registry, "waiting_items", "c"), 20)

			r.finishes(t, "k", 30*time.Minute)
			equal(t, "state afterwards", r.upstream(r.api()).State, throttle.Healthy)
			equal(t, "open afterwards", metric(r.registry, "breaker_open", r.api()), 0)
			equal(t, "trips", metric(r.registry, "breaker_trips_total", r.api()), 1)
			equal(t, "refusals", int(metric(r.registry, "refusals_total", r.api())), len(r.refused("")))
			between(t, "waits", metric(r.registry, "wait_seconds", "c,upstream"), 10, 100)
			pass(0)
			between(t, "changes of state", len(states), 2, 4)
			between(t, "lines, of which probes write none", r.logged(r.api()), len(states), len(states)+25)
			if len(states) > 0 {
				equal(t, "first change", <-states, throttle.Open)
			}
		})
	}
}

func TestStatusShowsALimitedUpstreamAndItsEstimatedRate(t *testing.T) {
	cases(t, map[string]func(work) work{
		"one call":               func(w work) work { return w },
		"two calls with retries": func(w work) work { return steps(2, retrying(w)) },
	}, func(t *testing.T, reconcile func(work) work) {
		once(t, defaults, func(t *testing.T, r *rig) {
			r.follow(bucket(8, 20))
			r.start("c", 4, reconcile(r.call)).add(keys(600, "k")...)
			for ; r.now() < time.Minute && !t.Failed(); pass(250 * time.Millisecond) {
				if r.now() < 20*time.Second {
					between(t, "rate while it is being found", r.upstream(apiHost).QPS, 0, 32)
					continue
				}
				equal(t, "reason", only(t, r.Status().Controllers).Reason, "upstream")
				between(t, "rate", r.upstream(apiHost).QPS, 2, 16)
				equal(t, "gauge", metric(r.registry, "allowed_qps", apiHost), r.upstream(apiHost).QPS)
			}
		})
	})
}

func TestStatusShowsATenantThatBacksOffAlone(t *testing.T) {
	for cause, retryAfter := range map[string]time.Duration{"refused": 0, "retry-after": time.Hour} {
		once(t, defaults, func(t *testing.T, r *rig) {
			r.follow(refusing("held/", retryAfter).until(time.Hour))
			r.start("c", 1, r.call).add(keys(50, "held/", "free/")...)
			pass(time.Minute)
			tenant := only(t, r.statusPage().Tenants)
			equal(t, "tenant", tenant.Name+" "+tenant.Upstream+" "+tenant.Cause, "held "+apiHost+" "+cause)
			between(t, "waiting", tenant.Waiting, 20, 50)
			equal(t, "gauge", metric(r.registry, "backing_off_tenants", apiHost), 1)
			equal(t, "it is logged", r.logged("backs off alone") > 0, true)
			equal(t, "a series names it", strings.Contains(fmt.Sprint(must(r.registry.Gather())), `"held"`), false)
			r.finishes(t, "held/", 3*time.Hour)
			equal(t, "tenants in the end", len(r.Status().Tenants), 0)
		})
	}
}

func TestStatusShowsTwentyOfTheKeysThatBackOffAlone(t *testing.T) {
	for cause, retryAfter := range map[string]time.Duration{"refused": 0, "retry-after": time.Minute} {
		once(t, defaults, func(t *testing.T, r *rig) {
			r.follow(refusing("bad", retryAfter).until(time.Hour))
			l := r.start("c", 5, r.call)
			l.trickle(time.Second, keys(30, "bad", "a", "b", "c")...)
			l.trickle(time.Second, keys(500, "good")...)
			status := r.statusPage()
			equal(t, "keys shown", len(status.Keys), 20)
			for _, k := range status.Keys {
				equal(t, "key", k.Controller+" "+k.Key[:3]+" "+k.Upstream+" "+k.Cause, "c bad "+apiHost+" "+cause)
			}
			between(t, "backing off", only(t, status.Controllers).BackingOff, 25, 30)
			between(t, "gauge", metric(r.registry, "backing_off_items", "c"), 25, 30)
			r.finishes(t, "bad", 2*time.Hour)
			equal(t, "keys in the end", len(r.Status().Keys), 0)
		})
	}
}

func TestNamesStayTextAndShowNoSecret(t *testing.T) {
	const markup = "<b>\"a\"\n%s\x1b[2J"
	for given, shown := range map[string]string{
		markup: markup,
		"https://robot:s3cret@quay.io/path?token=s3cret": "quay.io",
		"a\xffb":                   "a",
		strings.Repeat("x", 1<<16): "xxxx",
	} {
		once(t, defaults, func(t *testing.T, r *rig) {
			r.follow(refusing("bad", time.Hour))
			tenant := wrappers.WithTenant(func(key string) string { return map[bool]string{true: given}[key[0] == 'b'] })
			r.start("c", 1, r.call, tenant).add(keys(20, "bad", "good")...)
			pass(time.Minute)
			_ = r.Do(t.Context(), given, func(context.Context) error { return errRefused })
			_ = r.get(t.Context(), "robot:s3cret@"+otherHost, "bad?token=s3cret")
			status := r.statusPage()
			equal(t, "the tenant is shown", slices.ContainsFunc(status.Tenants, func(s throttle.TenantStatus) bool {
				return strings.HasPrefix(s.Name, shown)
			}), true)
			everything := fmt.Sprint(status, must(r.registry.Gather()))
			between(t, "size of the status and the metrics", len(everything), 1, 1<<15)
			equal(t, "places that show the secret", strings.Count(everything, "s3cret")+r.logged("s3cret"), 0)
		})
	}
}

func TestTheStatusPageIsReadOnly(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		page := httptest.NewRecorder()
		r.StatusHandler().ServeHTTP(page, httptest.NewRequest(http.MethodPost, "/", nil))
		equal(t, "status", page.Code, http.StatusMethodNotAllowed)
	})
}

func TestTwoThrottlesShareARegistry(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		second := must(throttle.New(throttle.Options{Registerer: r.registry, Logger: logr.Discard()}))
		for _, th := range []*throttle.Throttle{r.Throttle, second} {
			_ = th.Do(t.Context(), "aws", func(context.Context) error { return errRefused })
		}
		equal(t, "refusals", metric(r.registry, "refusals_total", "aws"), 2)
		runtime.KeepAlive(second)
	})
}

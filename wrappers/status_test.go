package wrappers_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about how the tenants and keys that back off alone are shown.

// only returns the one element of a list.
func only[T any](t *testing.T, list []T) T {
	t.Helper()
	if len(list) != 1 {
		t.Fatalf("got %+v, want one", list)
	}
	return list[0]
}

// statusBetweenTries lets a try that is under way end first, since until then there is no next one to show.
func (s *service) statusBetweenTries() throttle.Status {
	if s.Status().Running > 0 {
		pass(callTime)
	}
	return s.Status()
}

// quotaEach is spentQuota where the other keys are told of a quota of their own, with plenty left.
func quotaEach(prefix string, reset time.Time) policy {
	spent := spentQuota(prefix, reset)
	return func(c serviceCall) reply {
		if strings.HasPrefix(c.key, prefix) {
			return spent(c)
		}
		return reply{header: header("X-RateLimit-Limit: 5000", "X-RateLimit-Remaining: 4000", fmt.Sprint("X-RateLimit-Reset: ", reset.Unix()))}
	}
}

func TestStatusAndMetricsShowATenantThatIsHeldAlone(t *testing.T) {
	for cause, c := range map[string]struct {
		policy           func() policy
		soonest, longest time.Duration
	}{
		"retry-after": {func() policy { return refusing("held/", time.Hour) }, time.Hour, 61 * time.Minute},
		"refused":     {func() policy { return refusing("held/", 0) }, time.Minute, 2 * time.Minute},
		"quota":       {func() policy { return quotaEach("held/", time.Now().Add(time.Hour)) }, 59 * time.Minute, 61 * time.Minute},
	} {
		t.Run(cause, func(t *testing.T) {
			eachWith(t, viaTransport, []kind{onController}, throttle.Options{}, func(t *testing.T, s *service) {
				s.follow(c.policy().until(time.Hour))
				s.start("c", 1, s.call).add(tenantsOf(50, "held", "free")...)
				pass(time.Minute)
				tenant := only(t, s.statusBetweenTries().Tenants)
				equal(t, "name", tenant.Name, "held")
				equal(t, "upstream", tenant.Upstream, apiHost)
				equal(t, "cause", tenant.Cause, cause)
				between(t, "waiting", tenant.Waiting, 49, 50)
				between(t, "next try", tenant.Until.Sub(s.began), c.soonest, c.longest)
				equal(t, "gauge", metric(s.registry, "backing_off_tenants", apiHost), 1)
				equal(t, "series that name it", s.seriesWith("held"), 0)

				pass(3 * time.Hour)
				equal(t, "served in the end", s.served("held/"), 50)
				equal(t, "tenants in the end", len(s.Status().Tenants), 0)
				equal(t, "gauge in the end", metric(s.registry, "backing_off_tenants", apiHost), 0)
			})
		})
	}
}

// failsAlone adds keys one at a time, with served ones in between.
func failsAlone(l *loop, bad ...string) {
	for i, key := range bad {
		l.add(key)
		pass(time.Second)
		l.add(keys(fmt.Sprint("good", i), 5)...)
		pass(time.Second)
	}
}

func TestStatusSamplesTheKeysThatHaveBackedOffLongest(t *testing.T) {
	eachGuard(t, controllers, throttle.Options{AdaptiveDisabled: true}, func(t *testing.T, s *service) {
		s.follow(refusing("bad", time.Hour).until(time.Hour))
		failsAlone(s.start("c", 5, s.call), keys("bad", 30)...)
		status := s.Status()
		var sampled []string
		for _, k := range status.Keys {
			sampled = append(sampled, k.Key)
			equal(t, "key", k, throttle.KeyStatus{Controller: "c", Key: k.Key, Upstream: apiHost, Cause: "retry-after", Until: k.Until})
			equal(t, "next try", k.Until.Sub(s.began), s.reached(k.Key)[0].at+callTime+time.Hour)
		}
		equal(t, "sample", fmt.Sprint(sampled), fmt.Sprint(keys("bad", 20)))
		equal(t, "backing off", only(t, status.Controllers).BackingOff, 30)
		equal(t, "reason", only(t, status.Controllers).Reason, "backoff")
		equal(t, "gauge", metric(s.registry, "backing_off_items", "c"), 30)
		equal(t, "series that name a key", s.seriesWith("bad"), 0)

		pass(2 * time.Hour)
		equal(t, "keys in the end", len(s.Status().Keys), 0)
		equal(t, "gauge in the end", metric(s.registry, "backing_off_items", "c"), 0)
	})
}

func TestStatusShowsAKeyThatIsRefusedWithNoRetryAfter(t *testing.T) {
	eachWay(t, queueKinds, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("bad", 0))
		failsAlone(s.start("c", 5, s.call), "bad")
		pass(10 * time.Minute)
		key, calls := only(t, s.statusBetweenTries().Keys), len(s.reached("bad"))
		equal(t, "cause", key.Cause, "refused")
		pass(time.Until(key.Until) - time.Millisecond)
		equal(t, "calls just before its time", len(s.reached("bad")), calls)
		pass(time.Second)
		equal(t, "calls just after", len(s.reached("bad")), calls+1)
		equal(t, "log lines", s.logged("A key is refused"), 1)
	})
}

func TestNamesOfKeysAndTenantsStayTextAndShowNoSecret(t *testing.T) {
	const markup = "<b>\"a\"\n%s\x1b[2J"
	for name, c := range map[string]struct{ given, shown string }{
		"markup":    {markup, markup},
		"a URL":     {"https://robot:s3cret@quay.io/path?token=s3cret", "quay.io"},
		"a login":   {"robot:s3cret@quay.io", "quay.io~"},
		"a query":   {"list?token=s3cret", "list~"},
		"not UTF-8": {"a\xffb", "a_b~"},
		"very long": {strings.Repeat("x", 1<<16), "xxxx"},
	} {
		t.Run(name, func(t *testing.T) {
			once(t, throttle.Options{}, func(t *testing.T, r *rig) {
				refuse := func(upstream string) work {
					return func(ctx context.Context, key string) error {
						return r.Do(ctx, upstream, func(context.Context) error {
							if time.Sleep(callTime); strings.HasPrefix(key, "good") {
								return nil
							}
							return refusedFor(time.Hour)
						})
					}
				}
				failsAlone(r.start("keys", 1, refuse("first")), c.given)
				tenant := wrappers.WithTenant(func(key string) string { return map[bool]string{true: c.given}[key[0] == 'b'] })
				r.start("tenants", 1, refuse("second"), tenant).add(append(keys("bad", 20), keys("good", 20)...)...)
				pass(time.Minute)

				page := httptest.NewRecorder()
				r.StatusHandler().ServeHTTP(page, request("http://localhost/"))
				var status throttle.Status
				must(0, json.Unmarshal(page.Body.Bytes(), &status))
				equal(t, "the key is shown", slices.ContainsFunc(status.Keys, func(k throttle.KeyStatus) bool { return strings.HasPrefix(k.Key, c.shown) }), true)
				equal(t, "the tenant is shown", strings.HasPrefix(only(t, status.Tenants).Name, c.shown), true)
				between(t, "size of the page", page.Body.Len(), 1, 1<<14)
				between(t, "lines about them", min(r.logged("A key is refused"), r.logged("A tenant is refused")), 1, 20)
				equal(t, "markup on the page", strings.Contains(page.Body.String(), "<b>"), false)
				equal(t, "a secret on the page", strings.Contains(page.Body.String(), "s3cret"), false)
				for _, text := range []string{"s3cret", "\n", "\x1b", strings.Repeat("x", 1000)} {
					equal(t, fmt.Sprintf("log lines with %.10q", text), r.logged(text), 0)
				}
			})
		})
	}
}

func TestACeilingAppliesAsItIsTypedInAYAMLList(t *testing.T) {
	t.Setenv("THROTTLE_UPSTREAM", "- quay.io:qps=5")
	var o throttle.Options
	must(0, o.LoadEnv())
	eachGuard(t, []kind{onController}, o, func(t *testing.T, s *service) {
		s.start("c", 10, func(ctx context.Context, key string) error { return s.callHost(ctx, key, "quay.io") }).add(keys("k", 200)...)
		pass(10 * time.Second)
		equal(t, "rate shown", s.upstream("quay.io").QPS, 5)
		between(t, "calls in ten seconds", len(s.reached("")), 50, 56)
	})
}

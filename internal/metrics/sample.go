package metrics

import (
	"math"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
)

// A family is a metric that is read from the status at each scrape.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	// merge combines the values of engines that use the same name.
	merge func(a, b float64) float64
}

func sum(a, b float64) float64 { return a + b }

func gauge(name, label string, merge func(a, b float64) float64, help string) *family {
	return &family{prometheus.NewDesc(prefix+name, help, []string{label}, nil), prometheus.GaugeValue, merge}
}

func counter(name, help string, labels ...string) *family {
	return &family{prometheus.NewDesc(prefix+name, help, labels, nil), prometheus.CounterValue, sum}
}

var (
	running    = gauge("running_items", "controller", sum, "Items running now.")
	waiting    = gauge("waiting_items", "controller", sum, "Keys that the throttle has taken from the workqueue and not yet started.")
	backingOff = gauge("backing_off_items", "controller", sum, "Waiting keys that are refused while others are served.")
	oldest     = gauge("oldest_waiting_seconds", "controller", math.Max, "How long the oldest waiting key has waited.")
	longest    = gauge("longest_running_seconds", "controller", math.Max, "How long the oldest running item has run.")
	contexts   = gauge("live_contexts", "controller", sum, "Contexts of finished reconciles that are still in memory. An estimate. If it keeps growing, the reconciler leaks.")
	tenants    = gauge("backing_off_tenants", "upstream", sum, "Tenants that are held or paced alone while others are served.")
	quotaSpent = gauge("quota_spent", "upstream", math.Max, "1 while the upstream's headers say that a quota is spent.")
	quotaLeft  = gauge("quota_remaining", "upstream", math.Min, "Requests left of the quota that the upstream announces, for the tenant that has the fewest.")
	open       = gauge("breaker_open", "upstream", math.Max, "1 from the breaker's trip until a probe is served.")
	allowed    = gauge("allowed_qps", "upstream", sum, "Calls a second that the upstream is held to. Absent without a limit.")
	calls      = counter("calls_total", "Answers from the upstream, refusals included. With no guard, reconciles.", "upstream")
	refusals   = counter("refusals_total", "Rate-limit answers from the upstream, such as HTTP 429.", "upstream")
	trips      = counter("breaker_trips_total", "Times that the breaker went from closed to open.", "upstream")
	noContext  = counter("calls_without_context_total", "Guarded calls that came with no reconcile's context.", "upstream")
	observed   = counter("observed_holds_total", "Reconciles that would have waited for a limit that you set, if the throttle did not only observe.", "controller", "reason")

	families = []*family{running, waiting, backingOff, oldest, longest, contexts, tenants, quotaSpent, quotaLeft, open, allowed, calls, refusals, trips, noContext, observed}
)

type series struct {
	*family
	labels string // the values, joined by separator
}

// separator is not UTF-8, so no label's value has it.
const separator = "\xff"

// A sample collects the values of one scrape.
type sample map[series]float64

func (s sample) add(f *family, value float64, labels ...string) {
	key := series{f, strings.Join(labels, separator)}
	if earlier, ok := s[key]; ok {
		value = f.merge(earlier, value)
	}
	s[key] = value
}

func (s sample) addStatus(all status.Status) {
	for _, c := range all.Controllers {
		s.add(running, float64(c.Running), c.Name)
		s.add(waiting, float64(c.Waiting), c.Name)
		s.add(backingOff, float64(c.BackingOff), c.Name)
		s.add(oldest, age(c.WaitingSince), c.Name)
		s.add(longest, age(c.RunningSince), c.Name)
		s.add(contexts, float64(c.LiveContexts), c.Name)
		for reason, n := range c.WouldHaveHeld {
			s.add(observed, float64(n), c.Name, reason)
		}
	}
	for _, t := range all.Tenants {
		s.add(tenants, 1, t.Upstream)
	}
	// Counters are there from an upstream's first call, so that increase() sees its first refusal.
	for _, u := range all.Upstreams {
		s.add(tenants, 0, u.Name)
		s.add(open, flag(u.State == status.Open), u.Name)
		s.add(quotaSpent, flag(u.QuotaSpent), u.Name)
		s.add(calls, float64(u.Calls), u.Name)
		s.add(refusals, float64(u.Refusals), u.Name)
		s.add(trips, float64(u.Trips), u.Name)
		s.add(noContext, float64(u.CallsWithoutContext), u.Name)
		if u.QPS > 0 {
			s.add(allowed, u.QPS, u.Name)
		}
		if u.QuotaRemaining != nil {
			s.add(quotaLeft, float64(*u.QuotaRemaining), u.Name)
		}
	}
}

func age(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return time.Since(t).Seconds()
}

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

package metrics

import (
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

func sum(a, b float64) float64     { return a + b }
func highest(a, b float64) float64 { return max(a, b) }
func lowest(a, b float64) float64  { return min(a, b) }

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
	oldest     = gauge("oldest_waiting_seconds", "controller", highest, "How long the oldest waiting key has waited.")
	longest    = gauge("longest_running_seconds", "controller", highest, "How long the oldest running item has run.")
	tenants    = gauge("backing_off_tenants", "upstream", sum, "Tenants that are held or paced alone while others are served.")
	quotaSpent = gauge("quota_spent", "upstream", highest, "1 while the upstream's headers say that a quota is spent.")
	quotaLeft  = gauge("quota_remaining", "upstream", lowest, "Requests left of the quota that the upstream announces, for the tenant that has the fewest.")
	open       = gauge("breaker_open", "upstream", highest, "1 from the breaker's trip until a probe is served.")
	allowed    = gauge("allowed_qps", "upstream", sum, "Calls a second that the upstream is held to. Absent without a limit.")
	refusals   = counter("refusals_total", "Rate-limit answers from the upstream, such as HTTP 429.", "upstream")
	trips      = counter("breaker_trips_total", "Times that the breaker went from closed to open.", "upstream")
	noContext  = counter("calls_without_context_total", "Guarded calls that came with no reconcile's context.", "upstream")
	observed   = counter("observed_holds_total", "Starts that would have waited if the throttle did not only observe. An estimate.", "controller", "reason")

	families = []*family{running, waiting, backingOff, oldest, longest, tenants, quotaSpent, quotaLeft, open, allowed, refusals, trips, noContext, observed}
)

type series struct {
	*family
	name, reason string
}

// A sample collects the values of one scrape.
type sample map[series]float64

func (s sample) add(key series, value float64) {
	if earlier, ok := s[key]; ok {
		value = key.merge(earlier, value)
	}
	s[key] = value
}

func (s sample) addStatus(all status.Status) {
	for _, c := range all.Controllers {
		for f, value := range map[*family]float64{
			running: float64(c.Running), waiting: float64(c.Waiting), backingOff: float64(c.BackingOff),
			oldest: age(c.WaitingSince), longest: age(c.RunningSince),
		} {
			s.add(series{family: f, name: c.Name}, value)
		}
		for reason, n := range c.WouldHaveHeld {
			s.add(series{observed, c.Name, reason}, float64(n))
		}
	}
	held := map[string]int{}
	for _, t := range all.Tenants {
		held[t.Upstream]++
	}
	// Counters are there from an upstream's first call, so that increase() sees its first refusal.
	for _, u := range all.Upstreams {
		for f, value := range map[*family]float64{
			open: flag(u.State == status.Open), quotaSpent: flag(u.QuotaSpent), tenants: float64(held[u.Name]),
			refusals: float64(u.Refusals), trips: float64(u.Trips), noContext: float64(u.CallsWithoutContext),
		} {
			s.add(series{family: f, name: u.Name}, value)
		}
		if u.QPS > 0 {
			s.add(series{family: allowed, name: u.Name}, u.QPS)
		}
		if u.QuotaRemaining != nil {
			s.add(series{family: quotaLeft, name: u.Name}, float64(*u.QuotaRemaining))
		}
	}
}

func (s sample) collect(ch chan<- prometheus.Metric) {
	for key, value := range s {
		labels := []string{key.name}
		if key.reason != "" {
			labels = append(labels, key.reason)
		}
		ch <- prometheus.MustNewConstMetric(key.desc, key.kind, value, labels...)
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

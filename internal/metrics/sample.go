package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// family is a metric with one label that is read at scrape time.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	// merge combines the values of engines that use the same name.
	merge func(a, b float64) float64
}

func sum(a, b float64) float64     { return a + b }
func highest(a, b float64) float64 { return max(a, b) }

func gauge(name, label string, merge func(a, b float64) float64, help string) *family {
	return &family{prometheus.NewDesc(prefix+name, help, []string{label}, nil), prometheus.GaugeValue, merge}
}

func counter(name, label, help string) *family {
	f := gauge(name, label, sum, help)
	f.kind = prometheus.CounterValue
	return f
}

var (
	running    = gauge("running_items", "controller", sum, "Items running now.")
	waiting    = gauge("waiting_items", "controller", sum, "Keys held by the throttle. They are not in the workqueue's depth.")
	backingOff = gauge("backing_off_items", "controller", sum, "Waiting keys that are refused while others are served.")
	oldest     = gauge("oldest_waiting_seconds", "controller", highest, "How long the oldest waiting key has waited.")
	longest    = gauge("longest_running_seconds", "controller", highest, "How long the oldest running item has run.")
	tenants    = gauge("backing_off_tenants", "upstream", sum, "Tenants that are held or paced alone while others are served.")
	quotaSpent = gauge("quota_spent", "upstream", highest, "1 while the upstream's headers say that a quota is spent.")
	open       = gauge("breaker_open", "upstream", highest, "1 from the breaker's trip until a probe is served.")
	allowed    = gauge("allowed_qps", "upstream", sum, "Calls a second that the upstream is held to. Absent without a limit.")
	refusals   = counter("refusals_total", "upstream", "Rate-limit answers from the upstream, such as HTTP 429.")
	trips      = counter("breaker_trips_total", "upstream", "Times that the breaker went from closed to open.")

	families = []*family{running, waiting, backingOff, oldest, longest, tenants, quotaSpent, open, allowed, refusals, trips}
)

type series struct {
	*family
	label string
}

// Sample collects the values of one scrape.
type Sample struct{ values map[series]float64 }

func (s *Sample) add(f *family, label string, value float64) {
	key := series{f, label}
	s.values[key] = f.merge(s.values[key], value)
}

// Controller is the values of a controller.
type Controller struct {
	Running, Waiting, BackingOff int
	LongestWait, LongestRun      time.Duration
}

// Controller adds the values of a controller.
func (s *Sample) Controller(name string, c Controller) {
	s.add(running, name, float64(c.Running))
	s.add(waiting, name, float64(c.Waiting))
	s.add(backingOff, name, float64(c.BackingOff))
	s.add(oldest, name, c.LongestWait.Seconds())
	s.add(longest, name, c.LongestRun.Seconds())
}

// Host is the values of an upstream.
type Host struct {
	Open, QuotaSpent bool
	QPS              float64
	HeldTenants      int
	Refusals, Trips  uint64
}

// Upstream adds the values of an upstream.
func (s *Sample) Upstream(name string, h Host) {
	s.add(open, name, flag(h.Open))
	s.add(quotaSpent, name, flag(h.QuotaSpent))
	if h.QPS > 0 {
		s.add(allowed, name, h.QPS)
	}
	s.add(tenants, name, float64(h.HeldTenants))
	s.add(refusals, name, float64(h.Refusals))
	s.add(trips, name, float64(h.Trips))
}

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

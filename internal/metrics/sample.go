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
	open       = gauge("breaker_open", "upstream", highest, "1 from the breaker's trip until a probe is served.")
	allowed    = gauge("allowed_qps", "upstream", sum, "Calls a second that the upstream is held to. Absent without a limit.")
	refusals   = counter("refusals_total", "upstream", "Rate-limit answers from the upstream, such as HTTP 429.")
	trips      = counter("breaker_trips_total", "upstream", "Times that the breaker went from closed to open.")

	families = []*family{running, waiting, backingOff, oldest, open, allowed, refusals, trips}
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

// Controller adds the values of a controller.
func (s *Sample) Controller(name string, runningNow, waitingNow, alone int, longestWait time.Duration) {
	s.add(running, name, float64(runningNow))
	s.add(waiting, name, float64(waitingNow))
	s.add(backingOff, name, float64(alone))
	s.add(oldest, name, longestWait.Seconds())
}

// Upstream adds the values of an upstream.
func (s *Sample) Upstream(name string, isOpen bool, qps float64, refused, tripped uint64) {
	s.add(open, name, 0)
	if isOpen {
		s.add(open, name, 1)
	}
	if qps > 0 {
		s.add(allowed, name, qps)
	}
	s.add(refusals, name, float64(refused))
	s.add(trips, name, float64(tripped))
}

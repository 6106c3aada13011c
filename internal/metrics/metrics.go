// Package metrics defines the library's Prometheus metrics.
package metrics

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/prometheus/client_golang/prometheus"
)

const prefix = "reconcile_throttle_"

// Reason is why a key waits.
type Reason string

// The reasons.
const (
	Upstream Reason = "upstream"
	Backoff  Reason = "backoff"
	Pause    Reason = "pause"
	QPS      Reason = "qps"
	Cap      Reason = "cap"
	Workers  Reason = "workers" // in a status only: that wait is not the library's doing
)

// Metrics is the one collector that all the engines on a registry share.
type Metrics struct {
	waits   *prometheus.HistogramVec
	lookups *prometheus.CounterVec

	mu      sync.Mutex
	sources []func(*Sample) bool // false once the source is gone
}

// Source is read at each scrape, so that running an item updates no gauge.
type Source interface{ Sample(*Sample) }

// Register returns the collector on r, which it registers if r has none.
func Register(r prometheus.Registerer) (*Metrics, error) {
	m := &Metrics{
		waits: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    prefix + "wait_seconds",
			Help:    "How long keys were held before they started, by what held them last.",
			Buckets: []float64{0.01, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 21600},
		}, []string{"controller", "reason"}),
		lookups: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "cache_lookups_total",
			Help: "Image cache lookups, by result.",
		}, []string{"cache", "result"}),
	}
	err := r.Register(m)
	if taken := (prometheus.AlreadyRegisteredError{}); errors.As(err, &taken) {
		if shared, ok := taken.ExistingCollector.(*Metrics); ok {
			return shared, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("registering metrics: %w", err)
	}
	return m, nil
}

// Watch adds a source to every scrape, without keeping it alive.
func Watch[T any, P interface {
	*T
	Source
}](m *Metrics, source P) {
	ref := weak.Make((*T)(source))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sources = slices.DeleteFunc(m.sources, func(read func(*Sample) bool) bool { return !read(nil) })
	m.sources = append(m.sources, func(into *Sample) bool {
		s := ref.Value()
		if s != nil && into != nil {
			P(s).Sample(into)
		}
		return s != nil
	})
}

// Waited records the wait of a key that is starting.
func (m *Metrics) Waited(controller string, why Reason, d time.Duration) {
	m.waits.WithLabelValues(controller, string(why)).Observe(d.Seconds())
}

// Forget drops the series of a controller that has stopped.
func (m *Metrics) Forget(controller string) {
	m.waits.DeletePartialMatch(prometheus.Labels{"controller": controller})
}

// Lookups returns the counter of a cache's lookups with one result.
func (m *Metrics) Lookups(cache, result string) prometheus.Counter {
	return m.lookups.WithLabelValues(cache, result)
}

// Describe implements [prometheus.Collector].
func (m *Metrics) Describe(ch chan<- *prometheus.Desc) {
	m.waits.Describe(ch)
	m.lookups.Describe(ch)
	for _, f := range families {
		ch <- f.desc
	}
}

// Collect implements [prometheus.Collector].
func (m *Metrics) Collect(ch chan<- prometheus.Metric) {
	m.waits.Collect(ch)
	m.lookups.Collect(ch)
	m.mu.Lock()
	sources := slices.Clone(m.sources)
	m.mu.Unlock()
	sample := Sample{values: map[series]float64{}}
	for _, read := range sources {
		read(&sample)
	}
	for s, value := range sample.values {
		ch <- prometheus.MustNewConstMetric(s.desc, s.kind, value, s.label)
	}
}

// Package metrics defines the library's Prometheus metrics.
package metrics

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"weak"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
)

const prefix = "reconcile_throttle_"

// Metrics is the one collector that all the engines on a registry share.
type Metrics struct {
	waits    *prometheus.HistogramVec
	lookups  *prometheus.CounterVec
	requests *prometheus.CounterVec

	mu      sync.Mutex
	sources []func() Source // each returns nil once the source is gone
}

// Source is read at each scrape, so that running an item updates no gauge.
type Source interface{ Status() status.Status }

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
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "http_cache_requests_total",
			Help: "Requests to HTTP caches, by result.",
		}, []string{"result"}),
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
	m.sources = slices.DeleteFunc(m.sources, func(get func() Source) bool { return get() == nil })
	m.sources = append(m.sources, func() Source {
		if s := ref.Value(); s != nil {
			return P(s)
		}
		return nil
	})
}

// Waited records the wait of a key that is starting.
func (m *Metrics) Waited(controller, why string, d time.Duration) {
	m.waits.WithLabelValues(controller, why).Observe(d.Seconds())
}

// Forget drops the series of a controller that has stopped.
func (m *Metrics) Forget(controller string) {
	m.waits.DeletePartialMatch(prometheus.Labels{"controller": controller})
}

// Lookups returns the counter of a cache's lookups with one result.
func (m *Metrics) Lookups(cache, result string) prometheus.Counter {
	return m.lookups.WithLabelValues(cache, result)
}

// HTTPCacheRequests returns the counter of the requests to HTTP caches that had one result.
func (m *Metrics) HTTPCacheRequests(result string) prometheus.Counter {
	return m.requests.WithLabelValues(result)
}

// Describe implements [prometheus.Collector].
func (m *Metrics) Describe(ch chan<- *prometheus.Desc) {
	m.waits.Describe(ch)
	m.lookups.Describe(ch)
	m.requests.Describe(ch)
	for _, f := range families {
		ch <- f.desc
	}
}

// Collect implements [prometheus.Collector].
func (m *Metrics) Collect(ch chan<- prometheus.Metric) {
	m.waits.Collect(ch)
	m.lookups.Collect(ch)
	m.requests.Collect(ch)
	m.mu.Lock()
	sources := slices.Clone(m.sources)
	m.mu.Unlock()
	values := sample{}
	for _, get := range sources {
		if s := get(); s != nil {
			values.addStatus(s.Status())
		}
	}
	for key, value := range values {
		ch <- prometheus.MustNewConstMetric(key.desc, key.kind, value, strings.Split(key.labels, separator)...)
	}
}

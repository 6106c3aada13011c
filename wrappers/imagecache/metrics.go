package imagecache

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
)

// result is how a lookup ended. Each lookup has exactly one.
type result uint8

const (
	resultHit   result = iota // a fresh value was at hand
	resultMiss                // a fresh value had to be loaded, or revalidated
	resultStale               // an expired value stood in
	resultError               // there was no value
)

// counters are indexed by result, and nil with no engine.
type counters []prometheus.Counter

func newCounters(e *engine.Engine, cache string) counters {
	if e == nil {
		return nil
	}
	return counters{
		resultHit:   e.Metrics.Lookups(cache, "hit"),
		resultMiss:  e.Metrics.Lookups(cache, "miss"),
		resultStale: e.Metrics.Lookups(cache, "stale"),
		resultError: e.Metrics.Lookups(cache, "error"),
	}
}

func (c counters) count(r result) {
	if c != nil {
		c[r].Inc()
	}
}

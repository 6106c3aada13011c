package wrappers

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
)

// Option adjusts [Controller], [Reconciler] or [Queue] for keys of type K.
type Option[K comparable] struct{ apply func(*engine.Hooks[K]) }

// WithUrgent exempts the keys for which urgent returns true, such as objects
// being deleted, from every wait for an upstream. They go to the front, and still
// respect the cap, the pause and the global rate.
//
// It is asked again on each event, so it should be quick, as a read from an
// informer's cache is. A panic in it is logged, and counts as false. An urgent key that is itself refused waits like any other
// until its next event.
func WithUrgent[K comparable](urgent func(key K) bool) Option[K] {
	return Option[K]{func(h *engine.Hooks[K]) { h.Urgent = urgent }}
}

// WithOnHold calls f when a key is refused, or arrives while its controller's
// breaker is open, so that f can set a condition or send an Event. It runs as
// [throttle.Options.OnStateChange] does, and should return quickly.
func WithOnHold[K comparable](f func(key K, hold Hold)) Option[K] {
	return Option[K]{func(h *engine.Hooks[K]) {
		if f != nil {
			h.OnHold = func(key K, upstream string, until time.Time) { f(key, Hold{upstream, until}) }
		}
	}}
}

// Hold says what a key is waiting for.
type Hold struct {
	Upstream string
	// Until is the earliest that the key can run. Keep it out of an object's
	// status, where every new value would cause an event.
	Until time.Time
}

func hooks[K comparable](opts []Option[K]) (h engine.Hooks[K]) {
	for _, o := range opts {
		if o.apply != nil {
			o.apply(&h)
		}
	}
	return h
}

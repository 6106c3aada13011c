package engine

import (
	"math"
	"time"
)

// maxErrorBackoff is controller-runtime's own.
const maxErrorBackoff = 1000 * time.Second

// intervals holds what min-interval and error-backoff have to know of each key.
type intervals[K comparable] struct {
	lastStart expiringMap[K, time.Time]
	failures  map[K]failures
}

type failures struct {
	count int
	until time.Time // set only without a queue, where the controller's own retry comes too early
}

// earliest returns when a key may start, by the user's settings. An event ends a backoff, as it does in a workqueue.
func (t *intervals[K]) earliest(now time.Time, key K, s ControllerSettings, event bool) hold {
	t.lastStart.age(now, s.MinInterval, math.MaxInt)
	h := hold{reason: reasonMinInterval, until: t.lastStart.get(key).Add(s.MinInterval)}
	if until := t.failures[key].until; s.ErrorBackoff > 0 && !event && until.After(h.until) {
		return hold{reason: reasonErrorBackoff, until: until}
	}
	return h
}

// failed counts an ordinary error, and returns the delay that follows it.
func (t *intervals[K]) failed(now time.Time, key K, s ControllerSettings, holds bool) time.Duration {
	f := t.failures[key]
	delay := time.Duration(min(math.Ldexp(float64(s.ErrorBackoff), f.count), float64(max(maxErrorBackoff, s.ErrorBackoff))))
	f.count++
	if holds {
		f.until = now.Add(delay)
	}
	t.failures[key] = f
	return delay
}

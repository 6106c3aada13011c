package engine

import (
	"math"
	"time"
)

// maxErrorBackoff is controller-runtime's own.
const maxErrorBackoff = 1000 * time.Second

// timing holds what min-interval and error-backoff have to know of each key.
type timing[K comparable] struct {
	lastStart map[K]time.Time // of the keys that started within the interval
	starts    []K             // the same keys, oldest first
	failures  map[K]failures
}

type failures struct {
	count int
	until time.Time // set only without a queue, where the controller's own retry comes too early
}

// notBefore returns when a key may start, by the user's settings.
func (t *timing[K]) notBefore(now time.Time, key K, s ControllerSettings) (at time.Time, why Reason) {
	for len(t.starts) > 0 && now.Sub(t.lastStart[t.starts[0]]) >= s.MinInterval {
		delete(t.lastStart, t.starts[0])
		t.starts = t.starts[1:]
	}
	if last, ok := t.lastStart[key]; ok {
		at, why = last.Add(s.MinInterval), ReasonMinInterval
	}
	if until := t.failures[key].until; s.ErrorBackoff > 0 && until.After(at) {
		at, why = until, ReasonErrorBackoff
	}
	return at, why
}

func (t *timing[K]) started(now time.Time, key K, s ControllerSettings) {
	// It is there already only if the throttle observes, and would have held this start.
	if _, ok := t.lastStart[key]; ok || s.MinInterval == 0 {
		return
	}
	if t.lastStart == nil {
		t.lastStart = map[K]time.Time{}
	}
	t.lastStart[key], t.starts = now, append(t.starts, key)
}

// failed counts an ordinary error, and returns the delay that follows it.
func (t *timing[K]) failed(now time.Time, key K, s ControllerSettings, holds bool) time.Duration {
	if t.failures == nil {
		t.failures = map[K]failures{}
	}
	f := t.failures[key]
	delay := time.Duration(min(math.Ldexp(float64(s.ErrorBackoff), f.count), float64(max(maxErrorBackoff, s.ErrorBackoff))))
	if f.count++; holds {
		f.until = now.Add(delay)
	}
	t.failures[key] = f
	return delay
}

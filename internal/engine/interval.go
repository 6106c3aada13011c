package engine

import (
	"time"

	"k8s.io/client-go/util/workqueue"
)

// This file has min-interval and error-backoff.

// maxErrorBackoff is controller-runtime's own.
const maxErrorBackoff = 1000 * time.Second

// intervalHold returns the wait of a key for the user's settings, or nil.
func (a *Attempt) intervalHold(now time.Time) *hold {
	s := &a.c.settings
	// The retry of a refusal finishes the run before it, and is no new one.
	if s.MinInterval > 0 && a.refusedBy == nil {
		if until := a.lastStart.Add(s.MinInterval); until.After(now) {
			return &hold{reason: reasonMinInterval, until: until}
		}
	}
	// An event ends a backoff, as it does in a workqueue.
	if s.ErrorBackoff > 0 && a.trigger != byChange && a.errorEnds.After(now) {
		return &hold{reason: reasonErrorBackoff, until: a.errorEnds}
	}
	return nil
}

// errorBackoff counts the ordinary errors of each key.
type errorBackoff[K comparable] struct {
	first   time.Duration
	limiter workqueue.TypedRateLimiter[K] // nil before the first error
}

// failed counts an error, and returns the delay that follows it. A new first delay starts every key's count again.
func (b *errorBackoff[K]) failed(key K, first time.Duration) time.Duration {
	if b.first != first {
		b.first, b.limiter = first, workqueue.NewTypedItemExponentialFailureRateLimiter[K](first, max(maxErrorBackoff, first))
	}
	return b.limiter.When(key)
}

func (b *errorBackoff[K]) forget(key K) {
	if b.limiter != nil {
		b.limiter.Forget(key)
	}
}

func (b *errorBackoff[K]) count(key K) int {
	if b.limiter == nil {
		return 0
	}
	return b.limiter.NumRequeues(key)
}

package engine

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const (
	// A refused key's own backoff doubles from firstBackoff. It stays under a second plus
	// shareOfAge of the time since its first refusal, and under maxBackoff.
	firstBackoff, shareOfAge, maxBackoff = 10 * time.Millisecond, 1.0 / 8, 10 * time.Minute

	// An event runs a waiting key no sooner than this after its last attempt. The gap doubles, since
	// a reconcile that writes a status causes the next event itself.
	firstEventGap, maxEventGap = time.Second, time.Minute
)

// A history is what is kept of a key from an attempt that was refused until one that is not.
type history struct {
	route  route  // what refused it
	named  string // what WithUpstreamOf said at that time
	record upstream.Record

	tries        int
	first, ended time.Time // the ends of its first refused attempt and of its latest
	backoffEnds  time.Time
	refusedAt    time.Time
	retryAfter   time.Duration
	eventGap     time.Duration

	partial int           // attempts that were refused after a call had been served
	spacing time.Duration // between its calls, if they cannot be sent again

	guarded, alone, logged bool
}

// fresh reports whether no upstream has refused the key. A nil history has had no trouble at all.
func (h *history) fresh() bool { return h == nil || h.record.Refusals == 0 }

// retryAt returns the end of the key's Retry-After, within the settings.
func (h *history) retryAt(s *Settings) time.Time {
	if h == nil || h.retryAfter == 0 {
		return time.Time{}
	}
	return h.refusedAt.Add(min(max(h.retryAfter, s.Upstream.Breaker.MinCooldown), s.Upstream.MaxRetryAfter))
}

// eventAt returns when an event may run the key.
func (h *history) eventAt() time.Time {
	if h == nil {
		return time.Time{}
	}
	return h.ended.Add(max(h.eventGap, firstEventGap))
}

// add takes an attempt that has to run again. cause is nil if it only ran out of time in a wait.
func (h *history) add(now time.Time, cause *refusal, s *Settings, random *rand.Rand) {
	if h.first.IsZero() {
		h.first = now
	}
	h.ended = now
	if cause != nil && cause.visit != nil {
		v := cause.visit
		if v.host.name != h.route.host {
			h.record, h.retryAfter = upstream.Record{}, 0
		}
		h.route, h.guarded = route{v.host.name, v.kind}, v.calls > 0 || cause.heldBack
		if cause.heldBack && now.Before(upstream.Later(h.backoffEnds, h.retryAt(s))) {
			return // an event ran it early, which must not make its wait longer
		}
		if !cause.heldBack {
			h.record, h.alone, h.refusedAt, h.retryAfter = v.record, v.alone, cause.at, cause.retryAfter
			h.addPartial(cause)
		}
	}
	// A Retry-After that was cut short will be heard again, and that is no reason to back off.
	if h.tries == 0 || h.retryAfter <= s.Upstream.MaxRetryAfter {
		h.tries++
	}
	doubled := math.Ldexp(float64(firstBackoff), h.tries)
	backoff := min(doubled, float64(time.Second)+shareOfAge*float64(now.Sub(h.first)), float64(maxBackoff))
	h.backoffEnds = now.Add(time.Duration(backoff * (0.75 + random.Float64()/2)))
}

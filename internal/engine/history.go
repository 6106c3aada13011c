package engine

import (
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const (
	// A refused key's own backoff is firstBackoff doubled once for each try, so 20 ms at first. Before
	// its jitter of 25%, it is at most a second plus shareOfAge of the time since the first refusal.
	// With the jitter it is at most maxBackoff.
	firstBackoff, shareOfAge, maxBackoff = 10 * time.Millisecond, 1.0 / 8, 10 * time.Minute

	// An event runs a waiting key no sooner than this after its last attempt. The gap doubles, since
	// a reconcile that writes a status causes the next event itself.
	firstEventGap, maxEventGap = time.Second, time.Minute
)

// A refusal is the count of a key's refusals, with the time and the Retry-After of the latest.
type refusal struct {
	upstream.Record
	at         time.Time
	retryAfter time.Duration
}

// retryAt returns the end of the Retry-After, within the settings.
func (r *refusal) retryAt(s *Settings) time.Time {
	if r.retryAfter == 0 {
		return r.at
	}
	return r.at.Add(min(max(r.retryAfter, s.Upstream.Breaker.MinCooldown), s.Upstream.MaxRetryAfter))
}

// A history is the retry state of a key. It is passed from attempt to attempt until one needs no retry.
type history struct {
	route // what refused it
	refusal

	tries        int
	first, ended time.Time // when its first and its latest refused attempts ended
	backoffEnds  time.Time
	eventGap     time.Duration

	partial int           // attempts that were refused after a call had been served
	spacing time.Duration // between its calls, if they cannot be sent again
	logged  bool
}

// eventAt returns when an event may run the key.
func (h *history) eventAt() time.Time { return h.ended.Add(max(h.eventGap, firstEventGap)) }

// add records an attempt that has to run again, and sets the backoff.
// cause is nil if no upstream is known to be the reason.
func (h *history) add(now time.Time, e *Engine, cause *visit) {
	h.ended = now
	if h.first.IsZero() {
		h.first = now
	}
	before := h.retryAfter
	if cause != nil {
		h.route, h.refusal = route{cause.host.name, cause.kind}, cause.refusal
		if !cause.refused && now.Before(upstream.Later(h.backoffEnds, h.retryAt(e.Settings()))) {
			return // an event ran it early and its call was held back, which must not make its wait longer
		}
		h.addPartial(cause)
	}
	// A Retry-After that changes has been worked out by the upstream, and a longer backoff would miss that time.
	if h.tries == 0 || h.retryAfter == before {
		h.tries++
	}
	doubled := math.Ldexp(float64(firstBackoff), h.tries)
	backoff := min(doubled, float64(time.Second)+shareOfAge*float64(now.Sub(h.first)), float64(maxBackoff)/1.25)
	h.backoffEnds = now.Add(time.Duration(backoff * (0.75 + e.random.Float64()/2)))
}

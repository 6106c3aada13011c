package upstream

import (
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/identity"
)

const (
	// A refused key's own backoff is firstBackoff doubled once for each try, so 20 ms at first. Before
	// its jitter of 25%, it is at most a second plus shareOfAge of the time since the first refusal.
	// With the jitter it is at most maxBackoff.
	firstBackoff, shareOfAge, maxBackoff = 10 * time.Millisecond, 1.0 / 8, 10 * time.Minute

	// An event runs a waiting key no sooner than this after its last attempt. The gap doubles, since
	// a reconcile that writes a status causes the next event itself.
	firstEventGap, maxEventGap = time.Second, time.Minute

	// newFor is the number of refusals since its event, after which a key no longer counts among the newest.
	newFor = 2
)

// A History is the retry state of a key. It is passed from attempt to attempt until one needs no retry.
// A nil History is that of a key which has none.
type History struct {
	backoff

	// The rest is about the upstream that it has to run again for.
	of *Upstream
	record
	told       told
	sinceEvent int  // refusals
	partial    int  // attempts that were refused after a call had been served
	swallowed  bool // whether the last attempt succeeded in spite of its refusal
}

type backoff struct {
	tries        int
	first, ended time.Time // when its first and its latest attempts ended
	ends         time.Time
	eventGap     time.Duration
}

// told is a Retry-After, and the request that got it.
type told struct {
	at      time.Time
	wait    time.Duration
	request identity.ID // zero unless Transport saw it
}

// until returns the end of the wait, within the settings.
func (t told) until(c *Config) time.Time {
	if t.wait == 0 {
		return time.Time{}
	}
	return t.at.Add(min(max(t.wait, c.Breaker.MinCooldown), c.MaxRetryAfter))
}

// historyAt returns the part of a History that concerns an upstream.
func (u *Upstream) historyAt(h *History) History {
	switch {
	case h == nil:
		return History{of: u}
	case h.of != u:
		return History{of: u, backoff: h.backoff}
	}
	return *h
}

// Retry returns the History of a key that has to run again for this permit, which has ended.
// succeeded says that the reconciler returned no error.
func (p *Permit) Retry(now time.Time, succeeded bool) *History {
	h := p.history
	h.ended, h.swallowed = now, succeeded
	if !p.refused && now.Before(h.BackoffAt()) {
		return &h // an event ran it early and its call was held back, which must not make its wait longer
	}
	if p.refused {
		h.sinceEvent++
	}
	if p.refused && p.served > 0 {
		h.partial++
	}
	if h.first.IsZero() {
		h.first = now
	}
	h.tries++
	doubled := math.Ldexp(float64(firstBackoff), h.tries)
	wait := min(doubled, float64(time.Second)+shareOfAge*float64(now.Sub(h.first)), float64(maxBackoff)/1.25)
	h.ends = now.Add(time.Duration(wait * (0.75 + p.u.random.Float64()/2)))
	return &h
}

// BackoffAt returns the end of the key's own backoff and Retry-After.
func (h *History) BackoffAt() time.Time {
	if h == nil || h.of == nil {
		return time.Time{}
	}
	return Later(h.ends, h.told.until(&h.of.config))
}

// EventAt returns when an event may run the key, whatever its backoff.
func (h *History) EventAt() time.Time {
	if h == nil {
		return time.Time{}
	}
	return h.ended.Add(max(h.eventGap, firstEventGap))
}

// Event notes an event for the key, and reports whether it is news. One that follows an attempt at once
// is likely to be that attempt's own doing.
func (h *History) Event(now time.Time) (isNews bool) {
	if h == nil {
		return true
	}
	if now.Sub(h.ended) < firstEventGap {
		return false
	}
	h.sinceEvent = 0
	return true
}

// StartedByEvent widens the gap before the next event may run the key.
func (h *History) StartedByEvent() {
	if h != nil {
		h.eventGap = min(2*max(h.eventGap, firstEventGap), maxEventGap)
	}
}

// BackoffOnly returns what is kept of a History over a run that may have skipped its work.
func (h *History) BackoffOnly() *History {
	if h == nil {
		return nil
	}
	return &History{backoff: backoff{tries: h.tries, first: h.first}}
}

// Unrefused reports whether the key has not been refused since its event.
func (h *History) Unrefused() bool { return h == nil || h.sinceEvent == 0 }

// New reports whether the key counts among the newest, if an event brought it.
func (h *History) New() bool { return h == nil || h.sinceEvent <= newFor }

// Alone reports whether the key is refused while others are served.
func (h *History) Alone() bool { return h != nil && h.alone }

// RetryAfter returns the wait that the key's last refusal asked for, or zero.
func (h *History) RetryAfter() time.Duration {
	if h == nil {
		return 0
	}
	return h.told.wait
}

// RefusedFor returns how long the key has been refused, and has been told that it will be.
func (h *History) RefusedFor() time.Duration { return h.ended.Sub(h.first) + h.told.wait }

func (h *History) doesWithout() bool { return h != nil && h.swallowed }

package upstream

import (
	"math"
	"time"
)

// Long work is a reconcile with more calls than the upstream's burst, which would never finish. Once a key
// has been stopped part-way longWorkAfter times, its refused requests are sent again in place, and its later
// calls are spaced.
const (
	longWorkAfter           = 2
	firstResend, maxResends = 500 * time.Millisecond, 6
	longestResend           = 75 * time.Second
	easing                  = 0.95 // the gap shrinks by this with each served call
)

type longWork struct {
	gap        time.Duration // between calls; zero until a request has been sent again
	widened    time.Time     // when the gap last grew
	resends    int           // times that it has grown since a call was served
	lastServed time.Time
}

// usualWork is what the reconciles that get through have in common.
type usualWork struct {
	calls   float64   // on average
	counted float64   // those of them that spend a quota, and at least one
	count   int       // of those reconciles
	last    time.Time // when the latest ended
	// gaveUp is when sending a request again last failed for good, unless a reconcile has got through since.
	gaveUp time.Time
}

func (w *usualWork) add(now time.Time, calls, counted int) {
	const weight = 0.2 // of one reconcile in the average
	w.count++
	share := max(weight, 1/float64(w.count))
	// One very large reconcile must not space out all the small ones that follow.
	const outlier = 8
	w.calls += share * (min(float64(calls), outlier*w.calls) - w.calls)
	w.counted += share * (float64(max(counted, 1)) - w.counted)
	w.last, w.gaveUp = now, time.Time{}
}

func (l *longWork) answered(now time.Time) {
	l.gap = time.Duration(easing * float64(l.gap))
	l.resends, l.lastServed = 0, now
}

// SpacedAt returns when the attempt's next call may go, if it is long work.
func (p *Permit) SpacedAt() time.Time {
	if p.gap == 0 || p.u.config.Observe {
		return time.Time{}
	}
	return p.lastServed.Add(p.gap)
}

// Resend returns how long to wait before a refused request is sent again, or zero if the refusal stands.
func (p *Permit) Resend(now time.Time, r *Request, a Answer) time.Duration {
	if !a.Refused || !r.Resendable || !p.isLongWork(now, r) {
		return 0
	}
	wait := a.RetryAfter
	if len(a.Quotas) > 0 && a.Quotas[0].Remaining == 0 {
		wait = max(wait, a.Quotas[0].Refill)
	}
	if p.resends >= maxResends || now.Sub(p.lastServed)+wait > longestResend {
		p.u.usual.gaveUp = now
		return 0
	}
	if !r.Sent.Before(p.widened) { // parallel requests that are refused together widen it once
		p.gap, p.widened = max(firstResend, 2*p.gap), now
		p.resends++
	}
	return min(max(wait, p.gap), longestResend)
}

// Resent counts a refusal that the caller does not get to see.
func (p *Permit) Resent(now time.Time, r *Request) { p.u.meter.add(now, r.Sent, true) }

func (p *Permit) isLongWork(now time.Time, r *Request) bool {
	usual := &p.u.usual
	switch {
	case p.history.partial < longWorkAfter, p.served == 0, r.Optional, p.u.config.Observe:
		return false
	case now.Sub(usual.gaveUp) < maxBackoff:
		return false // the upstream serves nobody, and the wait may be inside the user's lock
	}
	// If reconciles with more calls get through, the burst is not what stops this one.
	othersGetThrough := usual.last.After(Earlier(p.history.ended, now.Add(-longestResend)))
	return !othersGetThrough || math.Round(usual.calls) <= float64(p.calls)
}

package engine

import "time"

// A reconcile with more calls than the upstream's burst would never finish. So once a key has been
// stopped part-way patientAfter times, its refused requests are sent again in place, and its later
// calls are spaced. Calls that cannot be sent again are spaced more widely in each attempt.
const (
	patientAfter            = 2
	firstResend, maxResends = 500 * time.Millisecond, 6
	longestResend           = 75 * time.Second
	easing                  = 0.95 // the gap shrinks by this with each served call

	firstSpacing, maxSpacing = 50 * time.Millisecond, 10 * time.Second
)

// addPartial counts a refusal that came after other calls were served.
func (h *history) addPartial(r *refusal) {
	if r.visit.served == 0 || r.retried {
		return
	}
	if h.partial++; h.partial > patientAfter && !r.Resendable {
		h.spacing = min(max(2*h.spacing, firstSpacing), maxSpacing)
	}
}

// history returns the key's history if that is about the call's upstream.
func (c *Call) history() *history {
	if a := c.attempt; a.history != nil && a.history.route.host == c.visit.host.name && !a.observing && !c.optional {
		return a.history
	}
	return &history{}
}

func (c *Call) ease(gap time.Duration) time.Duration {
	return max(time.Duration(easing*float64(gap)), c.history().spacing)
}

// space waits for the gap after the attempt's last answer.
func (c *Call) space(now time.Time) time.Time {
	if wait := c.visit.answered.Add(c.visit.gap).Sub(now); c.visit.gap > 0 && wait > 0 {
		now, _ = c.pause(now, wait)
	}
	return now
}

// pause waits if the deadline has room for that, and reports whether it waited the whole time.
func (c *Call) pause(now time.Time, wait time.Duration) (time.Time, bool) {
	until, a := c.limit(now, shareInReconcile, wait), c.attempt
	if until.patience < wait {
		return now, false
	}
	until.patience, a.waitsFor, a.waited = wait, c.visit.host, true
	after := a.e.sleep(until, nil)
	a.waitsFor = nil
	return after, after.Sub(now) >= wait
}

// Resend reports whether to send a refused request again. If so, it has waited for the time to do that.
// If not, End has to get the answer.
func (c *Call) Resend(answer Answer) bool {
	if !answer.Refused || !c.request.Resendable {
		return false
	}
	e, v := c.attempt.e, c.visit
	now := e.lock()
	defer e.unlock()
	if c.history().partial < patientAfter || v.served == 0 || c.resends >= maxResends || answer.RetryAfter > longestResend {
		return false
	}
	c.resends++
	v.gap = max(firstResend, 2*v.gap)
	now, ok := c.pause(now, min(max(answer.RetryAfter, v.gap), longestResend))
	if ok {
		_, ok = c.awaitCeilings(now)
	}
	if ok {
		v.host.refusals++
	}
	return ok
}

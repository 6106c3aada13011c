package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// Long work is a reconcile with more calls than the upstream's burst, which would never finish. Once a key
// has been stopped part-way longWorkAfter times, its refused requests are sent again in place, and its later
// calls are spaced. Calls that cannot be sent again are spaced more widely in each attempt.
const (
	longWorkAfter           = 2
	firstResend, maxResends = 500 * time.Millisecond, 6
	longestResend           = 75 * time.Second
	easing                  = 0.95 // the gap shrinks by this with each served call

	firstSpacing, maxSpacing = 50 * time.Millisecond, 10 * time.Second
)

// addPartial counts a refusal that came after other calls were served.
func (h *history) addPartial(v *visit) {
	if v.served == 0 || !v.failing || !v.refused {
		return
	}
	if v.resends > 0 && !v.resendServed {
		// Resending did not help, so the key may always be refused. Resending blocks a worker, so each
		// time it takes more attempts before the key counts as long work again.
		h.partial = -h.tries
		return
	}
	h.partial++
	if h.partial > longWorkAfter && !v.resendable {
		h.spacing = min(max(2*h.spacing, firstSpacing), maxSpacing)
	}
}

// isLongWork reports whether the key has been stopped part-way by the call's upstream often enough.
func (c *Call) isLongWork() bool {
	a := c.attempt
	return a.past.partial >= longWorkAfter && a.past.host == c.visit.host.name && !a.observing && !c.optional
}

// nextGap returns the gap between calls after one that was served.
func (c *Call) nextGap(gap time.Duration) time.Duration {
	if !c.isLongWork() {
		return gap
	}
	return max(time.Duration(easing*float64(gap)), c.attempt.past.spacing)
}

// space waits for the gap after the attempt's last answer.
func (c *Call) space() {
	if c.visit.gap > 0 {
		c.waitFor(time.Until(c.visit.answered.Add(c.visit.gap)))
	}
}

// waitFor waits if the deadline has room for that, and reports whether it waited the whole time.
func (c *Call) waitFor(wait time.Duration) bool {
	defer c.waiting(c.visit.host)()
	end := time.Now().Add(wait)
	if wait <= c.budget(shareInReconcile, wait) {
		c.attempt.sleep(c, wait, nil)
	}
	return !time.Now().Before(end)
}

// Resend reports whether to send a refused request again. If so, it has waited for the time to do that.
// If not, End has to get the answer.
func (c *Call) Resend(answer Answer) bool {
	if !answer.Refused || !c.request.Resendable {
		return false
	}
	e, v, wait := c.attempt.e, c.visit, answer.RetryAfter
	if len(answer.Quotas) > 0 && answer.Quotas[0].Remaining == 0 {
		wait = max(wait, answer.Quotas[0].Refill)
	}
	now := e.lock()
	defer e.unlock()
	if !c.isLongWork() || v.served == 0 || v.resends >= maxResends || now.Sub(v.answered)+wait > longestResend {
		return false
	}
	// If reconciles with more calls get through, the burst is not what stops this one.
	if v.host.ServesMore(v.served, upstream.Earlier(c.attempt.past.ended, now.Add(-longestResend))) {
		return false
	}
	v.resends++
	v.gap = max(firstResend, 2*v.gap)
	if !c.waitFor(min(max(wait, v.gap), longestResend)) || !c.awaitCeilings() {
		return false
	}
	v.host.report.Refusals++
	return true
}

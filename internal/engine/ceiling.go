package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// awaitCeilings makes a request wait for the limits that the user has declared. It reports false if
// the deadline cannot cover the wait, or the wait is ended.
func (c *Call) awaitCeilings() bool {
	a, h, id, now := c.attempt, c.host, c.visit.tenant, time.Now()
	defer c.visit.setStarting(false)
	// If guards for one upstream are nested, the outer one has already counted against max-in-flight,
	// and has counted the first inner request against the rate.
	nested := c.outer != nil && c.outer.host == h
	if nested && c.outer.inner == 1 && c.visit.resends == 0 {
		return true
	}
	countsInFlight := !c.inFlight && !nested
	try := func(now time.Time) (time.Time, bool) {
		at, everyone := h.SendAt(now, id, 0)
		if countsInFlight && h.Full() {
			at, everyone = upstream.Never, false
		}
		if at.After(now) && !a.e.Settings().Observe {
			return at, everyone
		}
		h.Send(now, id)
		if countsInFlight {
			h.InFlight++
			c.inFlight = true
		}
		return now, false
	}
	if !h.HasCeiling() || a.observing {
		if at, _ := try(now); !at.After(now) {
			return true
		}
	}
	defer c.waiting(h)()
	if a.c != nil { // other callers must not keep every key from starting
		h.Queue(a.tenant, 1)
		defer h.Queue(a.tenant, -1)
	}
	budget := c.budget(shareForCeiling, forever)
	at, _ := h.SendAt(now, id, h.sends.Len())
	return at.Sub(now) <= max(budget, 0) && a.await(c, budget, &h.sends, func(now time.Time) { h.dispatch(now, id) }, try)
}

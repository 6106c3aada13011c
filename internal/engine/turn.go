package engine

import (
	"context"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// This file has the waits in place. A worker is kept for each, so all are short but for a ceiling's.

const (
	// maxTurnWait is the longest that a call waits for a turn.
	maxTurnWait = 5 * time.Second
	// A call may wait for this share of the time until its deadline.
	shareInReconcile, shareOutside, shareForCeiling = 0.5, 0.8, 0.9
)

// budget returns how long the call may wait: a share of its deadline, or else the given time.
func (c *Call) budget(share float64, otherwise time.Duration) time.Duration {
	if deadline, ok := c.Deadline(); ok {
		return time.Duration(share * float64(time.Until(deadline)))
	}
	return otherwise
}

// waiting shows the wait of a call in the status, until the result is called.
func (c *Call) waiting(h *host) (done func()) {
	a, began := c.attempt, time.Now()
	a.waitsFor = h
	return func() { a.waitsFor, a.waited = nil, a.waited || time.Since(began) > 0 }
}

// awaitTurn makes the first call of an attempt that has no turn wait for one, and so it does a client's
// retry, which would otherwise use the next key's. A call whose turn is further off is sent all the
// same. awaitTurn reports false only for a first call that the upstream is known to refuse.
func (c *Call) awaitTurn(now time.Time) bool {
	a, v, h := c.attempt, c.visit, c.visit.host
	if v.hasTurn && !v.failing || v.borrowed {
		c.space()
		return true
	}
	budget, notBefore := min(c.budget(shareInReconcile, maxTurnWait), maxTurnWait), v.retryAt(a.e.Settings())
	if a.c == nil && !v.hasTurn {
		budget, notBefore = c.budget(shareOutside, maxTurnWait), h.outside.get(c.request.ID)
	}
	if a.observing || !notBefore.After(now) && h.Admits(now, v.id()) {
		v.takeTurn(now)
		return true
	}

	defer c.waiting(h)()
	if c.optional && (notBefore.After(now) || h.Refuses(now, v.id())) {
		budget = 0 // its caller has a fallback
	}
	if wait := notBefore.Sub(now); wait > 0 && wait <= budget {
		a.sleep(c, wait, nil)
		now, budget = time.Now(), budget-wait
	}
	// Being fresh matters only for a probe, since under a rate the call is sent anyway.
	fresh := notBefore.IsZero() && !c.optional && h.Refuses(now, v.id())
	if !notBefore.After(now) && v.awaitTurn(c, now, fresh, budget) {
		return true
	}
	if now = time.Now(); !v.hasTurn && (notBefore.After(now) || h.Refuses(now, v.id())) {
		return false
	}
	v.takeTurn(now)
	return true
}

// awaitTurn parks a goroutine as a key is parked, unless its turn is further off than it may wait. It
// reports whether the visit got a turn.
func (v *visit) awaitTurn(ctx context.Context, now time.Time, fresh bool, budget time.Duration) bool {
	h, first, served := v.host, !v.hasTurn, make(chan struct{})
	if h.TurnAt(now, v.id(), fresh, h.turnWaiters).Sub(now) > budget {
		return false
	}
	place := &upstream.Key{Release: func(now time.Time) {
		if !first || !v.hasTurn { // or a parallel call of the attempt has got one
			v.takeTurn(now)
		}
		close(served)
	}}
	h.turnWaiters++
	h.Park(now, &h.turns, place, v.id(), fresh, 0)
	h.dispatch(now)
	if !v.attempt.sleep(ctx, budget, served) {
		h.Unpark(place)
	}
	h.turnWaiters--
	return isClosed(served)
}

// awaitNearTurn lets a key that has no queue keep its worker if its turn is close. Polls come at
// random, so without this many turns would go unused. It returns the hold if that still stands.
func (a *Attempt) awaitNearTurn(ctx context.Context, now time.Time, h hold) hold {
	const near = time.Second
	a.returnTurn(now)
	if wait := h.host.StartAt(now, a.tenant).Sub(now); wait <= near {
		a.sleep(ctx, wait, nil)
		a.turn = a.visit(h.host, h.tenant.Kind)
		if a.turn.awaitTurn(ctx, time.Now(), a.past.Refusals == 0, near) {
			return a.obstacle(time.Now())
		}
	}
	return h
}

// awaitCeilings makes a request wait for the limits that the user has declared. It reports false if
// the deadline cannot cover the wait, or the wait is ended.
func (c *Call) awaitCeilings() bool {
	a, v, h, now := c.attempt, c.visit, c.host, time.Now()
	// A guard inside another for the same upstream has that one's place, and its first request is paid for.
	nested := c.outer != nil && c.outer.host == h
	if v.asRequest && v.host == h {
		v.asRequest, c.inFlight = false, true
		return true
	} else if nested && c.outer.inner == 1 && c.resends == 0 {
		return true
	}
	takesPlace := !c.inFlight && !nested
	try := func(now time.Time) (time.Time, bool) {
		if at, everyone := h.SendAt(now, a.tenant, takesPlace); at.After(now) && !a.e.Settings().Observe {
			return at, everyone
		}
		// Calls outside a reconcile delay no start, or they could keep every key from starting.
		if prepaid := v.host == h && v.settle(now, false); !prepaid && a.c != nil {
			h.Charge(now, a.tenant)
		}
		if h.Send(now, a.tenant); takesPlace {
			h.InFlight++
			c.inFlight = true
		}
		return now, false
	}
	if h.sends.Len() == 0 {
		if at, _ := try(now); !at.After(now) {
			return true
		}
	}
	defer c.waiting(h)()
	budget := c.budget(shareForCeiling, forever)
	return h.SendWait(now, a.tenant, h.sends.Len()) <= budget && a.await(c, budget, &h.sends, h.dispatch, try)
}

package engine

import (
	"context"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// This file has the waits in place. A worker is kept for each, so all are short but for a ceiling's.

const (
	// patience is the longest that a call waits for a turn.
	patience = 5 * time.Second
	// A call may wait for this share of the time until its deadline.
	shareInReconcile, shareOutside, shareForCeiling = 0.5, 0.8, 0.9
)

// limit returns what ends a wait of the call: a share of its deadline, or else the given time.
func (c *Call) limit(now time.Time, share float64, otherwise time.Duration) limit {
	l := limit{ctx: c.Context, patience: otherwise}
	if deadline, ok := c.Deadline(); ok {
		l.patience = max(time.Duration(share*float64(deadline.Sub(now))), time.Nanosecond)
	}
	if c.attempt.controller != nil {
		l.shutdown = c.attempt.controller.shutdown
	}
	return l
}

// await is [Engine.await] for a call, whose wait shows in the status.
func (c *Call) await(now time.Time, h *host, l *waitList, until limit, try tryFunc) (time.Time, bool) {
	a := c.attempt
	a.waitsFor = h
	after, ok := a.e.await(now, l, until, h.dispatch, try)
	a.waitsFor, a.waited = nil, a.waited || after.After(now)
	return after, ok
}

// awaitTurn makes the first call of an attempt that has no turn wait for one, and so it does a client's
// retry, which would otherwise use the next key's. A call whose turn is further off is sent all the
// same. awaitTurn reports false only for a first call that the upstream is known to refuse.
func (c *Call) awaitTurn(now time.Time) (time.Time, bool) {
	a, v, h := c.attempt, c.visit, c.visit.host
	retry := slices.ContainsFunc(a.refusals, func(r refusal) bool { return r.visit == v && r.ID == c.request.ID && !r.heldBack && !r.retried })
	if v.hasTurn && !retry {
		return c.space(now), true
	}
	id := upstream.Tenant{Name: a.tenant, Kind: v.kind}
	notBefore, fresh := c.retryAt()
	if a.observing || !h.Limited(now) && !notBefore.After(now) {
		v.takeTurn(now, id)
		return now, true
	}

	until := c.limit(now, shareOutside, patience)
	if a.controller != nil {
		until = c.limit(now, shareInReconcile, patience)
		until.patience = min(until.patience, patience)
	}
	turnAt := func(now time.Time) time.Time {
		// Being fresh matters only for a probe, since under a rate the call is sent anyway.
		return upstream.Later(notBefore, h.Ask(now, id, fresh && !retry && h.Refuses(now, id), h.turns.Len()))
	}
	refuses := func(now time.Time) bool { return notBefore.After(now) || h.Refuses(now, id) }
	near := upstream.Later(notBefore, h.TurnAt(now, id, h.turns.Len())).Sub(now) <= until.patience && !h.Reserved(now, id)
	if !turnAt(now).After(now) || near && !(c.optional && refuses(now)) {
		var ok bool
		now, ok = c.await(now, h, &h.turns, until, func(now time.Time) (time.Time, bool) {
			if v.hasTurn && !retry { // a parallel call of the attempt has got one
				return now, false
			}
			if at := turnAt(now); at.After(now) && !a.e.Settings().Observe {
				return upstream.Recheck(now, at), false
			}
			v.takeTurn(now, id)
			return now, false
		})
		if ok {
			return now, true
		}
	}
	if !v.hasTurn && refuses(now) {
		return now, false
	}
	v.takeTurn(now, id)
	return now, true
}

// retryAt returns the end of a Retry-After that binds the call, and whether its caller is fresh.
func (c *Call) retryAt() (_ time.Time, fresh bool) {
	a, h := c.attempt, c.visit.host
	if a.controller == nil {
		at, refused := h.outside[c.request.ID]
		return at, !refused && !c.optional
	}
	if a.history == nil || a.history.route.host != h.name {
		return time.Time{}, !c.optional
	}
	return a.history.retryAt(a.e.Settings()), a.history.fresh()
}

// awaitCeilings makes a request wait for the limits that the user has declared. It reports false if
// the deadline cannot cover the wait, or the wait is ended.
func (c *Call) awaitCeilings(now time.Time) (time.Time, bool) {
	a, v, h := c.attempt, c.visit, c.host
	// A guard inside another for the same upstream has that one's place, and its first request is paid for.
	takesPlace := !c.inFlight && (c.outer == nil || c.outer.host != h)
	if c.outer != nil && c.outer.host == h && c.outer.inner == 1 && c.resends == 0 {
		return now, true
	}
	send := func(now time.Time) {
		prepaid := v.prepaid && v.host == h
		h.Send(now, a.tenant, prepaid)
		if v.prepaid = v.prepaid && !prepaid; takesPlace {
			h.AddInFlight(1)
			c.inFlight = true
		}
	}
	if a.observing || !h.HasCeiling() {
		send(now)
		return now, true
	}
	until := c.limit(now, shareForCeiling, 0)
	if until.patience > 0 && h.SendWait(now, a.tenant, h.sends.Len()) > until.patience {
		return now, false
	}
	return c.await(now, h, &h.sends, until, func(now time.Time) (time.Time, bool) {
		if at, everyone := h.SendAt(now, a.tenant, takesPlace); at.After(now) && !a.e.Settings().Observe {
			return at, everyone
		}
		send(now)
		return now, false
	})
}

// awaitNearTurn lets a key that has no queue keep its worker if its turn is close. Polls come at
// random, so without this many turns would go unused. It returns the hold if that still stands.
func (c *controller) awaitNearTurn(ctx context.Context, now time.Time, a *Attempt, held hold) (time.Time, hold) {
	const near = time.Second
	h, id := held.host, upstream.Tenant{Name: a.tenant, Kind: held.kind}
	turnAt := func(now time.Time) time.Time { return h.Ask(now, id, a.history.fresh(), h.keys+h.turns.Len()) }
	ahead := h.turns.Len()
	if h.SendWait(now, a.tenant, ahead) > near || h.Reserved(now, id) || turnAt(now).After(now) && h.TurnAt(now, id, ahead).Sub(now) > near {
		return now, held
	}
	now, a.cleared = c.e.await(now, &h.turns, limit{ctx: ctx, patience: near}, h.dispatch, func(now time.Time) (time.Time, bool) {
		if at := upstream.Later(turnAt(now), h.StartAt(now, id)); at.After(now) {
			return upstream.Recheck(now, at), false
		}
		a.turn = h.startKey(now, id, held.assumed)
		return now, false
	})
	if a.cleared {
		return now, hold{}
	}
	return now, held
}

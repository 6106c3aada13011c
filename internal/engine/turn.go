package engine

import (
	"context"
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// This file has the waits of a call for its turn. Each keeps a worker, so they are short.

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
	c.attempt.waitsFor = h
	return func() { c.attempt.waitsFor = nil }
}

// awaitTurn makes a call wait for a turn if its attempt has none at the upstream. A client's own retry
// waits too, or it would use up the next key's turn. A call whose turn is too far off is sent without
// one. awaitTurn reports false only for a first call that the upstream is known to refuse.
func (c *Call) awaitTurn(now time.Time) bool {
	a, v, h := c.attempt, c.visit, c.visit.host
	if v.hasTurn && !v.failing || v.contextless {
		c.space()
		return true
	}
	budget, notBefore := min(c.budget(shareInReconcile, maxTurnWait), maxTurnWait), v.retryAt(a.e.Settings())
	if a.c == nil && !v.hasTurn {
		budget, notBefore = c.budget(shareOutside, maxTurnWait), h.outside.get(c.request.ID)
	}
	h.retrying = h.retrying || v.refused
	defer c.waiting(h)()
	if a.observing || c.optional && (notBefore.After(now) || h.Refuses(now, v.id())) {
		budget = 0 // the caller of an optional one has a fallback
	}
	if wait := notBefore.Sub(now); wait > 0 && wait <= budget {
		a.sleep(c, wait, nil)
		now, budget = time.Now(), budget-wait
	}
	p := &place{flow: flow{a.c, a.tenant}}
	if !notBefore.IsZero() || c.optional {
		p.refusals = 1
	}
	line, blocked := h.blocker(now, v.id(), p)
	if a.c != nil {
		p.priority = math.MaxInt // work that has started goes first
	}
	if blocked && !notBefore.After(now) && !a.observing {
		blocked = !a.awaitWake(c, hold{host: h, tenant: v.id(), line: line}, p, budget)
		now = time.Now()
		defer p.acknowledge(now)
	}
	testsQuota := a.place.probe && h.QuotaUntested(v.id())
	if blocked && a.event {
		h.overrun = now
	}
	if !v.hasTurn && !a.observing && (notBefore.After(now) || blocked && !testsQuota && h.Refuses(now, v.id())) {
		return false
	}
	if !v.hasTurn || v.failing { // or a parallel call of the attempt has got one
		v.takeTurn(now)
	}
	return true
}

// awaitWake parks a goroutine as a key is parked, unless its turn is further off than it may wait. It
// reports whether the line woke it.
func (a *Attempt) awaitWake(ctx context.Context, at hold, p *place, budget time.Duration) bool {
	h, now, freshKeys, woken := at.host, time.Now(), 0, make(chan struct{})
	p.acknowledge(now)
	if p.refusals == 0 {
		freshKeys = 1 + h.lines[at.line].freshKeys(h)
	}
	if upstream.Later(h.TurnAt(now, at.tenant, freshKeys, h.turnWaiters), upstream.Ahead(now, h.StartAt(now, at.line))).Sub(now) > budget {
		return false
	}
	p.wake = func() { close(woken) }
	h.turnWaiters++
	h.park(now, at.line, p)
	a.sleep(ctx, budget, woken)
	h.turnWaiters--
	p.unpark()
	return p.woken
}

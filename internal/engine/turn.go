package engine

import (
	"context"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

// This file decides whether a call goes now, waits or is held back.

// patience is the longest that a call waits for its turn. Its caller may be
// holding a mutex, and is holding a worker.
const patience = time.Second

// maxBorrowers is how many calls with no context may wait at once as part of one
// visit. More than that are likely to be someone else's.
const maxBorrowers = 16

// begin waits for the call's turn. It returns a Call even with an error.
func (e *Engine) begin(ctx context.Context, name string, l level, optional bool) (*Call, error) {
	c := &Call{Context: ctx, level: l, optional: optional}
	if err := ctx.Err(); err != nil {
		return c, err
	}
	c.a, c.outer = e.scope(ctx)
	now := e.lock()
	defer e.unlock()
	c.u = e.upstream(name, now)
	c.u.unneeded = false
	deadline := now.Add(patience)
	for {
		if c.a == nil || c.a.ended {
			c.a, c.outer, c.own = &Admission{Context: ctx, e: e, level: l, started: now}, nil, true
		}
		at, ok := c.admit(now, deadline)
		if !ok {
			c.u.heldBackAt = now
			c.stop(c.u)
			return c, &breaker.RefusedError{Upstream: c.u.name}
		}
		if !at.After(now) {
			c.started, c.number = now, c.u.quota.Send()
			c.v.occupy(1)
			return c, nil
		}
		// The state is read afresh after the wait: the breaker may have opened.
		sleepers := &c.u.pausing
		if c.underWay {
			sleepers = &c.u.midway
		}
		*sleepers++
		c.payer.occupy(1)
		e.unlock()
		err := sleep(ctx, at.Sub(now))
		now = e.lock()
		*sleepers--
		c.payer.occupy(-1)
		if c.waited = true; err != nil {
			return c, err
		}
	}
}

// admit either lets the call go now, or returns the time at which to ask again,
// or refuses it.
func (c *Call) admit(now, deadline time.Time) (at time.Time, ok bool) {
	a, u := c.a, c.u
	ready := u.readyAt(now)
	state, v := u.breaker.State(now), a.visiting(u)
	retries := v != nil && v.refused() && !a.past.alone()
	if retries && now.Before(v.restAt) {
		return at, false // clients retry by themselves, and the key will be retried anyway
	}
	// Work from before the trip may be all there is to probe with.
	if retries || v != nil && state == breaker.HalfOpen && !u.isProbe(v) && !ready.After(now) {
		a.leave(v, now)
		a.visits, v = slices.DeleteFunc(a.visits, func(w *visit) bool { return w.u == u }), nil
	}
	payer := v
	if c.own && (c.underWay || !c.waited && u.midway < maxBorrowers*len(u.lenders)) {
		payer = u.lender(c.level, state)
	}
	c.payer = payer
	c.underWay = payer != nil || state == breaker.Closed && a.past.hasHadTurn(u)
	switch {
	case state == breaker.Open:
		return at, false
	case payer != nil && state == breaker.HalfOpen && !u.isProbe(payer):
		return at, false
	case payer != nil && payer.prepaid:
		payer.prepaid = false
	case c.underWay:
		// Stopping now would waste the calls already made, so a turn that is
		// too far off is taken early, and the next admission pays for it.
		if u.quota.Spent(now) {
			return at, false
		}
		if at = sooner(u.turnAt(now), deadline); !u.turnAt(now).IsZero() && at.After(now) {
			return at, true
		}
		u.take(now)
	case !ready.After(now):
		c.v = a.enter(u, now)
		c.v.prepaid = c.level < requestLevel
		return now, true
	default:
		// A key waits better in line, where it holds no worker.
		queued := a.ctl != nil && (u.waiting > 0 || u.pausing > 0 && !c.waited)
		return ready, state == breaker.Closed && !queued && !ready.After(deadline)
	}
	c.v = a.visit(u, now)
	if c.own {
		c.v.lender, payer.lent = payer, true
	}
	if c.level < requestLevel {
		c.v.prepaid = true // the turn passes to the first request inside
		u.lend(c.v)
	}
	return now, true
}

// lend lets calls with no context join a visit.
func (u *upstream) lend(v *visit) {
	if v.a.level < requestLevel && !slices.Contains(u.lenders, v) {
		u.lenders = append(u.lenders, v)
	}
}

// lender returns a visit that a call with no context could be part of.
func (u *upstream) lender(inner level, state breaker.State) *visit {
	var found *visit
	for _, v := range u.lenders {
		if v.a.level >= inner || v.refused() || state == breaker.HalfOpen && (v.lent || !u.isProbe(v)) {
			continue
		}
		if found = v; v.prepaid {
			break
		}
	}
	return found
}

// isProbe reports whether a visit began after the breaker opened.
func (u *upstream) isProbe(v *visit) bool { return v.started.After(u.cooledAt) }

func sleep(ctx context.Context, d time.Duration) error {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-t.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

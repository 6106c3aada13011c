package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/told"
)

// patience is the longest that a call waits for its turn. Its caller may be
// holding a mutex, and is holding a worker.
const patience = time.Second

// maxBorrowers is how many calls with no context may wait at once as part of one
// visit. More than that are likely to be someone else's.
const maxBorrowers = 16

// Call is one guarded call to an upstream, and the context of the work inside.
type Call struct {
	context.Context
	a       *Admission
	outer   *Call // the guard around this one, if any
	u       *upstream
	v       *visit // nil if the call was held back
	payer   *visit // that it continues, if any
	lender  *visit // whose admission a call with no context is using
	level   level
	started time.Time
	number  uint64 // in the upstream's quota

	underWay bool      // whether it continues work that has been admitted
	waited   bool      // whether it has already slept for its turn
	own      bool      // whether a was made for this call, and ends with it
	optional bool      // whether a refusal leaves the key alone
	shadowed bool      // whether a guard inside reported on the same upstream
	stopped  bool      // whether a guard inside was refused, or refused to call
	stopper  *upstream // that guard's upstream
}

// Answer is how a call ended. The zero value says nothing about the upstream.
type Answer struct {
	Reached    bool
	Throttled  bool
	RetryAfter time.Duration
	Allowance  *told.Allowance
}

// Value implements [context.Context].
func (c *Call) Value(key any) any {
	if key == (scopeKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// Do guards a function that calls the named upstream.
func (e *Engine) Do(ctx context.Context, name string, f func(context.Context) error) error {
	_, err := e.do(ctx, name, false, f)
	return err
}

// Try is Do for a call whose caller may be able to do without: a refusal does
// not hold the key in ctx. It returns the upstream that refused, if one did, to
// be passed to [Engine.Hold] for each key that turns out to need the call.
func (e *Engine) Try(ctx context.Context, name string, f func(context.Context) error) (refusedBy string, err error) {
	return e.do(ctx, name, true, f)
}

// Hold makes the item running in ctx, if there is one, wait for the named
// upstream and run again. It counts no refusal.
func (e *Engine) Hold(ctx context.Context, name string) {
	a, outer := e.scope(ctx)
	now := e.lock()
	defer e.unlock()
	u := e.upstream(name, now)
	if u.unneeded = false; a == nil || a.ended {
		e.pushStray(stray{u: u, at: now, level: requestLevel, secondhand: true})
		return
	}
	(&Call{a: a, outer: outer}).stop(u)
}

func (e *Engine) do(ctx context.Context, name string, optional bool, f func(context.Context) error) (refusedBy string, err error) {
	c, err := e.begin(ctx, name, callLevel, optional)
	if err != nil {
		if c.stopped {
			refusedBy = c.u.name
		}
		return refusedBy, err
	}
	var answer Answer
	var sig breaker.Signal
	defer func() { // also on a panic
		if u := c.end(answer); sig.Local && u == nil {
			refusedBy = sig.Upstream
		} else if u != nil && err != nil {
			refusedBy = u.name
		}
	}()
	err = f(c)
	if sig = e.Classify(err); sig.Throttled {
		answer = Answer{Reached: !sig.Local, Throttled: !sig.Local, RetryAfter: sig.RetryAfter}
	} else {
		answer.Reached = err == nil || !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded)
	}
	return "", err
}

// Request admits one HTTP request to the named upstream. Unless it returns an
// error, the caller must call End.
func (e *Engine) Request(ctx context.Context, name string) (*Call, error) {
	return e.begin(ctx, name, requestLevel, false)
}

// End reports how the request ended.
func (c *Call) End(answer Answer) { c.end(answer) }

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
	if c.v = v; v == nil {
		c.v = a.visit(u, now)
	}
	if c.own {
		c.v.lender, c.lender, payer.lent = payer, payer, true
	}
	if c.level < requestLevel {
		c.v.prepaid = true // the turn passes to the first request inside
		u.lend(c.v)
	}
	return now, true
}

// lend lets calls with no context join a visit.
func (u *upstream) lend(v *visit) {
	if v.level < requestLevel && !slices.Contains(u.lenders, v) {
		u.lenders = append(u.lenders, v)
	}
}

// lender returns a visit that a call with no context could be part of.
func (u *upstream) lender(inner level, state breaker.State) *visit {
	var found *visit
	for _, v := range u.lenders {
		if v.level >= inner || v.refused() || state == breaker.HalfOpen && (v.lent || !u.isProbe(v)) {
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

// stop tells the guards around the call that u stopped it, and holds the key
// unless one of them can do without.
func (c *Call) stop(u *upstream) {
	for g := c; g != nil; g = g.outer {
		g.stopped, g.stopper = true, u
		if g.optional {
			return
		}
	}
	c.a.hold(u)
}

// end records the answer, and returns the upstream that stopped the call, if any.
func (c *Call) end(answer Answer) *upstream {
	a, u, e := c.a, c.u, c.a.e
	now := e.lock()
	defer e.unlock()
	if c.v.occupy(-1); c.lender != nil {
		c.lender.lent = false
	}
	if a.ended {
		// The call has outlived its reconcile, and reports as one with no context.
		// Others read c.a without the lock, so it is a copy that changes.
		orphan := *c
		c, a = &orphan, &Admission{e: e, level: c.level}
		c.a, c.outer, c.own, c.v = a, nil, true, a.visit(u, c.started)
	}
	if answer.Allowance != nil && !e.Settings().AdaptiveDisabled {
		allowance := *answer.Allowance
		allowance.Reset = min(allowance.Reset, e.Settings().Breaker.MaxRetryAfter)
		u.quota.Observe(now, c.number, allowance)
	} else if c.level == requestLevel && answer.Reached && !answer.Throttled {
		u.quota.Uncounted()
	}
	for g := c.outer; g != nil && answer.Reached; g = g.outer {
		g.shadowed = g.shadowed || g.u == u
	}
	switch {
	case c.stopped:
	case !answer.Reached:
		c.v.prepaid = false // it may have got there, so the turn is spent
	case answer.Throttled:
		c.refused(now, answer.RetryAfter)
	case !c.shadowed:
		c.v.answered(now, 1)
		c.v.prepaid = false
		u.learned.Served(c.started)
	}
	if c.own {
		a.end(now)
	}
	e.dispatch(now)
	return c.stopper
}

// refused records a refusal, unless a guard inside with no context already has.
func (c *Call) refused(now time.Time, hint time.Duration) {
	s, counted := c.a.e.claimStray(c.started, c.level, func(s stray) bool { return s.u == c.u })
	switch {
	case !counted:
		c.a.refuse(c.v, now, hint)
		c.stop(c.u)
		return
	case c.a.ctl == nil:
		s.level, s.at = c.a.level, now
		c.a.e.pushStray(s)
	default:
		c.a.inherit(s, now)
	}
	c.stop(s.u)
}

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

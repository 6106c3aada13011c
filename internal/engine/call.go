package engine

import (
	"context"
	"errors"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/told"
)

// Call is one guarded call to an upstream, and the context of the work inside.
type Call struct {
	context.Context
	a       *Admission
	outer   *Call // the guard around this one, if any
	u       *upstream
	v       *visit // nil if the call was held back
	payer   *visit // that it continues, if any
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
	u.unneeded = false
	if a == nil || a.ended {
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
	c.v.occupy(-1)
	if c.own && c.v.lender != nil {
		c.v.lender.lent = false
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

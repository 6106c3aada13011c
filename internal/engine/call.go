package engine

import (
	"context"
	"errors"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// A Call is one guarded call, and the context of the work inside it. Its link has no attempt outside a reconcile.
type Call struct {
	link
	request upstream.Request
	tenant  string

	// A refusal counts against the upstream of the outermost guard, which has the permit. The declared limits
	// are those of the upstream that this guard names, which has the ticket.
	blamed, host *host
	permit       *upstream.Permit
	ticket       upstream.Ticket

	around *Call // the guarded call that it is made in, or nil
	outer  *Call // the same, unless it is optional work of its own

	ended        bool
	hasInner     bool // whether guarded calls have been made as part of it
	innerRefused bool // whether one of those was refused or held back
}

// Begin returns once a call may be made. Unless it returns an error, End has to follow.
func (e *Engine) Begin(ctx context.Context, name string, r upstream.Request) (*Call, error) {
	in := linkOf(ctx)
	c := &Call{link: link{Context: ctx, optional: in.optional}, request: r}
	c.call, c.request.Optional, name = c, in.optional, names.Upstream(name)
	now := e.lock()
	defer e.unlock()
	c.host = e.host(now, name)
	c.attach(now, &in)
	if c.awaitTurn(now) && c.awaitLimits() {
		return c, nil
	}
	now = e.now()
	defer c.finish(now, false)
	if err := ctx.Err(); errors.Is(err, context.Canceled) {
		return c, err // the caller no longer wants it
	}
	if c.attempt != nil {
		c.attempt.observing = false // observing has ended since it started, and its key must not be lost
	}
	c.permit.HeldBack(&c.request)
	c.fail(now, upstream.Answer{})
	return c, &breaker.RefusedError{Upstream: c.blamed.name}
}

// attach finds the call's permit: that of the guard around it, of its reconcile, or else one of its own.
func (c *Call) attach(now time.Time, in *link) {
	e, h := c.host.e, c.host
	c.attempt = in.running(e)
	if around := in.call; around != nil && around.host.e == e && !around.ended {
		c.around = around
		if !in.apart && around.attempt == c.attempt {
			c.outer = around
		}
	}
	switch a := c.attempt; {
	case c.outer != nil:
		c.blamed, c.permit, c.tenant = c.outer.blamed, c.outer.permit, c.outer.tenant
		c.request.Deferred = c.request.Deferred || c.outer.request.Deferred
		c.outer.hasInner = true
	case a != nil:
		h.see(a.c, withContext)
		v := a.visit(h)
		v.uncached = v.uncached || !c.request.Deferred
		c.blamed, c.permit, c.tenant = h, v.permit, a.tenant
		if _, needed := c.permit.Used(); !needed && !c.optional {
			a.c.called(now, h.name)
		}
	default:
		c.blamed, c.permit, c.tenant = h, h.EnterOutside(now, &c.request), upstream.OutsideTenant
		h.report.CallsWithoutContext++
	}
}

// End records the answer, and reports whether a guard inside the call saw a refusal.
func (c *Call) End(answer upstream.Answer) (innerRefused bool) {
	e := c.host.e
	now := e.lock()
	defer e.unlock()
	switch {
	case c.innerRefused:
		c.permit.Explain(answer.RetryAfter, answer.Message)
	case !c.hasInner || answer.Refused:
		c.record(now, answer)
	}
	// Time in a wait is the library's doing, so a deadline that passes afterwards must not lose the key.
	if a := c.attempt; a != nil && a.delayed && !c.optional && a.rerun == ifRefused && c.budget(1, forever) <= 0 {
		a.rerun = owed
	}
	c.finish(now, answer.Reached)
	return c.innerRefused
}

func (c *Call) record(now time.Time, answer upstream.Answer) {
	if c.permit.Answer(now, &c.request, answer) {
		c.blamed.logTenant(now, c.tenant, answer.Message)
	}
	if c.host != c.blamed {
		c.host.Hear(now, c.tenant, &c.request, answer)
	}
	if answer.Refused {
		c.fail(now, answer)
	}
	if c.attempt != nil && c.permit.IsProbe() {
		c.blamed.endProbeSoon(now, c.permit, c.tenant)
	}
}

// fail tells whoever may get the error of a call that was refused or held back.
func (c *Call) fail(now time.Time, answer upstream.Answer) {
	for outer := c.outer; outer != nil; outer = outer.outer {
		outer.innerRefused = true
	}
	if c.attempt == nil && !c.optional {
		c.host.e.addOrphan(orphan{c.blamed, now, answer.Refused, answer.RetryAfter})
	}
}

func (c *Call) finish(now time.Time, answered bool) {
	c.ended = true
	c.ticket.End(answered)
	if c.attempt == nil && c.outer == nil {
		c.permit.EndOutside(now, &c.request)
	}
	c.host.dispatch(now, c.tenant)
	if c.blamed != c.host {
		c.blamed.dispatch(now, c.tenant)
	}
}

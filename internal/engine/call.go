package engine

import (
	"context"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const (
	outside    = "(no reconcile)" // the tenant of the calls that belong to no reconcile
	maxOutside = 1024             // bounds the memory of their refusals
)

// Request describes a guarded call. The zero value is a call of Do.
type Request struct {
	upstream.Request
	// ID is a hash of the request, so a retry has the same ID.
	ID uint64
	// Credential is a hash of the request's credentials.
	Credential uint64
	// Identical says that requests with this ID are identical. If one is refused and a later one is
	// served, the key need not run again.
	Identical bool
	// Resendable says that the guard can send the request again by itself.
	Resendable bool
	// Deferred says that the caller decides later, with [Engine.Hold], whether its key needs the call.
	Deferred bool
}

// Answer is how a call ended. The zero value is a call that got no response.
type Answer struct {
	httplimit.Reading
	Reached bool // whether the upstream responded
}

// A Call is one guarded call, and the context of the work inside it.
type Call struct {
	link
	request Request
	visit   *visit // to the upstream of the outermost guard, which a refusal counts against
	host    *host  // the upstream that this guard named, whose ceilings count the call
	outer   *Call

	inFlight, ended bool
	inner           int  // guarded calls made inside it
	innerRefused    bool // whether one of those was refused or held back
}

// Begin returns once a call may be made. Unless it returns an error, End has to follow.
func (e *Engine) Begin(ctx context.Context, name string, r Request) (*Call, error) {
	in := linkOf(ctx)
	c := &Call{link: link{Context: ctx, attempt: in.attempt, optional: in.optional}, request: r}
	c.call, name = c, names.Upstream(name)
	now := e.lock()
	defer e.unlock()
	h := e.host(now, name)
	switch a := in.attempt; {
	case a == nil || a.e != e || a.ended || a.c == nil && (in.call == nil || in.call.ended):
		c.attempt = &Attempt{e: e, tenant: outside, started: now, observing: e.Settings().Observe}
		c.visit = c.attempt.visit(h, upstream.Kind{})
		c.visit.tenant.Credential = r.Credential
		// A reconcile that has a turn here, and whose calls no guard has ever seen, is the likely caller.
		c.visit.contextless = len(h.guarded) == 0 && h.Starting > 0
		h.report.CallsWithoutContext++
		h.outside.age(now, idleLifetime, maxOutside)
	case in.call != nil && !in.call.ended:
		c.outer, c.visit, c.request.Deferred = in.call, in.call.visit, r.Deferred || in.call.request.Deferred
		c.outer.inner++
	default:
		c.visit, h.guarded[a.c.name] = a.visit(h, upstream.Kind{}), true
	}
	v := c.visit
	c.host, v.needed, v.resendable = h, v.needed || !c.optional, r.Resendable
	if v.calls == 0 {
		v.kind = upstream.Kind{}
	}
	if c.outer == nil || c.outer.inner > 1 { // the first call inside a guard is that guard's own
		v.calls++
	}
	c.addKind()
	if !c.awaitTurn(now) || !c.awaitCeilings() {
		c.fail()
		c.finish(time.Now())
		return c, &breaker.RefusedError{Upstream: v.host.name}
	}
	return c, nil
}

// addKind makes the visit a write, or one that spends a quota, if any of its requests is.
func (c *Call) addKind() {
	v, kind := c.visit, c.visit.host.KindOf(c.request.Request)
	v.kind.Write = v.kind.Write || kind.Write
	if kind.Counted {
		v.kind.Counted, v.kind.Quota = true, kind.Quota
	}
}

// End records the answer, and reports whether a guard inside the call saw a refusal.
func (c *Call) End(answer Answer) (innerRefused bool) {
	a, v := c.attempt, c.visit
	now := a.e.lock()
	defer a.e.unlock()
	var exact bool
	if len(answer.Quotas) > 0 {
		exact = answer.Quotas[0].Exact
		if !c.request.Free && (!v.failing || !answer.Refused) {
			v.counted++
		}
		v.host.Announce(now, v.tenant, c.request.Request, answer.Quotas[0], answer.Refused, v.counted)
		c.addKind()
	}
	switch {
	case answer.Refused && c.innerRefused:
		v.addDetails(answer.RetryAfter, answer.Message)
	case answer.Refused:
		c.fail()
		v.refuse(now, answer.RetryAfter, answer.Message, exact && v.host.Spent(now, v.id()))
	case answer.Reached && c.inner == 0:
		v.served++
		v.host.outside.set(0, time.Time{}) // a served call ends the Retry-After that all calls of Do share
		v.resendServed = v.resendServed || v.resends > 0
		v.failing, v.resends, v.answered, v.gap = false, 0, now, c.nextGap(v.gap)
		v.toRetry = slices.DeleteFunc(v.toRetry, func(id uint64) bool { return c.request.Identical && id == c.request.ID })
		if v.host.Refuses(now, v.id()) && !a.ended {
			v.probeAlarm.set(a.e, now.Add(maxTurnWait), v.reportProbe)
		}
	}
	// Time in a wait is the library's doing, so a deadline that passes afterwards must not lose the key.
	if deadline, ok := c.Deadline(); ok && a.waited && !now.Before(deadline) && !c.optional {
		a.mustRetry = true
	}
	c.finish(now)
	return c.innerRefused
}

// fail notes a call that was refused or held back.
func (c *Call) fail() {
	for outer := c.outer; outer != nil; outer = outer.outer {
		outer.innerRefused = true
	}
	switch c.visit.failing = true; {
	case c.optional || c.request.Deferred:
	case c.request.Identical:
		c.visit.markForRetry(c.request.ID)
	default:
		c.visit.markForRetry(0)
	}
}

func (c *Call) finish(now time.Time) {
	a, v := c.attempt, c.visit
	c.ended = true
	if c.inFlight {
		c.host.InFlight--
	}
	if a.c == nil && c.outer == nil {
		// Outside a reconcile there is no key, so a Retry-After applies to the request's ID. All calls of Do have ID 0.
		if v.refused || !v.failing {
			v.host.outside.set(c.request.ID, v.retryAt(a.e.Settings()))
		}
		a.end(now)
	}
	c.host.dispatch(now, v.tenant)
	if v.host != c.host {
		v.host.dispatch(now, v.tenant)
	}
}

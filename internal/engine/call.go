package engine

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// outside is the tenant of the calls that belong to no reconcile.
const outside = "(no reconcile)"

// sharedID marks a refusal that the image cache passed on from another key's call.
const sharedID = 1

// Request describes a guarded call. The zero value is a call of Do.
type Request struct {
	upstream.Request
	// ID is a number that a retry shares.
	ID uint64
	// Settles says that requests with this ID are the very same, so serving one ends the refusal of another.
	Settles bool
	// Resendable says that the guard can send the request again by itself.
	Resendable bool
}

// Answer is how a call ended. The zero value says nothing about the upstream.
type Answer struct {
	httplimit.Reading
	Reached bool
}

// A Call is one guarded call, and the context of the work inside it.
type Call struct {
	link
	request Request
	visit   *visit // to the upstream of the outermost guard, which answers for the call
	host    *host  // the upstream that this guard named, whose ceilings count the call
	outer   *Call
	cached  bool // whether the caller decides later if it can do without
	owns    bool // whether the attempt was made for this call

	inFlight     bool
	resends      int
	inner        int  // guarded calls made inside it
	innerRefused bool // whether one of those has reported a refusal
}

// Do guards a function that calls the named upstream.
func (e *Engine) Do(ctx context.Context, name string, f func(context.Context) error) error {
	_, err := e.do(ctx, name, false, f)
	return err
}

// Try is Do for a caller that may be able to do without. It returns the upstream that refused, if one
// did, to be passed to [Engine.Hold] for each key that turns out to need the call.
func (e *Engine) Try(ctx context.Context, name string, f func(context.Context) error) (refusedBy string, err error) {
	return e.do(ctx, name, true, f)
}

// Hold brings the key of ctx back when the named upstream allows. It counts no refusal.
func (e *Engine) Hold(ctx context.Context, name string) {
	in := linkOf(ctx)
	now := e.lock()
	defer e.unlock()
	a := in.attempt
	if a == nil || a.e != e || a.ended {
		return
	}
	v, own := a.visitWithoutTurn(e.host(now, name), upstream.Kind{}), false
	for i := range a.refusals {
		if r := &a.refusals[i]; r.visit == v {
			r.optional, own = r.optional && in.optional, true
		}
	}
	if !own {
		a.add(refusal{Request: Request{ID: sharedID}, visit: v, at: now, heldBack: true, optional: in.optional})
	}
	v.needed, a.noted = v.needed || !in.optional, a.noted || !in.optional
}

func (e *Engine) do(ctx context.Context, name string, cached bool, f func(context.Context) error) (refusedBy string, err error) {
	c, err := e.begin(ctx, name, Request{}, cached)
	if err != nil {
		return c.visit.host.name, err
	}
	var r result
	returned := false
	defer func() { // also on a panic
		var network net.Error
		answered := returned && !r.Local && (r.Throttled || !errors.Is(err, context.Canceled) && !errors.As(err, &network))
		answer := Answer{httplimit.Reading{Refused: answered && r.Throttled, RetryAfter: r.RetryAfter, Message: r.text}, answered}
		if innerRefused := c.End(answer); r.Throttled || r.failed && innerRefused {
			refusedBy = c.visit.host.name
		}
	}()
	err = f(c)
	r, returned = e.resultOf(err), true
	return "", err
}

// Begin returns once a request may be sent. Unless it returns an error, End has to follow.
func (e *Engine) Begin(ctx context.Context, name string, r Request) (*Call, error) {
	return e.begin(ctx, name, r, false)
}

func (e *Engine) begin(ctx context.Context, name string, r Request, cached bool) (*Call, error) {
	in := linkOf(ctx)
	c := &Call{link: link{Context: ctx, attempt: in.attempt, optional: in.optional}, request: r, cached: cached}
	c.call, name = c, names.Upstream(name)
	now := e.lock()
	defer e.unlock()
	c.host = e.host(now, name)
	switch {
	case in.call != nil && in.attempt.e == e && in.call.visit.underWay > 0:
		c.outer, c.visit, c.cached = in.call, in.call.visit, cached || in.call.cached
		c.outer.inner++
	case in.attempt == nil || in.attempt.e != e || in.attempt.ended:
		c.attempt = &Attempt{e: e, keyState: keyState{tenant: outside}, started: now, observing: e.Settings().Observe}
		c.owns = true
		c.host.withoutContext++
	default:
		c.host.guarded = true
	}
	if c.visit == nil {
		c.visit = c.attempt.visitWithoutTurn(c.host, c.host.KindOf(r.Request))
	}
	v := c.visit
	v.stopCountingAsRequest()
	v.needed = v.needed || !c.optional
	v.addKind(r)
	v.underWay++
	v.recount()

	now, ok := c.awaitTurn(now)
	if ok {
		now, ok = c.awaitCeilings(now)
	}
	if !ok {
		c.attempt.add(refusal{Request: r, visit: v, at: now, heldBack: true, optional: c.optional || c.cached})
		c.markRefused()
		c.finish(now)
		return c, &breaker.RefusedError{Upstream: v.host.name}
	}
	v.calls++
	return c, nil
}

// addKind makes the visit a write, or one that spends a quota, if any of its requests is.
func (v *visit) addKind(r Request) {
	kind := v.host.KindOf(r.Request)
	if v.calls == 0 && v.underWay == 0 {
		v.kind = kind
	}
	if v.kind.Write = v.kind.Write || kind.Write; kind.Counted {
		v.kind.Counted, v.kind.Quota = true, kind.Quota
	}
}

func (c *Call) markRefused() {
	for outer := c.outer; outer != nil; outer = outer.outer {
		outer.innerRefused = true
	}
}

// End takes the answer, and reports whether a guard inside the call saw a refusal.
func (c *Call) End(answer Answer) (innerRefused bool) {
	a := c.attempt
	now := a.e.lock()
	defer a.e.unlock()
	switch {
	case answer.Refused && c.innerRefused:
		c.addHint(answer)
	case answer.Refused:
		c.refuse(now, answer)
	case answer.Reached && c.inner == 0:
		c.serve(now, answer)
	}
	if deadline, ok := c.Deadline(); ok && a.waited && !now.Before(deadline) && !c.optional {
		a.timedOut = true
	}
	c.finish(now)
	return c.innerRefused
}

// addHint keeps what an error says of a refusal that an inner guard has reported already.
func (c *Call) addHint(answer Answer) {
	for i := range c.attempt.refusals {
		if r := &c.attempt.refusals[i]; r.visit == c.visit && !r.heldBack {
			r.retryAfter, r.text = cmp.Or(r.retryAfter, answer.RetryAfter), cmp.Or(r.text, answer.Message)
		}
	}
}

// announce passes on the quota in an answer, and reports whether that explains a refusal.
func (c *Call) announce(now time.Time, answer Answer) (explained bool) {
	if len(answer.Quotas) == 0 {
		return false
	}
	v, q := c.visit, answer.Quotas[0]
	if !c.request.Free {
		v.spent++
	}
	v.host.Announce(now, c.attempt.tenant, c.request.Request, q, answer.Refused, v.spent)
	v.addKind(c.request)
	return q.Exact && v.host.Spent(now, upstream.Tenant{Name: c.attempt.tenant, Kind: v.kind})
}

func (c *Call) refuse(now time.Time, answer Answer) {
	a, h := c.attempt, c.visit.host
	h.refusals++
	explained := c.announce(now, answer)
	c.markRefused()
	a.refuse(now, refusal{
		Request: c.request, visit: c.visit, at: now, retryAfter: answer.RetryAfter, text: answer.Message, optional: c.optional || c.cached,
	}, explained)
	if a.controller != nil {
		return
	}
	// With no key to bind, a Retry-After binds the request. That of the outermost guard comes again first.
	const most = 1024
	for c.outer != nil {
		c = c.outer
	}
	if h.outside == nil || len(h.outside) >= most {
		h.outside = map[uint64]time.Time{}
	}
	h.outside[c.request.ID] = (&history{refusedAt: now, retryAfter: answer.RetryAfter}).retryAt(a.e.Settings())
}

func (c *Call) serve(now time.Time, answer Answer) {
	a, v := c.attempt, c.visit
	c.announce(now, answer)
	v.served++
	v.answered, v.gap = now, c.ease(v.gap)
	for i := range a.refusals {
		if r := &a.refusals[i]; r.visit == v && r.ID == c.request.ID {
			r.retried = true
		}
	}
	a.refusals = slices.DeleteFunc(a.refusals, func(r refusal) bool { return r.retried && r.Settles })
	if a.controller == nil {
		delete(v.host.outside, c.request.ID)
	}
}

func (c *Call) finish(now time.Time) {
	if c.inFlight {
		c.host.AddInFlight(-1)
	}
	c.visit.underWay--
	c.visit.recount()
	if c.owns {
		c.attempt.end(now, nil)
	}
	if c.host.dispatch(now); c.visit.host != c.host {
		c.visit.host.dispatch(now)
	}
	c.attempt.e.dispatch(now)
}

package engine

import (
	"context"
	"errors"
	"net"
	"reflect"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/quota"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// Call is one guarded call to an upstream, and the context of the work inside.
type Call struct {
	context.Context
	attempt  *Attempt
	outer    *Call // the guard around this one, if any
	host     *host
	request  Request // with no method for a call of Do
	spends   *quota.Resource
	optional bool
	owns     bool // whether the attempt was made for this call, and ends with it

	began   time.Time     // when it asked to go
	orphans uint64        // the number of orphans that came before that
	decided chan struct{} // closed when a call that waits may go, or is held back
	permit  *holding      // nil unless it was let go
	ticket  upstream.Ticket
	inside  inside
	stopper *host // the upstream that refused it or a call inside, if any
}

// inside is what the guards inside a call of Do have done.
type inside uint8

const (
	nothing   inside = iota
	failed           // one has had no answer, or a refusal, and has reported that
	delegated        // one has taken over its token, and so reports in its place
)

// Request describes an HTTP request.
type Request struct {
	quota.Request
	// Identity is a number that a retry of the request shares, or zero if there is none.
	Identity uint64

	function uintptr // the code that a call of Do runs, or zero
}

func (r Request) isHTTP() bool { return r.Method != "" }

// Do guards a function that calls the named upstream.
func (e *Engine) Do(ctx context.Context, name string, f func(context.Context) error) error {
	_, err := e.do(ctx, name, reflect.ValueOf(f).Pointer(), f)
	return err
}

// Try is Do for a call whose caller may be able to do without. It returns the upstream that
// refused, if one did, to be passed to [Engine.Hold] for each key that turns out to need the call.
func (e *Engine) Try(ctx context.Context, name string, f func(context.Context) error) (refusedBy string, err error) {
	return e.do(Optional(ctx), name, 0, f)
}

// Hold makes the key of the attempt in ctx wait for the named upstream and run again. It
// counts no refusal.
func (e *Engine) Hold(ctx context.Context, name string) {
	s := scopeOf(ctx, e)
	now := e.lock()
	defer e.unlock()
	c := &Call{attempt: s.attempt, outer: s.call, host: e.host(name, now), optional: s.optional}
	c.host.unneeded = false
	c.stop(now, refusal{route: route{host: c.host}, kind: secondhand, until: now}, nil)
}

func (e *Engine) do(ctx context.Context, name string, function uintptr, f func(context.Context) error) (refusedBy string, err error) {
	c, err := e.Begin(ctx, name, Request{function: function})
	if err != nil {
		if c != nil && c.stopper != nil {
			refusedBy = c.stopper.name
		}
		return refusedBy, err
	}
	var sig breaker.Signal
	returned := false
	defer func() { // also on a panic
		now := e.lock()
		defer e.unlock()
		c.end(now, c.conclude(now, returned, err, sig))
		if err != nil && c.stopper != nil {
			refusedBy = c.stopper.name
		}
	}()
	err = f(c)
	sig = e.Classify(err)
	returned = true
	return "", err
}

// conclude returns what a call of Do says about its own upstream.
func (c *Call) conclude(now time.Time, returned bool, err error, sig breaker.Signal) (answer upstream.Answer) {
	var network net.Error
	switch {
	case !returned || c.stopper != nil:
		return answer
	case !sig.Throttled:
		unanswered := c.inside == failed || errors.Is(err, context.Canceled) || errors.As(err, &network)
		answer.Reached = c.inside != delegated && (err == nil || !unanswered)
		return answer
	}
	// A Transport inside that had no context may have seen the refusal already. What another call
	// of Do saw is no such thing, and taking it would lose that caller's key.
	a, e := c.attempt, c.attempt.e
	seenInside := func(s *orphan) bool { return sig.Local || s.host == c.host && s.http }
	if s := e.orphans.find(c.orphans, sig, seenInside); s != nil {
		c.markStopped(s.host)
		if a.key != 0 && a.phase != ended {
			a.adopt(now, s, c.optional)
			e.orphans.remove(s)
		} else if c.optional {
			s.optional = true
		}
		return answer
	}
	if h := e.hosts[sig.Upstream]; sig.Local && h.holdsBack(now) {
		c.stop(now, refusal{route: route{host: h}, kind: heldBack, until: now}, nil)
	}
	return upstream.Answer{Reached: !sig.Local, Refused: !sig.Local, RetryAfter: sig.RetryAfter}
}

// End reports how a request ended.
func (c *Call) End(answer upstream.Answer) {
	e := c.attempt.e
	answer.Request = c.request.Request
	now := e.lock()
	defer e.unlock()
	c.end(now, answer)
}

func (c *Call) end(now time.Time, answer upstream.Answer) {
	a, h, p := c.attempt, c.host, c.permit
	identity := c.request.Identity
	p.unspent = slices.DeleteFunc(p.unspent, func(d *Call) bool { return d == c })
	if c.inside == delegated {
		c.ticket = p.Late(c.ticket.Started())
	}
	spent := p.Settle(now, c.ticket, answer)
	switch {
	case answer.Refused:
		r := refusal{
			route: route{host: h, quota: spent}, request: identity, function: c.request.function,
			retryAfter: answer.RetryAfter, until: now.Add(answer.RetryAfter),
		}
		c.stop(now, r, &refusedCall{c.ticket, answer, spent})
	case answer.Reached && identity != 0 && a.settle(h, identity):
		p.Retried()
		for outer := c.outer; outer != nil; outer = outer.outer {
			outer.stopper = nil
		}
	case !answer.Reached && c.inside != delegated:
		for outer := c.outer; outer != nil; outer = outer.outer {
			outer.inside = max(outer.inside, failed)
		}
	}
	if answer.Refused || spent != nil {
		h.trouble()
	}
	if c.owns {
		a.end(now)
	}
	h.changed(now)
	a.e.dispatch(now)
}

// stop records that the call was not served. call is nil if nobody is to be blamed for that.
func (c *Call) stop(now time.Time, r refusal, call *refusedCall) {
	c.markStopped(r.host)
	r.optional = c.optional
	a := c.attempt
	if a == nil || a.key == 0 || a.phase == ended && call == nil {
		r.request, r.function = 0, 0
		r.host.e.addOrphan(&orphan{refusal: r, at: now, call: call, http: c.request.isHTTP()})
		return
	}
	if call != nil {
		c.permit.Refused(now, call.ticket, call.answer, call.spent)
	}
	if a.phase != ended {
		a.add(r)
	}
}

// markStopped tells this guard and those around it that h has not served the call. A guard
// outside an optional call is not told, since its work goes on.
func (c *Call) markStopped(h *host) {
	for g := c; g != nil; g = g.outer {
		g.stopper = h
		if g.optional && g.outer != nil && !g.outer.optional {
			return
		}
	}
}

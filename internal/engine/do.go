package engine

import (
	"context"
	"errors"
	"net"

	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// Do guards a function that calls the named upstream.
func (e *Engine) Do(ctx context.Context, name string, f func(context.Context) error) error {
	_, err := e.do(ctx, name, upstream.Request{}, f)
	return err
}

// Try is Do for a caller that may be able to do without. It returns the upstream that refused, if one
// did, to be passed to [Engine.Hold] for each key that turns out to need the call.
func (e *Engine) Try(ctx context.Context, name string, f func(context.Context) error) (refusedBy string, err error) {
	return e.do(ctx, name, upstream.Request{Deferred: true}, f)
}

// Hold brings the key of ctx back when the named upstream allows. It counts no refusal.
func (e *Engine) Hold(ctx context.Context, name string) {
	in := linkOf(ctx)
	now := e.lock()
	defer e.unlock()
	a := in.running(e)
	if a == nil {
		return
	}
	h := e.host(now, name)
	h.see(a.c, withContext)
	v := a.visit(h)
	v.permit.HeldBack(&upstream.Request{Optional: in.optional})
	v.noted = v.noted || !in.optional
}

func (e *Engine) do(ctx context.Context, name string, request upstream.Request, f func(context.Context) error) (refusedBy string, err error) {
	c, err := e.Begin(ctx, name, request)
	if errors.Is(err, context.Canceled) {
		return "", err
	}
	if err != nil {
		return c.blamed.name, err
	}
	var r result
	var answer upstream.Answer
	defer func() { // also on a panic
		failedInside := c.End(answer) && r.outcome == failed
		if r.Throttled || failedInside {
			refusedBy = c.blamed.name
		}
	}()
	err = f(c)
	r = e.resultOf(err)
	answer = upstream.Answer{Reading: httplimit.Reading{Refused: r.Throttled, RetryAfter: r.RetryAfter, Message: r.text}, Reached: true}
	if !reached(r, err) {
		answer = upstream.Answer{}
	}
	return "", err
}

// reached reports whether a call's result came from the upstream.
func reached(r result, err error) bool {
	if r.Throttled || err == nil {
		return !r.Local
	}
	var network net.Error
	return !errors.Is(err, context.Canceled) && !errors.As(err, &network)
}

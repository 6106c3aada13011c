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
	_, err := e.do(ctx, name, Request{}, f)
	return err
}

// Try is Do for a caller that may be able to do without. It returns the upstream that refused, if one
// did, to be passed to [Engine.Hold] for each key that turns out to need the call.
func (e *Engine) Try(ctx context.Context, name string, f func(context.Context) error) (refusedBy string, err error) {
	return e.do(ctx, name, Request{Deferred: true}, f)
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
	v := a.visit(e.host(now, name), upstream.Kind{})
	v.failing = true
	if !in.optional {
		v.markForRetry(0)
		v.needed, a.noted = true, true
	}
}

func (e *Engine) do(ctx context.Context, name string, request Request, f func(context.Context) error) (refusedBy string, err error) {
	c, err := e.Begin(ctx, name, request)
	if err != nil {
		return c.visit.host.name, err
	}
	var r result
	var answer Answer
	defer func() { // also on a panic
		if innerRefused := c.End(answer); r.Throttled || r.failed && innerRefused {
			refusedBy = c.visit.host.name
		}
	}()
	err = f(c)
	var network net.Error
	if r = e.resultOf(err); !r.Local && (r.Throttled || !errors.Is(err, context.Canceled) && !errors.As(err, &network)) {
		answer = Answer{httplimit.Reading{Refused: r.Throttled, RetryAfter: r.RetryAfter, Message: r.text}, true}
	}
	return "", err
}

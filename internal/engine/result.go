package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// result is how a reconcile, or a call of Do, ended.
type result struct {
	breaker.Signal
	failed bool
	text   string
}

// resultOf calls the user's code, so it runs without the lock.
func (e *Engine) resultOf(err error) (r result) {
	r.failed = err != nil
	if r.failed {
		r.Signal = e.Classify(err)
	}
	if r.Throttled {
		r.text = fmt.Sprint(err)
	}
	return r
}

// cause returns the visit for which the key has to run again, or nil. Of several, it is the one with
// the longest wait.
func (a *Attempt) cause() (cause *visit) {
	for _, v := range a.visits {
		if len(v.toRetry) > 0 && (cause == nil || !v.retryAt(a.e.Settings()).Before(cause.retryAt(a.e.Settings()))) {
			cause = v
		}
	}
	return cause
}

func (a *Attempt) again() bool { return a.willRequeue || a.mustRetry || a.cause() != nil }

// report takes the reconciler's result, and returns whether that needs no further handling.
func (a *Attempt) report(now time.Time, r result) (handled bool) {
	a.reported, a.failed = true, r.failed
	if r.Throttled {
		a.attribute(now, r)
	}
	a.willRequeue = a.again() && !a.observing
	return a.willRequeue && (!r.failed || r.Throttled && !r.Mixed)
}

// attribute finds the refusal behind a throttling error. If no guard saw it, it is counted against the
// key's named upstream, or else the controller's own.
func (a *Attempt) attribute(now time.Time, r result) {
	v := a.cause()
	if i := slices.IndexFunc(a.visits, func(v *visit) bool { return v.failing }); v == nil && i >= 0 {
		// Only an optional call was refused. The error may come from another call, so use its Retry-After.
		v = a.visits[i]
		v.markForRetry(0)
		v.retryAfter = r.RetryAfter
	}
	switch {
	case v != nil && (!r.Kubernetes || v.host.name == defaults.Kubernetes):
		v.addDetails(r.RetryAfter, r.text)
	default:
		name := a.c.settings.Upstream
		if r.Kubernetes {
			name = defaults.Kubernetes
		}
		h := a.e.host(now, cmp.Or(a.named, name))
		if a.named == "" {
			a.c.bind(now, h)
		}
		v = a.visit(h, upstream.Kind{})
		v.markForRetry(0)
		v.refuse(now, r.RetryAfter, r.text, false)
		h.dispatch(now, v.tenant)
	}
}

// end reports to each upstream how the attempt went. Where no guard sees its calls, an attempt that
// needs no repeating counts as one that was served.
func (a *Attempt) end(now time.Time) {
	a.ended = true
	succeeded := a.c != nil && !a.panicked && !a.again()
	if succeeded {
		// Another key's refusal may have bound the controller to an upstream since this attempt started.
		if h := a.bound(now); h != nil {
			a.visit(h, upstream.Kind{})
		}
	}
	for _, v := range a.visits {
		v.end(now, succeeded && !v.host.guarded[a.c.name])
	}
}

// Note takes an error that the reconciler will not return, and reports whether the key runs again for it.
func Note(ctx context.Context, err error) bool {
	a := linkOf(ctx).attempt
	if a == nil || a.c == nil {
		return false
	}
	r := a.e.resultOf(err)
	now := a.e.lock()
	defer a.e.unlock()
	if !r.Throttled || a.ended {
		return false
	}
	a.attribute(now, r)
	a.noted = true
	a.willRequeue = !a.observing
	return a.willRequeue
}

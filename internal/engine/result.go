package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
)

// result is how a reconcile, or a call of Do, ended.
type result struct {
	breaker.Signal
	outcome outcome
	text    string
}

// resultOf calls the user's code, so it runs without the lock.
func (e *Engine) resultOf(err error) result {
	if err == nil {
		return result{outcome: succeeded}
	}
	r := result{Signal: e.Classify(err), outcome: failed}
	if r.Throttled {
		r.text = fmt.Sprint(err)
	}
	return r
}

// cause returns the visit for which the key has to run again, or nil. Of several, it is the one with the longest wait.
func (a *Attempt) cause() (cause *visit) {
	for i := range a.visits {
		v := &a.visits[i]
		if !v.permit.NeedsRetry() {
			continue
		}
		if cause == nil || !v.permit.RetryAt().Before(cause.permit.RetryAt()) {
			cause = v
		}
	}
	return cause
}

// runsAgain reports whether the gate requeues the key.
func (a *Attempt) runsAgain() bool {
	if a.observing {
		return false
	}
	return a.rerun != ifRefused || a.cause() != nil
}

// report takes the reconciler's result, and returns whether that needs no further handling.
func (a *Attempt) report(r result) (handled bool) {
	a.outcome = r.outcome
	if r.Throttled {
		a.attribute(a.c.e.now(), r)
	}
	if !a.runsAgain() {
		return false
	}
	a.rerun = promised
	onlyRefused := r.Throttled && !r.Mixed
	return r.outcome == succeeded || onlyRefused
}

// attribute finds the refusal behind a throttling error, and makes the key run again for it.
func (a *Attempt) attribute(now time.Time, r result) *visit {
	e := a.c.e
	if v := a.seenRefusal(r); v != nil {
		v.permit.Require()
		v.permit.Explain(r.RetryAfter, r.text)
		return v
	}
	var o orphan
	isOrphan := false
	if !r.Kubernetes {
		o, isOrphan = a.adoptOrphan(!r.Local)
	}
	h := o.host
	switch {
	case r.Kubernetes:
		h = e.host(now, defaults.Kubernetes)
	case isOrphan:
		h.see(a.c, withoutContext)
	default:
		h = e.host(now, cmp.Or(a.named, a.c.settings.Upstream))
	}
	if h.name != a.named {
		a.c.bind(now, h)
	}

	v, tenantOpened := a.visit(h), false
	switch {
	case r.Local: // the upstream has refused nothing
		v.permit.Require()
	case isOrphan:
		tenantOpened = v.permit.AdoptRefusal(now, cmp.Or(o.retryAfter, r.RetryAfter), r.text)
	default:
		tenantOpened = v.permit.Refused(now, r.RetryAfter, r.text)
	}
	if tenantOpened {
		h.logTenant(now, a.tenant, r.text)
	}
	h.dispatch(now, a.tenant)
	return v
}

// seenRefusal returns the visit whose refusal a throttling error repeats, or nil if none has been recorded.
func (a *Attempt) seenRefusal(r result) *visit {
	seen := a.cause()
	for i := range a.visits {
		v := &a.visits[i]
		switch {
		case !v.permit.Failing():
		case r.Kubernetes && v.host.name == defaults.Kubernetes:
			return v
		case seen == nil: // only an optional call was refused
			seen = v
		}
	}
	if r.Kubernetes {
		return nil
	}
	return seen
}

// end reports to each upstream how the attempt went, and frees its slot.
func (a *Attempt) end(now time.Time, again bool) {
	c := a.c
	a.state = ended
	a.moveTo(nil)
	c.e.running--
	c.pause.Finish(now)
	c.used = now

	completed := a.outcome != panicked && !again && a.cause() == nil
	if completed {
		// Another key's refusal may have bound the controller to an upstream since this attempt started.
		for h := range a.bound(now) {
			a.visit(h)
		}
	}
	for _, v := range a.visits {
		if unused := v.permit.End(now, completed); unused && a.wait != nil {
			a.wait.place.giveBack(v.host)
		}
		v.host.dispatch(now, a.tenant)
	}
	c.learn(now, a)
}

// Note takes an error that the reconciler will not return, and reports whether the key runs again for it.
func Note(ctx context.Context, err error) bool {
	a := linkOf(ctx).attempt
	if a == nil {
		return false
	}
	e := a.c.e
	r := e.resultOf(err)
	now := e.lock()
	defer e.unlock()
	if !r.Throttled || a.state != running {
		return false
	}
	a.attribute(now, r).noted = true
	if a.observing {
		return false
	}
	a.rerun = promised
	return true
}

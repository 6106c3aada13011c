package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// maxRefusals bounds those that an attempt keeps apart.
const maxRefusals = 16

// An Attempt is one run of a key, or one guarded call outside any reconcile.
type Attempt struct {
	e          *Engine
	controller *controller // nil outside a reconcile
	keyState

	// What decides its start.
	named           string // by WithUpstreamOf
	remembered      route
	expects         []expectation
	room            [1]expectation // for expects, which seldom has more
	notBefore       time.Time
	notBeforeReason Reason
	idleSince       time.Time // of its worker
	urgent          bool
	cleared         bool // whether it starts whatever its upstreams say by then

	started   time.Time
	index     int // among those running
	visits    []*visit
	refusals  []refusal // that are not settled
	waitsFor  *host     // while one of its calls waits in place
	waited    bool      // whether one has
	timedOut  bool      // whether a deadline passed after that
	observing bool

	claimed, reported, noted bool
	failed, panicked, ended  bool
	promised                 bool // whether somebody has been told that the key comes back
}

// A refusal is a call that was not served.
type refusal struct {
	Request
	visit      *visit // nil if the call was not this attempt's
	at         time.Time
	retryAfter time.Duration
	text       string
	heldBack   bool // whether it was never sent
	optional   bool
	retried    bool // whether a later call, which may have been the same, was served
}

func (r *refusal) until() time.Time { return r.at.Add(r.retryAfter) }

// result is how a reconcile, or a call of Do, ended.
type result struct {
	breaker.Signal
	failed bool
	text   string
}

// resultOf calls the user's code, so it runs without the lock.
func (e *Engine) resultOf(err error) result {
	r := result{Signal: e.Classify(err), failed: err != nil}
	if r.Throttled {
		r.text = fmt.Sprint(err)
	}
	return r
}

// Priority returns the highest priority with which the key was added.
func (a *Attempt) Priority() int { return a.priority }

func (a *Attempt) visit(h *host) *visit {
	for _, v := range a.visits {
		if v.host.name == h.name {
			return v
		}
	}
	return nil
}

// visitWithoutTurn returns the attempt's visit to an upstream, and makes one if it has none.
func (a *Attempt) visitWithoutTurn(h *host, kind upstream.Kind) *visit {
	v := a.visit(h)
	if v == nil {
		v = h.newVisit(a.started, upstream.Tenant{Name: a.tenant, Kind: kind})
		a.visits = append(a.visits, v)
	}
	return v
}

// add keeps a refusal. Past the limit it is merged into the last, which no retry can then settle.
func (a *Attempt) add(r refusal) {
	i := slices.IndexFunc(a.refusals, func(o refusal) bool { return o.visit == r.visit && o.ID == r.ID && o.optional == r.optional })
	if i < 0 && len(a.refusals) < maxRefusals {
		a.refusals = append(a.refusals, r)
		return
	}
	if i < 0 {
		i, r.Settles = maxRefusals-1, false
		a.refusals[i].Settles = false
	}
	if old := &a.refusals[i]; r.outweighs(old) {
		*old = r
	}
	a.refusals[i].retried = false
}

// outweighs prefers a refusal that the reconciler cannot do without, then the one that lasts longer.
func (r *refusal) outweighs(other *refusal) bool {
	if r.optional != other.optional {
		return other.optional
	}
	if r.heldBack != other.heldBack {
		return other.heldBack
	}
	return !r.until().Before(other.until())
}

// cause returns the refusal for which the key has to run again, or nil.
func (a *Attempt) cause() (cause *refusal) {
	for i := range a.refusals {
		if r := &a.refusals[i]; !r.optional && (cause == nil || r.outweighs(cause)) {
			cause = r
		}
	}
	return cause
}

// again reports whether the key has to run again. Time that a call spent in a wait is the library's
// doing, so a deadline that passes afterwards must not lose the key.
func (a *Attempt) again() bool { return a.promised || a.timedOut || a.cause() != nil }

// report takes the reconciler's result, and returns whether that needs no further handling.
func (a *Attempt) report(now time.Time, r result) (handled bool) {
	a.reported, a.failed = true, r.failed
	if r.Throttled {
		a.explain(now, r)
	}
	a.promised = a.again() && !a.observing
	return a.promised && (!r.failed || r.Throttled && !r.Mixed)
}

// explain finds the refusal behind a throttling error. If no guard saw it, it is counted against the
// key's named upstream, or else the controller's own.
func (a *Attempt) explain(now time.Time, r result) {
	const sameHint = 2 * time.Second
	var best *refusal
	for i := range a.refusals {
		seen := &a.refusals[i]
		otherHint := r.RetryAfter > 0 && (r.RetryAfter-seen.retryAfter).Abs() > sameHint
		matches := seen.heldBack == r.Local || seen.ID == sharedID
		if matches && !(seen.optional && otherHint) && (best == nil || seen.optional == best.optional || best.optional) {
			best = seen
		}
	}
	switch {
	case best != nil:
		best.optional, best.retryAfter, best.text = false, cmp.Or(best.retryAfter, r.RetryAfter), cmp.Or(best.text, r.text)
	case r.Local:
		// A request with no context was held back. The library's own error must feed no breaker.
		a.add(refusal{at: now, heldBack: true})
	default:
		c, name := a.controller, cmp.Or(a.named, a.controller.settings.Upstream)
		if r.Kubernetes && a.named == "" {
			name, c.refusedByKubernetes = defaults.Kubernetes, now
		} else if a.named == "" {
			c.refusedByOwn = now
		}
		h := a.e.host(now, name)
		h.refusals++
		a.refuse(now, refusal{visit: a.visitWithoutTurn(h, upstream.Kind{}), at: now, retryAfter: r.RetryAfter, text: r.text}, false)
		h.dispatch(now)
	}
}

// refuse keeps a refusal, and counts the attempt's first one against the upstream. One that a quota
// explains, up to a known reset, teaches the upstream nothing more.
func (a *Attempt) refuse(now time.Time, r refusal, explained bool) {
	a.add(r)
	v, workers := r.visit, defaults.BreakerThreshold
	id := upstream.Tenant{Name: a.tenant, Kind: v.kind}
	if v.refused || explained {
		v.host.GiveBack(now, v.started, v.tenant, false)
		return
	}
	if a.history != nil && a.history.route.host == v.host.name && !r.optional {
		v.record = a.history.record
	}
	if a.controller != nil {
		workers = a.controller.workers
	}
	wasIsolated := v.host.Isolated(id)
	v.refused = true
	v.alone = v.host.Refused(now, upstream.Refusal{Tenant: id, Started: v.started, RetryAfter: r.retryAfter, Workers: workers}, &v.record)
	if !wasIsolated && v.host.Isolated(id) {
		v.host.logTenant(now, a.tenant, r.text)
	}
}

// end reports to each upstream how the attempt went. It appends the routes that guards saw it need,
// and returns one of them that is limited.
func (a *Attempt) end(now time.Time, routes []route) (_ []route, limited route) {
	a.ended = true
	if c := a.controller; c != nil && !a.panicked {
		// An upstream may have begun to answer for the controller since the attempt started.
		for _, h := range c.bound(now, a) {
			if h != nil {
				a.visitWithoutTurn(h, upstream.Kind{}).assumed = true
			}
		}
	}
	for _, v := range a.visits {
		unserved := slices.ContainsFunc(a.refusals, func(r refusal) bool { return r.visit == v && !r.retried })
		v.assumed = v.assumed && !a.panicked && (unserved || a.cause() == nil)
		v.end(now, unserved)
		// A reconcile that succeeds in spite of a refusal does without that upstream.
		if v.needed && (!unserved || a.failed || a.noted) {
			if routes = append(routes, route{v.host.name, v.kind}); v.host.Limited(now) {
				limited = routes[len(routes)-1]
			}
		}
	}
	return routes, limited
}

package engine

import (
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

const (
	// maxRefusals bounds those that an attempt keeps apart.
	maxRefusals = 32
	// sameHint is how far two readings of one Retry-After can differ.
	sameHint = 2 * time.Second
	// retryLag is how long after the end of a Retry-After a caller that slept through it calls again.
	retryLag = 100 * time.Millisecond
)

// refusal is a call of an attempt that was not served.
type refusal struct {
	route      // what the key has to wait for
	kind       kind
	owner      owner
	optional   bool          // whether the caller can do without the call
	request    uint64        // identifies the request, so that a retry can settle it; or zero
	function   uintptr       // of a call of Do, for as long as a retry could be recognised; or zero
	retryAfter time.Duration // as the upstream gave it
	until      time.Time     // about when the call could go
}

// kind is how a call came not to be served.
type kind uint8

const (
	answered   kind = iota // a guard saw the upstream refuse it
	unguarded              // only the attempt's error shows that it was refused
	heldBack               // a guard did not send it
	secondhand             // it shared another caller's refusal, through the cache
)

// owner is how a refusal is known to be the attempt's.
type owner uint8

const (
	mine      owner = iota // the call had the attempt's context
	claimed                // it had none, and the attempt's error matched
	maybeMine              // it had none, and the attempt was running
)

// explains reports whether a throttling error could be this refusal, passed on.
func (r refusal) explains(sig breaker.Signal) bool {
	switch {
	case r.owner == maybeMine:
		return false
	case r.kind == secondhand:
		return true
	case sig.Local:
		return r.kind == heldBack && r.host.name == sig.Upstream
	}
	return r.kind != heldBack && sig.RetryAfter <= r.retryAfter+sameHint
}

// add appends a refusal, or merges it with one like it.
func (a *Attempt) add(r refusal) {
	if len(a.refusals) >= maxRefusals {
		r.request, r.function = 0, 0
	}
	for i := range a.refusals {
		like := &a.refusals[i]
		if like.route == r.route && like.kind == r.kind && like.owner == r.owner && like.optional == r.optional && like.request == r.request {
			like.retryAfter = max(like.retryAfter, r.retryAfter)
			like.until = r.until
			like.function = r.function
			return
		}
	}
	a.refusals = append(a.refusals, r)
}

// settle drops the refusals of a request that has now been served. It reports whether that
// leaves none from the host.
func (a *Attempt) settle(h *host, request uint64) bool {
	before := len(a.refusals)
	a.refusals = slices.DeleteFunc(a.refusals, func(r refusal) bool { return r.host == h && r.request == request })
	return len(a.refusals) < before && !slices.ContainsFunc(a.refusals, func(r refusal) bool { return r.host == h })
}

// identify returns the identity of a call of Do. One function may be called for many things, so
// the call is taken for the retry of a refusal only if it is that function's next, and begins just
// as the Retry-After ends. Any other call is new, and so settles nothing.
func (c *Call) identify(now time.Time) (request uint64) {
	if a := c.attempt; a != nil {
		for i := range a.refusals {
			r := &a.refusals[i]
			if r.function != c.request.function || r.host != c.host {
				continue
			}
			late := now.Sub(r.until)
			switch {
			case r.retryAfter == 0 || late < 0 || late > retryLag:
				r.function = 0
			case request == 0:
				request = r.request
				r.function = 0
			}
		}
	}
	if request == 0 {
		c.host.e.identities++
		request = c.host.e.identities
	}
	return request
}

// result is how the work ended.
type result struct {
	breaker.Signal
	failed   bool // whether it returned an error
	terminal bool // whether the caller will not retry that
}

// verdict is what becomes of a key.
type verdict struct {
	// wait is the refusal that the key has to wait out, or nil.
	wait *refusal
	// retry says that the library brings the key back, since nobody else will.
	retry bool
	// handled says that the caller has nothing to log and nothing to retry.
	handled bool
}

// fate returns what becomes of a key, given its attempt's refusals and result.
func fate(refusals []refusal, r result) (v verdict) {
	unsent := false
	for _, f := range refusals {
		if f.optional {
			continue
		}
		unsent = unsent || f.kind == heldBack || f.kind == secondhand
		if v.wait == nil || f.outweighs(*v.wait) {
			v.wait = &f
		}
	}
	// The reconciler cannot have meant to give up over a call that was never sent.
	if v.wait == nil || r.terminal && !unsent {
		return verdict{}
	}
	onlyRefused := r.Throttled && !r.Mixed && v.wait.owner != maybeMine
	v.handled = !r.failed || onlyRefused
	v.retry = v.handled || r.terminal
	return v
}

// outweighs prefers a refusal that is surely the key's, and then the one that lasts longer.
func (r refusal) outweighs(other refusal) bool {
	if (r.owner == maybeMine) != (other.owner == maybeMine) {
		return other.owner == maybeMine
	}
	return r.until.After(other.until)
}

package engine

import (
	"context"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// Attempt is one run of a key, and the record of what it met. It is also the work's
// context, which saves an allocation, and it is kept small because a context can be
// kept for long. A call outside any run gets an attempt of its own, with no controller.
type Attempt struct {
	context.Context
	linked  context.Context // the context that the work really has, if a queue started it
	e       *Engine
	ctl     *controller
	started time.Time
	since   moment // when its key arrived
	key     uint64 // zero if there is none
	tenant  string

	holdings []*holding
	refusals []refusal
	waited   *hostList // the upstreams that the key has waited for before earlier attempts
	orphans  uint64    // the number of orphans that came before it started

	older, newer *Attempt // its neighbours among those that are running

	urgent bool
	spare  bool // whether it runs only because an orphan may have been its key's
	phase  phase
	// abandoned says that its queue has shut down.
	abandoned bool
	// guardsRequests says that it has made a call of Do, which may have requests inside.
	guardsRequests bool
}

// phase is how far an attempt has got.
type phase uint8

const (
	running  phase = iota
	reported       // its result is known, and it still has its slot
	ended
)

// holding is an attempt's permit for one host.
type holding struct {
	*upstream.Permit
	host    *host
	attempt *Attempt
	unspent []*Call // the calls of Do that are under way, whose token no request has taken over
}

// hostList is a short list that attempts can share.
type hostList struct {
	host *host
	next *hostList
}

func (l *hostList) has(h *host) bool { return l != nil && (l.host == h || l.next.has(h)) }

// attempts is those that hold a slot, oldest first.
type attempts struct {
	oldest, newest *Attempt
	count          int
}

func (l *attempts) add(a *Attempt) {
	a.older = l.newest
	if l.newest != nil {
		l.newest.newer = a
	} else {
		l.oldest = a
	}
	l.newest = a
	l.count++
}

func (l *attempts) remove(a *Attempt) {
	if a.older != nil {
		a.older.newer = a.newer
	} else {
		l.oldest = a.newer
	}
	if a.newer != nil {
		a.newer.older = a.older
	} else {
		l.newest = a.older
	}
	a.older, a.newer = nil, nil
	l.count--
}

// begin gives the attempt a slot, and counts its start.
func (a *Attempt) begin(now time.Time, c *controller) {
	e := c.e
	a.e = e
	a.ctl = c
	a.started = now
	a.since = e.moment(now)
	a.orphans = e.orphans.count
	e.running.add(a)
	e.rate.Take(now)
	c.running++
	c.home.See(upstream.Caller{Key: a.key, Tenant: a.tenant})
	c.used = now
	c.pause.Take(now)
	if !e.overrides.checked {
		e.checkOverrides()
	}
}

// end closes the attempt's permits and frees its slot. The caller then dispatches.
func (a *Attempt) end(now time.Time) {
	for _, p := range a.holdings {
		h := p.host
		unused := p.Prepaid() && len(a.refusals) == 0 && a.phase == reported
		doubted := slices.ContainsFunc(a.refusals, func(r refusal) bool { return r.host == h && r.owner == maybeMine })
		p.Close(now, doubted)
		h.release()
		h.holdings = slices.DeleteFunc(h.holdings, func(q *holding) bool { return q == p })
		if unused {
			h.Forget(a.key)
			h.unneeded = true
		}
		h.changed(now)
		if h.calls.contextless > 0 {
			h.resume(now)
		}
	}
	a.holdings, a.refusals, a.waited = nil, nil, nil
	a.phase = ended
	if c := a.ctl; c != nil {
		if a.e.full() {
			a.e.fullAt = now
		}
		a.e.running.remove(a)
		c.running--
		c.pause.Rest(now)
	}
}

// context returns the context that the work was given.
func (a *Attempt) context() context.Context {
	if a.linked != nil {
		return a.linked
	}
	return a.Context
}

func (a *Attempt) caller() upstream.Caller {
	if a.key == 0 {
		return upstream.Caller{}
	}
	return upstream.Caller{Key: a.key, Tenant: a.tenant, Since: a.e.time(a.since)}
}

// holding returns the attempt's permit for a host, or nil.
func (a *Attempt) holding(h *host) *holding {
	for _, p := range a.holdings {
		if p.host == h {
			return p
		}
	}
	return nil
}

func (a *Attempt) hold(h *host, permit *upstream.Permit) *holding {
	p := &holding{Permit: permit, host: h, attempt: a}
	a.holdings = append(a.holdings, p)
	h.users++
	h.holdings = append(h.holdings, p)
	return p
}

// join returns the attempt's permit for a host. If it has none, it gets one with no token.
func (a *Attempt) join(now time.Time, h *host) *holding {
	if p := a.holding(h); p != nil {
		return p
	}
	return a.hold(h, h.Join(now, a.caller()))
}

// report takes the attempt's result, and returns what becomes of its key. It may be called
// again, if middleware runs the reconciler again.
func (a *Attempt) report(now time.Time, r result) verdict {
	if r.Throttled {
		a.note(now, r.Signal)
	}
	a.collectOrphans()
	v := fate(a.refusals, r)
	// With no guard to count its calls, the attempt is one call to the controller's upstream.
	home := a.ctl.boundTo()
	if home != nil && v.wait == nil && a.phase == running && !a.urgent {
		if p := a.holding(home); p == nil || p.Prepaid() {
			p = a.join(now, home)
			p.Settle(now, p.Late(a.started), upstream.Answer{Reached: true})
			home.changed(now)
		}
	}
	a.phase = reported
	return v
}

// note finds the upstream of a throttling error, and adds it to the attempt's refusals unless
// a guard has.
func (a *Attempt) note(now time.Time, sig breaker.Signal) {
	explained := false
	for i, r := range a.refusals {
		if r.explains(sig) {
			a.refusals[i].optional = false // the caller could not do without it after all
			explained = true
		}
	}
	if explained || a.claimOrphan(now, sig) {
		return
	}
	if sig.Local {
		// Text can be forged. Unless it is borne out, it is an ordinary error.
		if h := a.e.hosts[sig.Upstream]; h.holdsBack(now) {
			a.add(refusal{route: route{host: h}, kind: heldBack, until: now})
		}
		return
	}
	home := a.ctl.home
	obeyed := min(sig.RetryAfter, a.e.Settings().Breaker.MaxRetryAfter)
	a.ctl.boundUntil = times.Later(a.ctl.boundUntil, now.Add(obeyed).Add(bindingTime))
	p, answer := a.join(now, home), upstream.Answer{Reached: true, Refused: true, RetryAfter: sig.RetryAfter}
	ticket := p.Late(a.started)
	p.Settle(now, ticket, answer)
	p.Refused(now, ticket, answer, nil)
	home.trouble()
	home.changed(now)
	a.add(refusal{route: route{host: home}, kind: unguarded, retryAfter: sig.RetryAfter, until: now.Add(sig.RetryAfter)})
}

// Note holds the key of the attempt in ctx if err is a throttling error. It reports whether it did.
func Note(ctx context.Context, err error) bool {
	a := scopeOf(ctx, nil).attempt
	if a == nil || a.key == 0 {
		return false
	}
	sig := a.e.Classify(err)
	if !sig.Throttled {
		return false
	}
	now := a.e.lock()
	defer a.e.unlock()
	if a.phase == ended {
		return false
	}
	a.note(now, sig)
	a.e.dispatch(now)
	return fate(a.refusals, result{}).wait != nil
}

package engine

import (
	"context"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// This file decides whether a guarded call goes now, waits in place, or is held back.

const (
	// patience is the longest that new work waits in place. Its caller may be holding a
	// mutex, and is holding a worker.
	patience = time.Second
	// maxContextless is how many calls with no context may wait at once for each open permit.
	// More than that are likely to be somebody else's.
	maxContextless = 16
	// giveWay is how long a call of long work leaves its token for a waiting key to take.
	giveWay = time.Millisecond
)

// waitingCalls is the calls that wait in place for one host, in order.
type waitingCalls struct {
	list        []*Call
	contextless int // those with no context
	alarm       alarm
	// longWent says that the latest token went to long work, so a waiting key is next.
	longWent bool
}

// Begin waits until a call to the named upstream may go. Unless it returns an error, the
// caller must call End.
func (e *Engine) Begin(ctx context.Context, name string, r Request) (*Call, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s := scopeOf(ctx, e)
	now := e.lock()
	defer e.unlock()
	h := e.host(name, now)
	h.unneeded = false
	c := &Call{
		Context: ctx, attempt: s.attempt, outer: s.call, optional: s.optional,
		host: h, request: r, spends: h.Resource(r.Request), began: now, orphans: e.orphans.count,
	}
	if r.function != 0 {
		c.request.Identity = c.identify(now)
	}
	if c.advance(now, len(h.calls.list) > 0).After(now) {
		if err := c.await(now); err != nil {
			return c, err
		}
	}
	if c.permit != nil {
		return c, nil
	}
	return c, &breaker.RefusedError{Upstream: h.name}
}

// await waits in place until the call is decided. It releases the lock meanwhile.
func (c *Call) await(now time.Time) error {
	e, calls := c.host.e, &c.host.calls
	c.decided = make(chan struct{})
	if c.attempt.urgent {
		calls.list = slices.Insert(calls.list, 0, c)
	} else {
		calls.list = append(calls.list, c)
	}
	// A call with no context of its own ends with the work that it is taken to be part of.
	work := context.Background()
	if p := c.sharedPermit(); p != nil {
		work = p.attempt.context()
		calls.contextless++
		defer func() { calls.contextless-- }()
	}
	c.host.users++
	e.setAlarm(&calls.alarm, now)
	e.dispatch(now)
	e.unlock()
	select {
	case <-c.decided:
	case <-c.Done():
	case <-work.Done():
	}
	err := c.Err()
	now = e.lock()
	c.host.release()
	if i := slices.Index(calls.list, c); i >= 0 {
		calls.list = slices.Delete(calls.list, i, i+1)
		if err != nil {
			return err
		}
		c.holdBack(now, now)
	}
	return nil
}

// serveCalls decides the waiting calls that can be, and sets the alarm for the others.
func (h *host) serveCalls(now time.Time) {
	var next time.Time
	h.calls.list = slices.DeleteFunc(h.calls.list, func(c *Call) bool {
		at := c.advance(now, false)
		if at.After(now) {
			next = times.Sooner(next, at)
			return false
		}
		close(c.decided)
		return true
	})
	h.e.setAlarm(&h.calls.alarm, next)
}

// advance lets the call go or holds it back, or else returns the time at which to ask again.
// behind says that the call is new, and others wait already.
func (c *Call) advance(now time.Time, behind bool) (again time.Time) {
	h := c.host
	if c.attempt == nil || c.attempt.phase == ended {
		c.attempt = &Attempt{Context: c.Context, e: h.e, started: now}
		c.outer = nil
		c.owns = true
	}
	a := c.attempt
	p := c.openPermit()
	var w upstream.Wait
	var holder *Call
	if p != nil {
		holder = c.tokenHolder(p)
		w = p.Wait(now, c.spends, holder != nil)
	} else {
		w = h.Wait(now, c.caller())
	}
	until := w.Until()
	if !until.After(now) {
		// Long work and the waiting keys take turns, so that neither starves the other.
		long := p != nil && p.Long()
		if long && h.calls.longWent && h.hasLine(now) {
			h.calls.longWent = false
			return now.Add(giveWay)
		}
		h.calls.longWent = long
		c.send(now, p, holder)
		return now
	}

	deadline := c.began.Add(patience)
	underWay := p != nil || a.waited.has(h)
	switch {
	case underWay && !w.Hold.After(now) && !c.abandoned(p):
		return until // stopping now would waste the calls already made
	case p != nil:
		if p.Long() {
			deadline = c.began.Add(time.Duration(p.Calls()) * patience)
		}
		// A probe that is out may close the breaker at any moment.
		if h.Expect(now, c.caller(), 0).Before(until) && now.Before(deadline) && !w.Key.After(deadline) {
			return times.Sooner(until, deadline)
		}
	case w.Probing != upstream.Nobody:
		deadline = now
	case a.key != 0 && !a.urgent && c.decided == nil && (behind || h.hasLine(now)):
		deadline = now // the key waits better in line, where it holds no worker
	}
	if until.After(deadline) {
		c.holdBack(now, until)
		return now
	}
	return until
}

func (c *Call) caller() upstream.Caller {
	caller := c.attempt.caller()
	caller.Quota = c.spends
	return caller
}

// abandoned reports whether the call is for a queue that has shut down. Such work may have no
// context to be cancelled by.
func (c *Call) abandoned(p *holding) bool {
	return c.attempt.abandoned || p != nil && p.attempt.abandoned
}

// openPermit returns the permit that the call continues, or nil.
func (c *Call) openPermit() *holding {
	if p := c.attempt.holding(c.host); p != nil {
		return p
	}
	for outer := c.outer; outer != nil; outer = outer.outer {
		if outer.host == c.host && outer.permit.attempt.phase != ended {
			return outer.permit // that call had no context, and shares another attempt's permit
		}
	}
	return c.sharedPermit()
}

// sharedPermit returns an open permit that a call with no context could be part of, or nil.
func (c *Call) sharedPermit() (found *holding) {
	h := c.host
	if !c.owns || c.decided == nil && h.calls.contextless >= maxContextless*len(h.holdings) {
		return nil
	}
	for _, p := range h.holdings {
		// Outside any key's attempt, only an HTTP request within a call of Do shares a permit.
		related := p.attempt.key != 0 || c.request.isHTTP() && p.attempt.guardsRequests
		if !related || !p.Lendable(len(p.unspent)) {
			continue
		}
		if p.Prepaid() || c.tokenHolder(p) != nil {
			return p
		}
		found = p
	}
	return found
}

// tokenHolder returns a call of Do around this one whose token it can take over, or nil.
func (c *Call) tokenHolder(p *holding) *Call {
	if c.owns && c.request.isHTTP() && len(p.unspent) > 0 {
		return p.unspent[0]
	}
	for outer := c.outer; outer != nil; outer = outer.outer {
		if slices.Contains(p.unspent, outer) {
			return outer
		}
	}
	return nil
}

func (c *Call) send(now time.Time, p *holding, holder *Call) {
	if p == nil {
		p = c.attempt.hold(c.host, c.host.Admit(now, c.caller()))
	}
	var paid *upstream.Ticket
	if holder != nil {
		paid = &holder.ticket
		holder.inside = delegated
		p.unspent = slices.DeleteFunc(p.unspent, func(d *Call) bool { return d == holder })
	}
	c.permit = p
	c.ticket = p.Send(now, c.spends, paid)
	if !c.request.isHTTP() {
		p.unspent = append(p.unspent, c)
		c.attempt.guardsRequests = true
	}
}

func (c *Call) holdBack(now, until time.Time) {
	c.host.heldBackAt = now
	c.stop(now, refusal{route: route{host: c.host, quota: c.spends}, kind: heldBack, until: until, request: c.request.Identity}, nil)
}

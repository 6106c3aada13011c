package upstream

import "time"

// This file has what the declared limits do at a start. They count it if no guard sees its calls.
// Otherwise they only space the starts, so that few requests wait in place.

// startAt returns when one ceiling lets a key start. It may be nil.
func (u *Upstream) startAt(now time.Time, c *ceiling, guarded bool) time.Time {
	if c == nil || !u.HasLimits() {
		return time.Time{}
	}
	whole := c == &u.ceiling
	if !guarded {
		if whole && !u.seats.free(u.config.MaxInFlight) {
			return Never
		}
		return c.requests.ReadyAt(now)
	}
	if u.config.Observe {
		return time.Time{} // its requests show what would have waited
	}
	// No key starts while more than a second's worth of requests waits in place, for the rate or for a seat.
	if c.qps > 0 && float64(c.queued) > c.qps {
		return now.Add(time.Second)
	}
	outnumberSeats := u.config.MaxInFlight > 0 && c.queued >= u.config.MaxInFlight
	if whole && outnumberSeats && now.Sub(c.queuedSince) > time.Second {
		return Never
	}
	// A key with no guard needs the rate to be free, which it never is while a request is always waiting for it.
	switch {
	case u.unguardedInLine == 0 || c.qps == 0:
	case c.queued > 0:
		return now.Add(time.Second)
	default:
		return Later(c.starts.ReadyAt(now), c.requests.ReadyAt(now))
	}
	return c.starts.ReadyAt(now)
}

// chargeStart counts a start towards the declared limits.
func (p *Permit) chargeStart(now time.Time) {
	u := p.u
	u.ceilings(now, p.who.Tenant, func(c *ceiling) { c.starts.Allow(now) })
	p.spaced = true
	if !p.who.Guarded {
		p.setLending(true)
		p.start = &Ticket{u: u, tenant: p.who.Tenant}
		p.start.Charge(now)
	}
}

// Start returns the ticket of the attempt's start, or nil if a guard sees its calls.
func (p *Permit) Start() *Ticket { return p.start }

// HoldsUpStarts reports whether the permit's requests go before new keys when they pile up, so that its reconcile
// can finish. Neither other callers nor one reconcile of very many calls may keep every key from starting.
func (p *Permit) HoldsUpStarts() bool {
	const few = 8
	if p.who.Outside {
		return p.Rides()
	}
	return float64(p.calls) < max(few, 2*p.u.usual.calls)
}

// seeCalls takes back the charge of a start, now that a guard turns out to see the requests themselves.
func (p *Permit) seeCalls(now time.Time) {
	p.who.Guarded = true
	p.start.refund(now)
	p.endStart()
}

func (p *Permit) endStart() {
	if p.start != nil {
		p.start.End(true)
		p.start = nil
	}
}

// unspace lets the next key start at once, after one that made no call.
func (p *Permit) unspace(now time.Time) {
	if p.spaced && p.who.Guarded {
		p.u.ceilings(now, p.who.Tenant, func(c *ceiling) { c.starts.Refund(now) })
	}
}

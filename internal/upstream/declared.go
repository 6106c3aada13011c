package upstream

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// This file enforces the limits that the user has declared. Each request gets a Ticket, and so does the
// start of a reconcile whose requests no guard sees. Ticket.ReadyAt is the one check, and Charge the one charge.

// Limits are what the user has declared for an upstream. Zero means none.
type Limits struct {
	QPS         float64
	Burst       int
	MaxInFlight int
	TenantQPS   float64
	Reserve     float64 // the share of an announced quota to leave unspent
}

type declared struct {
	ceiling        ceiling // of the whole upstream
	tenantCeilings map[string]*ceiling
	seats          seats
}

// A ceiling is a declared rate.
type ceiling struct {
	qps         float64
	requests    pacing.Rate
	last        *Ticket   // the latest that was charged, while it is in flight
	queued      int       // the requests that wait, of those that HoldsUpStarts
	queuedSince time.Time // when there last were none
	// starts spaces the keys whose calls are guarded, at the rate divided by the calls of a usual reconcile.
	// It enforces nothing, and only keeps their waits in place short.
	starts pacing.Rate
}

func (c *ceiling) configure(now time.Time, qps float64, burst int, calls float64) {
	c.qps = qps
	c.requests.Set(now, qps, burst)
	c.starts.Set(now, qps/calls, int(float64(burst)/calls))
}

func (c *ceiling) gap() time.Duration {
	if c.qps == 0 {
		return 0
	}
	return pacing.Gap(c.qps)
}

func (c *ceiling) idle(now time.Time) bool {
	return c.queued == 0 && c.starts.Idle(now) && c.requests.Idle(now)
}

func (u *Upstream) configureCeilings(now time.Time) {
	u.ceiling.configure(now, u.config.QPS, u.config.Burst, u.usual.calls)
	for _, c := range u.tenantCeilings {
		c.configure(now, u.config.TenantQPS, 1, u.usual.calls)
	}
}

// ceilings gives the declared rates that bind a tenant, ready to be charged.
func (u *Upstream) ceilings(now time.Time, tenant string, each func(*ceiling)) {
	if u.config.QPS > 0 {
		u.ceiling.configure(now, u.config.QPS, u.config.Burst, u.usual.calls)
		each(&u.ceiling)
	}
	if u.config.TenantQPS > 0 {
		if u.tenantCeilings[tenant] == nil {
			u.tenantCeilings[tenant] = &ceiling{}
		}
		u.tenantCeilings[tenant].configure(now, u.config.TenantQPS, 1, u.usual.calls)
		each(u.tenantCeilings[tenant])
	}
}

// HasLimits reports whether the user has declared any that a start can count towards.
func (u *Upstream) HasLimits() bool {
	return u.config.QPS > 0 || u.config.TenantQPS > 0 || u.config.MaxInFlight > 0
}

// A Ticket is one request, one call of Do, or one reconcile whose calls no guard sees.
type Ticket struct {
	u       *Upstream
	tenant  string
	request *Request // nil for a reconcile
	place   Place

	queuedAt []*ceiling // while it waits
	seat     seat
	charged  bool
	spends   Kind // the quota that it is in flight to, under a reserve
	early    bool // whether it was sent before any quota was known, and so may spend any
}

// A Place says what other work at the same upstream a call is part of. The same request must not be
// counted twice, and must not wait for a seat that its own caller has.
type Place struct {
	Inside *Ticket // the call or the reconcile around it, if its context shows one
	Unsure bool    // whether it has no reconcile's context, and so may be inside anything
}

// Ticket returns the ticket of a call. The work around the call has been charged already, and gets that back.
func (u *Upstream) Ticket(now time.Time, tenant string, r *Request, place Place) Ticket {
	t := Ticket{u: u, tenant: tenant, request: r, place: place}
	around := place.Inside
	if last := u.ceiling.last; around == nil && last != nil && t.mayBeInside(last) {
		around = last
	}
	around.refund(now)
	if place.Inside != nil {
		place.Inside.End(true)
	}
	return t
}

// refund gives back the ticket's charge, unless another has come since. The bucket is then as if it had never been made.
func (t *Ticket) refund(now time.Time) {
	if t == nil {
		return
	}
	t.u.ceilings(now, t.tenant, func(c *ceiling) {
		if c.last == t {
			c.requests.Refund(now)
			c.last = nil
		}
	})
}

// ReadyAt returns when every declared limit lets the ticket go.
func (t *Ticket) ReadyAt(now time.Time) Wait {
	u := t.u
	if at := u.ceiling.requests.ReadyAt(now); at.After(now) {
		return Wait{at, true}
	}
	if c := u.tenantCeilings[t.tenant]; c != nil && c.requests.ReadyAt(now).After(now) {
		return Wait{Until: c.requests.ReadyAt(now)}
	}
	if at := u.reserveAt(t); at.After(now) {
		return Wait{Until: at}
	}
	if t.findSeat() == noSeat {
		return Wait{Until: Never}
	}
	return Wait{}
}

// Delay estimates how long the ticket waits behind some others. It leaves out the waits for a seat, which nobody can tell.
func (t *Ticket) Delay(now time.Time, ahead int) time.Duration {
	at := Ahead(now, t.ReadyAt(now).Until)
	if at.IsZero() {
		return 0
	}
	return at.Sub(now) + times(ahead, t.u.ceiling.gap())
}

// Queue marks the request of a reconcile as waiting, so that no more keys start than can be served.
func (t *Ticket) Queue(now time.Time) {
	t.queuedAt = []*ceiling{&t.u.ceiling}
	if c := t.u.tenantCeilings[t.tenant]; c != nil {
		t.queuedAt = append(t.queuedAt, c)
	}
	for _, c := range t.queuedAt {
		if c.queued == 0 {
			c.queuedSince = now
		}
		c.queued++
	}
}

func (t *Ticket) dequeue() {
	for _, c := range t.queuedAt {
		c.queued--
	}
	t.queuedAt = nil
}

// Charge counts the ticket against every limit. One that is not ready, because the throttle only observes,
// leaves no debt.
func (t *Ticket) Charge(now time.Time) {
	t.dequeue()
	t.u.ceilings(now, t.tenant, func(c *ceiling) {
		if c.requests.Allow(now) {
			c.last = t
		}
	})
	t.charged = true
	t.takeSeat()
	t.beginSpending()
}

// End has to follow each Ticket, charged or not, and does nothing to the zero value. answered says whether the upstream responded.
func (t *Ticket) End(answered bool) {
	t.dequeue()
	if !t.charged {
		return
	}
	t.charged = false
	if t.u.ceiling.last == t {
		t.u.ceiling.last = nil
	}
	if c := t.u.tenantCeilings[t.tenant]; c != nil && c.last == t {
		c.last = nil
	}
	t.countSeat(-1)
	t.endSpending(answered)
}

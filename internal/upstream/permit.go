package upstream

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/law"
	"github.com/reconcilethrottle/reconcile-throttle/internal/quota"
)

// Work under way holds a worker while it waits for a quota to return a call. It waits for
// refillPatience, and for callPatience more for each call that a refusal would waste.
const refillPatience, callPatience = 3 * time.Second, time.Second

// Permit is the right of one piece of work to call the upstream, and the record of how its
// calls ended. Get one from [Upstream.Admit] or [Upstream.Join], and close it once.
type Permit struct {
	u        *Upstream
	caller   Caller
	limiters [2]*limiter // that count it as open

	probed  time.Time // when it last became a probe, if it has
	witness bool      // whether that was during a cooldown
	prepaid *Ticket   // taken at admission, until a call uses it
	claim   quota.Claim
	charges map[*quota.Resource]int // its calls that were served, by the quota that they spent

	underWay int    // calls that are not settled
	calls    int    // that were served
	last     Ticket // the latest of those
	standing standing
}

// standing is what a permit has shown so far.
type standing uint8

const (
	unproven standing = iota
	proven            // that the upstream serves its caller
	refused           // and nothing has made up for that
	closed
)

// Ticket is one call's start, to be handed back when the call is settled.
type Ticket struct {
	started  time.Time
	limiters [2]*limiter
	marks    [2]law.Mark
	claim    quota.Claim
	// unguarded says that the call stands for a whole attempt, whose requests no guard has counted.
	unguarded bool
}

// Started returns when the call was let go.
func (t Ticket) Started() time.Time { return t.started }

// Join returns a permit for work that is running already. It takes no token.
func (u *Upstream) Join(now time.Time, c Caller) *Permit {
	c.Queued = false
	p := &Permit{u: u, caller: c, limiters: u.limiters(c)}
	if c.Key != 0 {
		u.callers.add(c)
	}
	for _, l := range p.limiters {
		if l != nil {
			l.enter(now)
		}
	}
	return p
}

// Admit returns a permit with the token for its first call. Call it only when
// [Upstream.Wait] is over. While a breaker is not closed, the permit is its probe.
func (u *Upstream) Admit(now time.Time, c Caller) *Permit {
	p := u.Join(now, c)
	p.start(now, true)
	t := p.take(now)
	p.prepaid = &t
	p.claim = c.Quota.Take(now, c.Tenant, c.Queued)
	return p
}

// start tells the breakers of a new permit, or makes an old one their probe if they need one.
func (p *Permit) start(now time.Time, admitted bool) {
	for _, l := range p.u.limiters(p.caller) {
		if l == nil || !admitted && (l.circuit.Closed() || l.circuit.IsProbe(p.probed)) {
			continue
		}
		p.witness = l.probe(now, p.caller) || p.witness
		if !l.circuit.Closed() {
			p.probed = now
		}
	}
}

func (p *Permit) take(now time.Time) Ticket {
	p.u.ceiling.Take(now)
	p.u.share.Take(now)
	t := Ticket{started: now, limiters: p.u.limiters(p.caller)}
	for i, l := range t.limiters {
		if l != nil {
			t.marks[i] = l.take(now, p.caller, p.Long())
		}
	}
	return t
}

// Long reports whether a refusal would now waste much work.
func (p *Permit) Long() bool { return p.calls >= longWork }

// Calls returns the number of calls that were served.
func (p *Permit) Calls() int { return p.calls }

// Prepaid reports whether the token taken at admission is still unused.
func (p *Permit) Prepaid() bool { return p.prepaid != nil }

// Lendable reports whether a call that is nobody's could be one of this permit's.
// idle is the number of its unsettled calls that have sent nothing yet.
func (p *Permit) Lendable(idle int) bool {
	for _, l := range p.u.limiters(p.caller) {
		if l != nil && !l.circuit.Closed() && (!l.circuit.IsProbe(p.probed) || p.underWay > idle) {
			return false
		}
	}
	return p.standing < refused
}

// Wait returns when the permit's next call may go. spends is the quota that the call is
// expected to be charged to, or nil. paid says that the call has its token already.
func (p *Permit) Wait(now time.Time, spends *quota.Resource, paid bool) Wait {
	paid = paid || p.Prepaid()
	w := p.u.keyWait(p.caller).And(p.quotaWait(now, spends))
	if !paid {
		w = w.And(p.u.rateWait(now))
	}
	for _, l := range p.u.limiters(p.caller) {
		switch {
		case l == nil:
		case !l.circuit.Closed() && !l.circuit.IsProbe(p.probed):
			w = w.And(l.wait(now, p.caller, false))
		case !paid && (l.circuit.Closed() || !p.witness):
			w = w.And(l.rateWait(p.caller))
		}
	}
	return w
}

// quotaWait never stops work that has begun to spend the quota. Such work waits if a call
// will be back soon, and otherwise lets the upstream's answer decide.
func (p *Permit) quotaWait(now time.Time, spends *quota.Resource) Wait {
	if spends == p.claim.Resource {
		return Wait{}
	}
	if calls := p.charges[spends]; calls > 0 {
		return Wait{Tenant: spends.Continue(p.caller.Tenant, now.Add(refillPatience+time.Duration(calls)*callPatience))}
	}
	until := spends.Wait(p.caller.Tenant, false).Tenant
	return Wait{Tenant: until, Hold: until}
}

// Send starts a call, once [Permit.Wait] is over. If paid is not nil, the call takes over that
// ticket, which is then settled.
func (p *Permit) Send(now time.Time, spends *quota.Resource, paid *Ticket) (t Ticket) {
	p.start(now, false)
	switch {
	case paid != nil:
		t = *paid
		p.underWay--
	case p.Prepaid():
		t, p.prepaid = *p.prepaid, nil
		for i, l := range t.limiters {
			if l != nil {
				t.marks[i] = l.law.Sent(now, t.marks[i])
			}
		}
	default:
		t = p.take(now)
	}
	p.underWay++
	t.started = now
	if spends != nil && spends == p.claim.Resource {
		t.claim, p.claim = p.claim, quota.Claim{}
	} else {
		t.claim = spends.Take(now, p.caller.Tenant, false)
	}
	return t
}

// Late returns a ticket for a call that was made at the given time with none. It is the
// token of the admission, if that is unused.
func (p *Permit) Late(started time.Time) (t Ticket) {
	p.underWay++
	if p.Prepaid() {
		t, p.prepaid = *p.prepaid, nil
	} else {
		t.started = started
	}
	t.unguarded = true
	return t
}

// Answer is how a call ended. The zero value says nothing about the upstream.
type Answer struct {
	Reached    bool
	Refused    bool
	RetryAfter time.Duration
	// Request is set for an HTTP request, and Quota if its answer announced one.
	Request quota.Request
	Quota   *quota.Announcement
}

// Settle ends a call. Unless it was refused, that is all; a refusal then has to be passed to
// Refused, of this permit or of the one that the call turns out to belong to. Settle returns
// the quota that the answer says is spent, if it does.
func (p *Permit) Settle(now time.Time, t Ticket, a Answer) (spent *quota.Resource) {
	u := p.u
	p.underWay--
	u.eased = t.claim.Release() || u.eased
	switch {
	case a.Quota != nil && !u.config.AdaptiveDisabled:
		spent = p.observe(now, t, a)
	case a.Reached && !a.Refused:
		u.quotas.Unannounced(a.Request)
	}
	switch {
	case a.Refused:
		u.refusals++
	case a.Reached:
		p.calls++
		p.last = t
		// A reconcile may go on for minutes after its calls, and the breaker should not wait.
		if p.calls > u.answerable(p.caller).depth {
			p.prove(now)
		}
	}
	return spent
}

// observe records the quota that an answer announces, and returns it if it is spent.
func (p *Permit) observe(now time.Time, t Ticket, a Answer) (spent *quota.Resource) {
	u := p.u
	o := u.quotas.Observe(now, a.Request, quota.Answer{
		Announcement: *a.Quota, Tenant: p.caller.Tenant, Started: t.started, Refused: a.Refused,
		Earlier: p.charges[t.claim.Resource], Longest: u.config.MaxRetryAfter,
	})
	u.eased = u.eased || o.Eased
	if o.Charged && !a.Refused {
		if p.charges == nil {
			p.charges = map[*quota.Resource]int{}
		}
		p.charges[o.Resource]++
	}
	if a.Quota.Remaining > 0 {
		return nil
	}
	return o.Resource
}

func (p *Permit) prove(now time.Time) {
	p.u.credit(now, p.caller, p.last, p.standing == unproven)
	if p.standing == unproven {
		p.standing = proven
	}
}

// Refused finds who answers for a refusal. spent is what Settle returned.
func (p *Permit) Refused(now time.Time, t Ticket, a Answer, spent *quota.Resource) {
	// A quota holds the calls that spend it and no others. Only one with no name and a
	// firm reset is known to be the whole upstream's.
	if spent != nil && (a.Quota.Resource != "" || a.RetryAfter == 0) {
		p.u.excuse(now, refusal{Caller: p.caller, ticket: t})
		p.u.obey(now, p.caller, a.RetryAfter)
	} else {
		p.u.blame(now, refusal{Caller: p.caller, ticket: t, retryAfter: a.RetryAfter, calls: p.calls})
	}
	p.endProbe()
	p.standing = max(p.standing, refused)
}

// Retried says that every call that was refused has since been served.
func (p *Permit) Retried() {
	if p.standing == refused {
		p.standing = proven
		p.u.Forget(p.caller.Key)
	}
}

// Regroups reports whether the permit was a witness that was served just after other keys of its
// tenant had opened the breaker again. The keys that arrived with it are then the better bet.
func (p *Permit) Regroups() bool {
	l := p.u.answerable(p.caller)
	return p.witness && l.circuit.Closed() && l.trip.cause == byRelapse && l.trip.tenants[p.caller.Tenant] > 0
}

func (p *Permit) endProbe() {
	for _, l := range p.u.limiters(p.caller) {
		if l != nil && l.circuit.IsProbe(p.probed) {
			l.circuit.Release(p.probed)
			if p.witness && p.Prepaid() {
				l.trip.witnesses.Refund()
				l.trip.strangers.Refund()
			}
			p.u.eased = true
		}
	}
	p.probed = time.Time{}
}

// Close ends the permit. doubted says that a refusal which is nobody's may have been one of
// its calls. Calls that are under way can still be settled.
func (p *Permit) Close(now time.Time, doubted bool) {
	u := p.u
	served := p.calls > 0 && p.standing < refused && !doubted
	if served {
		if p.standing == unproven {
			p.prove(now)
		}
		u.acquit(p.caller)
	}
	p.endProbe()
	for _, l := range p.limiters {
		if l != nil {
			l.leave(now)
			if served {
				l.law.Finished(p.calls)
			}
		}
	}
	u.eased = p.claim.Cancel() || u.eased
	if p.Prepaid() {
		u.refund(now, p.caller, *p.prepaid)
	}
	p.prepaid, p.claim = nil, quota.Claim{}
	p.standing = closed
}

// refund gives back a token that no call used.
func (u *Upstream) refund(now time.Time, c Caller, t Ticket) {
	u.ceiling.Refund(now)
	u.share.Refund(now)
	for i, l := range t.limiters {
		if l != nil && l.binds(c) {
			l.law.Refund(now, t.marks[i])
		}
	}
	u.eased = true
}

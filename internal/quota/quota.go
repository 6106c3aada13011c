// Package quota follows the allowances that a service announces in its answers. They
// are advice, which later answers confirm or refute:
//
//   - A call is held only while its allowance is spent, and only if it is of a kind that
//     spends it. A kind that is served with nothing left does not (book.go).
//   - An allowance is everybody's, until two tenants are told things that cannot both be
//     true of one. A few witnesses are let through to find that out.
//   - Until a refusal has borne out that nothing is left, a call tests any long wait. If calls
//     go on being served, nothing is held until one is refused.
//   - Where calls come back one at a time, new work waits for as many as it needs.
//
// The package reads no clock, and is not safe for concurrent use.
package quota

import (
	"maps"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/circuit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

const (
	// maxTenants bounds the tenants whose own allowance is kept, for each resource.
	maxTenants = 4096
	// witnessDelay lets the keys that a spent allowance holds gather before one is picked.
	witnessDelay = 20 * time.Millisecond
	// extraWitnesses go at once where there are no resets to compare, since a refused
	// witness then does not show whether it has the same allowance.
	extraWitnesses = 6
	// sameReset is how far two readings of one reset can be apart.
	sameReset = 5 * time.Second
	// longWait is a wait that is worth one refusal to confirm. A window of a minute is not.
	longWait = 2 * time.Minute
)

// Announcement is what one answer says of an allowance.
type Announcement struct {
	Resource  string
	Remaining int
	// Reset is the time until the announced reset. If calls may come back one at a time,
	// so that the reset means "full again", Soonest is the time that one takes.
	Reset, Soonest time.Duration
}

// Answer is an announcement, and the call that it came with.
type Answer struct {
	Announcement
	Tenant  string
	Started time.Time
	Refused bool
	// Earlier is the number of calls that the same work has had charged to the resource.
	Earlier int
	// Longest bounds any wait that follows from the answer.
	Longest time.Duration
}

// Resource is one allowance that the service names.
type Resource struct {
	name    string
	shared  account
	tenants map[string]*account // of those that have found it spent
	split   bool                // whether each tenant has its own
	belief  belief
	cost    int // the calls that one piece of work has been seen to need, while few remained

	witnesses circuit.Witnesses
	extra     int // witnesses that were not counted there
}

// belief is whether calls are refused once the service says that none is left.
type belief uint8

const (
	assumed   belief = iota
	doubted          // two in a row were served with none left, so nothing is held
	confirmed        // one was refused
)

// Wait is when a resource lets a call go. The times may be in the past.
type Wait struct {
	// Everybody holds new work of all tenants, and Tenant that of the one that asked.
	Everybody, Tenant time.Time
}

// Wait returns when the tenant may start work that spends the resource. With witness set, it
// may be let through to test the hold. A nil Resource holds nothing.
func (r *Resource) Wait(tenant string, witness bool) Wait {
	a := r.account(tenant)
	if a == nil || r.belief == doubted {
		return Wait{}
	}
	test := times.Later(r.witnesses.ReadyAt(), a.asked.Add(witnessDelay))
	start := a.start
	if witness && r.belief == assumed && start.Sub(a.asked) > longWait {
		start = times.Sooner(start, test)
	}
	at := times.Later(start, a.answeredAt(r.cost))
	w := Wait{Everybody: at, Tenant: at}
	switch {
	case r.split:
		w.Everybody = time.Time{}
	case witness && !start.IsZero() && a.pending == 0:
		w.Everybody = times.Sooner(at, test)
		if r.tenants[tenant] == nil {
			w.Tenant = w.Everybody
		}
	}
	return w
}

// Continue returns when work that has begun to spend the resource should make its next
// call. Work that cannot expect one back by the deadline goes at once, and the answer decides.
func (r *Resource) Continue(tenant string, deadline time.Time) time.Time {
	a := r.account(tenant)
	if a == nil || r.belief == doubted || a.next.After(deadline) {
		return time.Time{}
	}
	return times.Later(a.next, a.answeredAt(1))
}

func (r *Resource) account(tenant string) *account {
	switch {
	case r == nil:
		return nil
	case r.split:
		return r.tenants[tenant]
	}
	return &r.shared
}

// Claim is a call's hold on an allowance until it is answered. The zero value holds nothing.
type Claim struct {
	Resource *Resource
	account  *account
	witness  bool
}

// Take counts a call that is about to start. queued says that [Resource.Wait] was asked
// whether it could be a witness.
func (r *Resource) Take(now time.Time, tenant string, queued bool) Claim {
	c := Claim{Resource: r, account: r.account(tenant)}
	a := c.account
	if a == nil {
		return c
	}
	switch {
	case !queued || !now.Before(a.start):
	case a.step > 0 && r.extra < extraWitnesses:
		r.extra++
	default:
		r.witnesses.Take(now)
		c.witness = true
	}
	a.pending++
	a.taken = now
	return c
}

// Release ends the claim. It reports whether that may let a waiting call go.
func (c Claim) Release() bool {
	if c.account == nil {
		return false
	}
	held := !c.account.answeredAt(c.Resource.cost).IsZero()
	c.account.pending--
	return held
}

// Cancel is Release for a claim that no call used. If it was a witness's, another may go.
func (c Claim) Cancel() bool {
	if c.witness {
		c.Resource.witnesses.Refund()
	}
	return c.Release()
}

func (r *Resource) observe(now time.Time, answer Answer, charged bool) {
	r.split = r.split || r.contradicts(now, answer)
	r.learn(answer, charged)
	r.shared.observe(now, answer, charged, r.cost)
	if r.shared.remaining > r.cost {
		r.witnesses = circuit.Witnesses{}
		r.extra = 0
	}
	own := r.tenants[answer.Tenant]
	if own == nil && answer.Remaining < r.cost && len(r.tenants) < maxTenants {
		own = &account{}
		r.tenants[answer.Tenant] = own
	}
	if own != nil {
		own.observe(now, answer, charged, r.cost)
	}
	if r.shared.start.IsZero() && !r.split {
		delete(r.tenants, answer.Tenant)
	}
}

// contradicts reports whether the answer cannot be about the allowance that another tenant
// has found spent: it has plenty left too soon, or another reset.
func (r *Resource) contradicts(now time.Time, answer Answer) bool {
	shared := &r.shared
	if answer.Tenant == shared.tenant || !now.Before(shared.start) {
		return false
	}
	plenty := answer.Remaining > r.cost && answer.Started.After(shared.asked)
	// A reset that is further off than the longest wait was cut short, and cannot be compared.
	exact := answer.Soonest == 0 && answer.Reset < answer.Longest
	return plenty || exact && now.Add(answer.Reset).Sub(shared.reset).Abs() > sameReset
}

// learn updates the belief and the cost, from an answer that no account has taken yet.
func (r *Resource) learn(answer Answer, charged bool) {
	a := r.account(answer.Tenant)
	switch {
	case answer.Remaining > 2*r.cost:
		r.cost = 1
	case answer.Remaining > 0:
	case answer.Refused:
		r.belief = confirmed
		// Work that is refused halfway spends the same calls again when it starts over.
		if answer.Soonest > 0 && a.early(answer) {
			r.cost = max(r.cost, answer.Earlier+1)
		}
	case r.belief == assumed && a != nil && !a.next.IsZero() && answer.Started.After(a.asked) && charged:
		r.belief = doubted
	}
}

// limit brings every wait forward to the given time, at the latest.
func (r *Resource) limit(latest time.Time) {
	r.shared.limit(latest)
	for _, a := range r.tenants {
		a.limit(latest)
	}
}

// expire forgets the tenants whose wait is over.
func (r *Resource) expire(now time.Time) {
	maps.DeleteFunc(r.tenants, func(_ string, a *account) bool { return a.expired(now) })
}

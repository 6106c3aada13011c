// Package quota follows the allowances that a service announces in its answers. They
// are advice: a call is held only while an allowance is spent, and only if it is of a
// kind that has been seen to spend it. The next answer confirms or refutes that.
//
// The package reads no clock, and is not safe for concurrent use.
package quota

import (
	"maps"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/circuit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

const (
	// answerTime is how long calls that have not been answered count against an allowance.
	answerTime = 30 * time.Second
	// maxTenants bounds the tenants whose own allowance is kept, for each resource.
	maxTenants = 4096
	// witnessDelay lets the keys that a spent allowance holds gather before one is picked.
	witnessDelay = 20 * time.Millisecond
)

// Announcement is what one answer says of an allowance.
type Announcement struct {
	Resource  string
	Remaining int
	// Reset is the time until the announced reset. If calls may come back one at a time,
	// so that the reset means "full again", Soonest is the time that one takes.
	Reset, Soonest time.Duration
}

// Resource is one allowance that the service names. It is taken to be everybody's,
// until two tenants are told things that cannot both be true of one allowance.
type Resource struct {
	name      string
	shared    account
	tenants   map[string]*account // of those that have found it spent
	split     bool                // whether each tenant has its own
	witnesses circuit.Witnesses
}

// account is the latest reading of an allowance.
type account struct {
	tenant    string // whose answer it was
	remaining int
	asked     time.Time // when the call with that answer started
	reset     time.Time
	next      time.Time     // if nothing remains, when one call is worth trying
	step      time.Duration // how long that was after the call, or zero if it is the reset

	pending int       // calls that have started and not been answered
	taken   time.Time // when the latest of them did
}

func (a *account) spent(now time.Time) bool { return a.remaining == 0 && now.Before(a.reset) }

func (a *account) readyAt() time.Time {
	var at time.Time
	if a.remaining == 0 {
		at = a.next
	}
	// Only an answer can say whether there is more than the calls under way will use.
	if a.pending >= max(a.remaining, 1) {
		at = times.Later(at, a.taken.Add(answerTime))
	}
	return at
}

// Wait is when a resource lets a call go. The times may be in the past.
type Wait struct {
	// Everybody holds for all tenants, and Tenant for the one that asked.
	Everybody, Tenant time.Time
	// Refilling says that the allowance seems to return a call at a time.
	Refilling bool
}

// Wait returns when the tenant may spend the resource. With witness set, a tenant that
// has not found it spent may be let through to see whether it is spent for all. A nil
// Resource holds nothing.
func (r *Resource) Wait(tenant string, witness bool) Wait {
	a := r.account(tenant)
	if a == nil {
		return Wait{}
	}
	w := Wait{Everybody: a.readyAt(), Tenant: a.readyAt(), Refilling: a.step > 0}
	switch {
	case r.split:
		w.Everybody = time.Time{}
	case a.remaining == 0 && a.pending == 0 && witness:
		w.Everybody = times.Sooner(w.Everybody, times.Later(r.witnesses.ReadyAt(), a.asked.Add(witnessDelay)))
		if r.tenants[tenant] == nil {
			w.Tenant = w.Everybody
		}
	}
	return w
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
}

// Take counts a call that is about to start.
func (r *Resource) Take(now time.Time, tenant string) Claim {
	a := r.account(tenant)
	if a != nil {
		if !r.split && a.remaining == 0 && now.Before(a.next) {
			r.witnesses.Take(now)
		}
		a.pending++
		a.taken = now
	}
	return Claim{r, a}
}

// Release ends the claim. It reports whether that may let a waiting call go.
func (c Claim) Release() bool {
	if c.account == nil {
		return false
	}
	c.account.pending--
	return c.account.pending+1 >= c.account.remaining
}

// Answer is an announcement, and the call that it came with.
type Answer struct {
	Announcement
	Tenant  string
	Started time.Time
	Refused bool
	// Spends says that calls of this kind are charged.
	Spends bool
}

func (r *Resource) observe(now time.Time, answer Answer) {
	shared := &r.shared
	// One allowance does not go from nothing to plenty before its reset.
	const plenty = 2
	if shared.remaining == 0 && now.Before(shared.next) && answer.Remaining >= plenty &&
		answer.Tenant != shared.tenant && answer.Started.After(shared.asked) {
		r.split = true
	}
	shared.observe(now, answer)
	if shared.remaining >= plenty {
		r.witnesses = circuit.Witnesses{}
	}
	own := r.tenants[answer.Tenant]
	if own == nil && answer.Remaining == 0 && len(r.tenants) < maxTenants {
		own = &account{}
		r.tenants[answer.Tenant] = own
	}
	if own != nil {
		own.observe(now, answer)
	}
	if shared.remaining > 0 && !r.split {
		delete(r.tenants, answer.Tenant)
	}
}

func (a *account) observe(now time.Time, answer Answer) {
	overtaken := answer.Started.Before(a.asked) || answer.Started.Equal(a.asked) && answer.Remaining > a.remaining
	if overtaken || !answer.Spends && answer.Remaining == 0 && a.spent(now) {
		return
	}
	step := answer.Soonest
	if answer.Refused && a.spent(now) && answer.Started.After(a.asked) {
		// The call did not come back as soon as it might have. An early witness shows nothing.
		step = max(step, a.step)
		if !answer.Started.Before(a.next) {
			step = max(step, 2*a.step)
		}
	}
	a.tenant = answer.Tenant
	a.remaining = answer.Remaining
	a.asked = answer.Started
	a.reset = now.Add(answer.Reset)
	a.next, a.step = a.reset, 0
	if answer.Soonest > 0 {
		a.step = min(step, answer.Reset)
		a.next = answer.Started.Add(a.step)
	}
}

// limit brings every wait forward to the given time, at the latest.
func (r *Resource) limit(latest time.Time) {
	for _, a := range slices.AppendSeq([]*account{&r.shared}, maps.Values(r.tenants)) {
		a.next = times.Sooner(a.next, latest)
		a.reset = times.Sooner(a.reset, latest)
	}
}

// expire forgets the tenants whose reset has passed.
func (r *Resource) expire(now time.Time) {
	maps.DeleteFunc(r.tenants, func(_ string, a *account) bool { return a.pending == 0 && now.After(a.reset) })
}

package upstream

import (
	"cmp"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/identity"
)

// A Permit is one attempt's use of one upstream, from Admit or Enter until End.
type Permit struct {
	u       *Upstream
	who     Who
	history History // the key's, as this attempt has changed it
	early   bool    // whether it started without a turn

	state  turnState
	turn   turn
	taken  tenantID // the tenant and kind for which it took its turn
	start  *Ticket  // what the declared limits count in place of its requests, if no guard sees those
	spaced bool     // whether its start was spaced for the declared rates
	lends  bool     // whether calls with no context may use its turn
	ended  bool     // a call may outlive its attempt
	admission

	use     Use       // what its calls have asked for so far
	needed  bool      // whether it has made a call that was not optional
	calls   int       // that were answered
	served  int       // those of them that were served, handshakes apart
	counted int       // those that spent a quota
	refused bool      // whether the upstream has refused one
	failing bool      // whether its latest call was refused or held back
	owed    []failure // the calls that were, and have not been served since
	text    string    // of its refusal

	longWork
}

type turnState int

const (
	noTurn      turnState = iota // its first call has to wait for one
	hasTurn                      // its calls go, whatever happens to the scopes meanwhile
	turnRefused                  // the same, but the scopes have been told of a refusal. Only a retry takes a new turn.
	rides                        // it is a call with no context, and uses the turn of the reconcile that probably made it
)

// A failure is a call that was refused or held back.
type failure struct {
	id       identity.ID // zero if no later call can stand for it
	target   uint64
	required bool // whether the key has to run again for it
}

// Answer is how a call ended. The zero value is a call that got no response.
type Answer struct {
	httplimit.Reading
	Reached bool // whether the upstream responded
	// Challenge marks a 401. Realm is the Path of the token request that it asks for, if any.
	Challenge bool
	Realm     uint64
}

// Enter returns a permit with no turn, for an upstream that an attempt was not expected to call.
func (u *Upstream) Enter(who *Who) *Permit {
	u.permits++
	return &Permit{u: u, who: *who, history: u.historyAt(who.History)}
}

func (p *Permit) takeTurn(now time.Time, use Use) {
	u := p.u
	p.taken = p.who.tenant(use)
	u.scope.start(now)
	u.tenants[p.taken].start(now)
	p.state, p.turn = hasTurn, turn{now, p.who.Arrived}
}

// unseen reports whether nothing but the reconciler's result says how its calls went.
func (w *Who) unseen() bool { return !w.Guarded && !w.Rides }

// unseenTurn stands for the start of an attempt that turned out to use the upstream only when it ended.
func (w *Who) unseenTurn() turn { return turn{at: w.Started, arrived: w.Arrived} }

func (p *Permit) giveBack() {
	p.u.scope.giveBack(p.turn)
	p.u.tenants[p.taken].giveBack(p.turn)
}

// Answer records how a call ended. It reports whether its tenant's breaker has opened for it.
func (p *Permit) Answer(now time.Time, r *Request, a Answer) (tenantOpened bool) {
	u := p.u
	if !a.Reached {
		return false
	}
	p.calls++
	if r.HTTP || !p.hadRiders(r.Sent) {
		u.meter.add(now, r.Sent, a.Refused)
	}
	if !r.HTTP && a.Refused {
		p.takeRiderRefusal()
	}
	p.hearQuota(now, r, a)
	u.realm = cmp.Or(a.Realm, u.realm)
	if a.Refused {
		p.HeldBack(r)
		p.told(now, r.ID, a.RetryAfter, a.Message)
		return p.refuse(now, a.RetryAfter)
	}
	if r.Identical {
		p.owed = slices.DeleteFunc(p.owed, func(f failure) bool { return f.id == r.ID })
	}
	// A registry answers a handshake even while it refuses all else.
	if a.Challenge || u.isHandshake(r) {
		p.setLending(p.served == 0)
		return false
	}
	p.setLending(false)
	p.served++
	p.failing = false
	p.answered(now)
	return false
}

func (u *Upstream) isHandshake(r *Request) bool {
	if r.Ping {
		return true
	}
	return r.HTTP && r.Path == u.realm
}

// HeldBack records a call that failed without an answer of its own, so that its key runs again.
func (p *Permit) HeldBack(r *Request) {
	const most = 16
	f := failure{target: r.Target, required: !r.Optional && !r.Deferred}
	if r.Identical {
		f.id = r.ID
	}
	if len(p.owed) >= most {
		f = failure{required: f.required}
	}
	if !slices.Contains(p.owed, f) {
		p.owed = append(p.owed, f)
	}
	p.failing, p.needed = true, p.needed || !r.Optional
}

// Refused records a refusal that no guard saw.
func (p *Permit) Refused(now time.Time, retryAfter time.Duration, text string) (tenantOpened bool) {
	p.u.meter.add(now, now, true)
	p.HeldBack(&Request{})
	p.told(now, identity.ID{}, retryAfter, text)
	return p.refuse(now, retryAfter)
}

// told keeps the longest Retry-After of the attempt.
func (p *Permit) told(now time.Time, id identity.ID, retryAfter time.Duration, text string) {
	before := p.history.told
	if !p.refused || !now.Add(retryAfter).Before(before.at.Add(before.wait)) {
		p.history.told, p.text = told{now, retryAfter, id}, text
	}
}

// Explain adds what an error says to a refusal that a guard has seen.
func (p *Permit) Explain(retryAfter time.Duration, text string) {
	if p.refused {
		p.history.told.wait = cmp.Or(p.history.told.wait, retryAfter)
	}
	if len(text) > len(p.text) {
		p.text = text
	}
}

// refuse tells the scopes of a refusal, once for each turn.
func (p *Permit) refuse(now time.Time, retryAfter time.Duration) (tenantOpened bool) {
	u := p.u
	if !p.refused {
		p.refused = true
		p.history.refusals++
	}
	switch p.state {
	case turnRefused, rides:
		return false
	case noTurn:
		p.turn = p.who.unseenTurn()
	case hasTurn:
		p.giveBack()
	}
	p.state = turnRefused
	p.setLending(false)
	// A spent quota says who has to wait and for how long, so it is no reason to slow anybody else.
	if u.config.Observe || !u.spentSince(now, account{p.who.Tenant, p.use.Quota}, p.use).IsZero() {
		return false
	}
	return u.refuse(now, p.who.tenant(p.use), &p.history.record, refusal{turn: p.turn, retryAfter: retryAfter, workers: p.who.Workers})
}

// NeedsRetry reports whether the key has to run again for a call that was refused or held back.
func (p *Permit) NeedsRetry() bool {
	return slices.ContainsFunc(p.owed, func(f failure) bool { return f.required })
}

// Require makes the key run again, for an optional call whose error the reconciler has returned.
func (p *Permit) Require() { p.HeldBack(&Request{}) }

// Failing reports whether the latest call was refused or held back.
func (p *Permit) Failing() bool { return p.failing }

// WasRefused reports whether the upstream itself has refused a call, and returns the text of that.
func (p *Permit) WasRefused() (text string, refused bool) { return p.text, p.refused }

// Served reports whether a guard has seen a call served.
func (p *Permit) Served() bool { return p.served > 0 }

// RetryAt returns the end of the attempt's Retry-After.
func (p *Permit) RetryAt() time.Time { return p.history.told.until(&p.u.config) }

// Used returns what the attempt has asked of the upstream, and whether it could not do without that.
func (p *Permit) Used() (_ Use, needed bool) { return p.use, p.needed }

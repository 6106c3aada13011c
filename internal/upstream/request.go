package upstream

import (
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/identity"
)

// This file decides what happens to a call once its attempt has started. Most are sent at once.

// probeAnswer is how long calls wait for the answer to a probe, which may close the breaker.
const probeAnswer = 2 * time.Second

// Request describes a guarded call. The zero value is a call of Do, which has no identity.
type Request struct {
	HTTP bool // whether Transport has described it
	identity.Request
	Path uint64 // a hash of the host and the path
	// Shape is a hash of the method and the type of resource. Requests of one shape spend the same quota.
	Shape uint64

	Write      bool
	Ping       bool // whether it only asks a registry how to authenticate
	MayBeFree  bool // whether many services count no such request, as with a HEAD
	Identical  bool // whether its ID says all that it asks, as for a GET
	Resendable bool // whether the guard can send it again by itself

	Optional bool // whether the caller can do without it
	Deferred bool // whether the caller decides later if its key needs it

	Sent time.Time // zero until it has been
}

// Patience is how long a call may wait.
type Patience struct {
	Until time.Time
	Ahead int // the calls that wait before it
}

// A Verdict says what to do with a call. The zero value means to send it.
type Verdict struct {
	WaitUntil time.Time // when to ask again, at the latest
	HoldBack  bool      // whether it has to fail without being sent
}

// Request decides about a call, and takes a turn for it if it needs one and is sent.
//
// A call waits for its turn if that is near, and is otherwise sent without one. It is held back only
// if the upstream is known to refuse it.
func (p *Permit) Request(now time.Time, r *Request, patience Patience) Verdict {
	u := p.u
	p.note(now, r)
	p.continueRun(now, r)
	needsTurn := p.needsTurn(r)
	u.retried = u.retried || p.isRetry(r)
	if needsTurn {
		u.arrive(now, p.who.tenant(p.use), p.who.Arrived)
	}
	if at := p.readyAt(now, r); at.After(now) && !u.config.Observe {
		verdict := p.delay(now, r, at, patience)
		if p.early && verdict.WaitUntil.IsZero() {
			u.overrun = now
		}
		if verdict != (Verdict{}) {
			return verdict
		}
	}
	if needsTurn {
		p.takeTurn(now, p.use)
	}
	p.spend(now, u.kindOf(r))
	p.setLending(!r.HTTP)
	return Verdict{}
}

// note makes the attempt a write, or one that spends a quota, if any of its requests is.
func (p *Permit) note(now time.Time, r *Request) {
	p.seeCalls(now)
	kind := p.u.kindOf(r)
	p.use.Write = p.use.Write || kind.Write
	if kind.Counted {
		p.use.Counted, p.use.Quota, p.use.Credential = true, kind.Quota, r.Credential
	}
	if p.who.Outside {
		p.use.Credential = r.Credential
	}
	p.needed = p.needed || !r.Optional
}

// needsTurn is true of an attempt's first call if it started without a turn, and of a client's own retry,
// which would otherwise use up the next key's turn.
func (p *Permit) needsTurn(r *Request) bool {
	return p.state == noTurn || p.isRetry(r)
}

func (p *Permit) isRetry(r *Request) bool {
	if !r.HTTP || p.state != turnRefused {
		return false
	}
	return slices.ContainsFunc(p.owed, func(f failure) bool { return f.target == r.Target })
}

// readyAt returns when the upstream would serve the call, as far as is known.
func (p *Permit) readyAt(now time.Time, r *Request) time.Time {
	u, at := p.u, Later(p.toldAt(r), p.callAt(now, r, true))
	skipsScopes := p.who.SkipsLearned && p.state == noTurn
	if !p.needsTurn(r) || skipsScopes {
		return at
	}
	id := p.who.tenant(p.use)
	return Later(Later(at, u.heldUntil()), Later(u.scope.turnAt(now, u.inLine), u.tenants[id].turnAt(now, u.tenantInLine[id])))
}

// toldAt returns the end of a Retry-After that the same request has had.
func (p *Permit) toldAt(r *Request) time.Time {
	if r.HTTP && p.history.told.request == r.ID {
		return p.RetryAt()
	}
	return time.Time{}
}

// delay decides about a call that is not ready until a later time.
func (p *Permit) delay(now time.Time, r *Request, at time.Time, patience Patience) Verdict {
	u, id := p.u, p.who.tenant(p.use)
	if open := u.openScope(id); open != nil && p.state == noTurn && !p.who.SkipsLearned {
		// The wait may be inside the user's lock, so it is only for a probe that is under way.
		answerBy := Earlier(open.usedAt.Add(probeAnswer), patience.Until)
		if open.probing && answerBy.After(now) && !r.Optional {
			return Verdict{WaitUntil: answerBy}
		}
		return Verdict{HoldBack: true}
	}
	refused := p.knownToRefuse(now, r)
	if refused && r.Optional {
		return Verdict{HoldBack: true} // its caller has a fallback
	}
	gap := max(u.scope.gap(now, u.inLine), u.tenants[id].gap(now, u.tenantInLine[id]))
	if !at.Add(times(patience.Ahead, gap)).After(patience.Until) {
		u.scope.await(now, u.inLine, at)
		u.tenants[id].await(now, u.tenantInLine[id], at)
		return Verdict{WaitUntil: at}
	}
	if refused {
		return Verdict{HoldBack: true}
	}
	return Verdict{} // its turn is too far off, so it is sent without one
}

// knownToRefuse reports whether a Retry-After or a spent quota is about this call. A client's own retry
// is always sent, so that the client sees the upstream's answer, as it would without the library.
func (p *Permit) knownToRefuse(now time.Time, r *Request) bool {
	if p.isRetry(r) {
		return false
	}
	return p.toldAt(r).After(now) || p.callAt(now, r, false).After(now)
}

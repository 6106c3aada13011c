package upstream

import (
	"cmp"
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/law"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

// This file is how a limiter takes the outcomes that it answers for.

const (
	// hintedRun is the number of keys that have to get a Retry-After in a row for it to
	// bind the others.
	hintedRun = 2
	// rarely is the chance under which a run of refusals is not put down to luck.
	rarely = 0.003
)

// run is the refusals since anything was last served.
type run struct {
	number  int       // counts the runs
	started time.Time // when the first of its calls did
	keys    int       // that were refused, each counted once
	atFault int       // refusals of keys at fault, which are not among those

	retryAfter time.Duration // of the latest refusal
	earlier    time.Duration // of the one before
	hinted     int           // keys in a row that got one
}

// refusal is one refused call.
type refusal struct {
	Caller
	ticket     Ticket
	retryAfter time.Duration
	calls      int  // that its permit had got served
	again      bool // whether its key has been refused before, and not served since
	repeat     bool // whether its key is in the present run already
	stale      bool // whether its key has been refused too often to say anything of the rate
	progress   bool // whether it is long work that was stopped at a new point
}

// served takes a call that shows that the scope is served.
func (l *limiter) served(now time.Time, c Caller, t Ticket) {
	readyAt := l.law.ReadyAt()
	l.law.Served(now, t.mark(l))
	l.u.eased = l.u.eased || l.law.ReadyAt().Before(readyAt)
	l.run = run{number: l.run.number + 1}
	l.u.cut.served = l.u.cut.served || t.started.After(l.u.cut.at)
	if !l.free(c) {
		l.freeSince = time.Time{}
		l.widen(now)
	}
	afterTrip := t.started.After(l.circuit.Opened())
	if !afterTrip && !l.trip.started.IsZero() && !t.started.Before(l.trip.started) {
		l.survive(now)
	}
	switch {
	case l.circuit.Closed():
		l.trip.served++
		l.u.eased = l.u.eased || !l.paced() && !l.circuit.ReadyAt().IsZero() // the ramp gets steeper
		l.circuit.Served(now, l.u.config.Limits)
	case afterTrip:
		l.close(now, c, t.started)
	}
}

// refuse takes a refusal. It reports whether that is news for other replicas.
func (l *limiter) refuse(now time.Time, r refusal) (news bool) {
	if l.free(r.Caller) {
		l.freeSince = time.Time{}
	}
	retryAfter := l.extendRun(now, r)
	switch {
	case l.circuit.Closed():
		// A limit refuses whoever comes next, so first refusals are enough to keep a well-founded
		// rate right. A later one may be a bad key's. Noise can only be told from all of them.
		doubtful := r.again && l.law.WellFounded() && l.law.Noise() == 0
		lesson := l.learn(now, r, !r.repeat && !doubtful)
		if l.opens(r, retryAfter) {
			l.open(now, r, retryAfter)
			return true
		}
		return lesson == law.Cut || lesson == law.Noted && l.u.share.Active(now)
	case r.ticket.started.After(l.circuit.Opened()):
		return l.refuseProbe(now, r, retryAfter)
	}
	// Work that began before the trip does not extend it.
	l.trip.refused++
	l.learn(now, r, !r.repeat)
	return false
}

// refuseProbe begins another cooldown, unless the probe was a witness and has nothing new to say.
func (l *limiter) refuseProbe(now time.Time, r refusal, retryAfter time.Duration) (news bool) {
	l.depth = max(min(r.calls, longWork), l.depth/2)
	if r.retryAfter > 0 && now.Sub(l.circuit.Opened()) > 2*sameDeadline {
		l.trip.confirmed = l.trip.confirmed || now.Add(r.retryAfter).Sub(l.circuit.Until()).Abs() < sameDeadline
	}
	l.learn(now, r, !r.repeat || !r.stale)
	// If this key may come back much sooner, the hold's Retry-After was not meant for everybody.
	shorter := r.retryAfter > 0 && l.circuit.Asked() && muchShorter(r.retryAfter, l.circuit.Until().Sub(now))
	if r.ticket.started.Before(l.circuit.Until()) && (retryAfter == 0 || l.circuit.Asked()) && !shorter {
		return false
	}
	l.open(now, r, retryAfter)
	return true
}

// extendRun adds a refusal to the run. It returns the Retry-After that binds the whole scope, if any does.
func (l *limiter) extendRun(now time.Time, r refusal) time.Duration {
	run := &l.run
	if run.keys == 0 {
		run.started = r.ticket.started
		l.depth = 0
		if l.circuit.Closed() {
			l.trip.tenants = nil
		}
	}
	l.depth = min(max(l.depth, r.calls), longWork)
	l.last = now
	if !r.repeat {
		run.keys++
		run.hinted++
		run.started = times.Sooner(run.started, r.ticket.started)
		l.trip.suspect(r.Tenant)
	}
	if r.retryAfter == 0 {
		run.hinted = 0
	}
	// A long one may be its key's own, so it is the shortest of the last three that binds.
	shortest := min(r.retryAfter, run.retryAfter, cmp.Or(run.earlier, r.retryAfter))
	run.earlier = run.retryAfter
	run.retryAfter = r.retryAfter
	if r.Key == 0 { // there is no smaller scope for it to bind
		return r.retryAfter
	}
	return shortest
}

// learn passes a refusal to the rate law, if it is telling or stopped long work.
func (l *limiter) learn(now time.Time, r refusal, telling bool) law.Lesson {
	if l.u.config.AdaptiveDisabled || !telling && !r.progress {
		l.excuse(now, r)
		return law.Noise
	}
	if r.progress {
		l.law.Wanted()
	}
	l.refused.add(r.Caller)
	l.widen(now)
	return l.tellLaw(now, r)
}

func (l *limiter) tellLaw(now time.Time, r refusal) law.Lesson {
	lesson := l.law.Refused(now, r.ticket.mark(l), r.ticket.unguarded)
	l.u.eased = l.u.eased || l.paced() && l.law.ReadyAt().IsZero() // a trial may go
	return lesson
}

// excuse takes a refusal that a smaller scope answers for. The call used nothing of this
// scope's limit, so the next need not wait.
func (l *limiter) excuse(now time.Time, r refusal) {
	if l.binds(r.Caller) {
		l.law.Refund(now, r.ticket.mark(l))
		l.u.eased = l.u.eased || l.paced()
	}
}

// opens reports whether a refusal opens a breaker that is closed. One key never does.
func (l *limiter) opens(r refusal, retryAfter time.Duration) bool {
	switch {
	case l.u.config.BreakerDisabled || r.repeat:
		return false
	case r.Key == 0:
		return retryAfter > 0 || l.run.keys >= l.threshold()
	}
	return l.run.keys >= max(l.threshold(), hintedRun)
}

// threshold returns the number of refusals in a row that open the breaker. It is more than
// chance would give, where refusals are common among calls that are served.
func (l *limiter) threshold() int {
	least := l.u.config.Threshold
	if l.run.hinted == l.run.keys {
		least = min(least, hintedRun)
	}
	return max(least, l.byChance()+int(l.law.Noise()*float64(l.permits)))
}

// byChance returns the shortest run of refusals that chance rarely gives.
func (l *limiter) byChance() int {
	return int(math.Ceil(math.Log(rarely) / math.Log(l.law.Noise())))
}

package upstream

import (
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/circuit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/law"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

const (
	// hintedRun is the number of keys that have to get a Retry-After in a row for it to
	// bind the others.
	hintedRun = 2
	// rarely is the chance under which a run of refusals is not put down to luck.
	rarely = 0.003
	// forgetOpen is how long a breaker waits for a probe. If nothing needs the
	// upstream any more, it would otherwise be reported as open for ever.
	forgetOpen = 10 * time.Minute
	// forgetRefusal is how long a refusal that led to nothing is kept in mind.
	forgetRefusal = 15 * time.Minute
)

// limiter is the circuit breaker and the learned rate of a tenant or of a whole upstream.
type limiter struct {
	u       *Upstream
	circuit circuit.Circuit
	law     law.Law
	run     run
	trip    trip

	tally      tally
	acquittals int
	refused    census    // the tenants whose refusals it has learned from
	last       time.Time // when the latest of those came

	// depth is the most calls that a permit got served before it was refused, in the
	// latest run. A permit has to get further than that to show that anything is served.
	depth int

	permits    int       // that are open
	quietSince time.Time // when the last of them was closed
}

// run is the refusals since anything was last served. Each key counts once.
type run struct {
	number     int      // counts the runs
	first      law.Mark // of the call that started first
	started    time.Time
	keys       int
	retryAfter time.Duration // of the latest refusal
	hinted     int           // refusals in a row that had one
}

func (l *limiter) scope() Scope {
	if l == &l.u.whole {
		return Everybody
	}
	return Tenant
}

func (l *limiter) configure(now time.Time) {
	c := l.u.config
	if c.BreakerDisabled {
		l.circuit = circuit.Circuit{}
	}
	l.circuit.Limit(now, c.Limits)
	if c.AdaptiveDisabled {
		l.law.Lift()
	}
	l.law.SetMinQPS(now, c.MinQPS)
}

// forget drops everything but the count of open permits and the totals.
func (l *limiter) forget() {
	l.law.Lift()
	*l = limiter{u: l.u, law: l.law, run: run{number: l.run.number + 1}, tally: l.tally, permits: l.permits}
}

func (l *limiter) expire(now time.Time, probePatience time.Duration) {
	paced := l.paced()
	if l.circuit.Closed() {
		l.law.Relax(now)
	}
	abandoned := !l.circuit.Closed() && now.Sub(times.Later(l.circuit.ReadyAt(), l.law.ReadyAt())) > probePatience
	if abandoned || !l.holds() && !l.last.IsZero() && now.Sub(l.last) > forgetRefusal {
		l.forget()
	}
	l.u.eased = l.u.eased || abandoned || paced && !l.paced()
}

func (l *limiter) paced() bool { return l.law.Limited() }

func (l *limiter) holds() bool { return !l.circuit.Closed() || l.paced() }

func (l *limiter) atRest() bool { return !l.holds() && l.last.IsZero() }

// binds reports whether the learned rate applies to the caller. While only one tenant has
// been refused, it may be that tenant's own limit, and the others go free.
func (l *limiter) binds(c Caller) bool {
	one, callers := l.refused.only(c)
	return !one || callers
}

// rateWait is the wait for the learned rate.
func (l *limiter) rateWait(c Caller) Wait {
	switch one, _ := l.refused.only(c); {
	case !l.binds(c):
		return Wait{}
	case one:
		return Wait{Tenant: l.law.ReadyAt()}
	}
	return waitOf(l.scope(), l.law.ReadyAt())
}

// wait returns when the caller may be admitted.
func (l *limiter) wait(now time.Time, c Caller, refusedBefore bool) Wait {
	if l.circuit.Closed() {
		if l.paced() {
			return l.rateWait(c)
		}
		return waitOf(l.scope(), l.circuit.ReadyAt())
	}
	at := times.Later(l.circuit.ReadyAt(), l.rateWait(c).Until())
	if !refusedBefore {
		at = times.Sooner(at, l.witnessAt(now, c))
	}
	w := waitOf(l.scope(), at)
	w.Hold = at
	w.Probing = l.scope()
	w.Pick = l.pick(now)
	if l.trip.tenants[c.Tenant] > 0 {
		w.Suspicion = suspectTenant
	}
	return w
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

// served takes a call that shows that the scope is served.
func (l *limiter) served(now time.Time, c Caller, t Ticket) {
	l.law.Served(now, t.mark(l))
	l.run = run{number: l.run.number + 1}

	if l.circuit.Closed() {
		l.trip.served++
		l.u.eased = l.u.eased || !l.paced() && !l.circuit.ReadyAt().IsZero()
		l.circuit.Served(now, l.u.config.Limits)
	} else if t.started.After(l.circuit.Opened()) {
		l.close(now, c, t.started)
	} else if l.trip.cause == byKeys && !t.started.Before(l.trip.started) {
		l.trip.cause = byChance
		l.u.eased = true
	}
}

// refusal is one refused call.
type refusal struct {
	Caller
	ticket     Ticket
	retryAfter time.Duration
	calls      int  // that its permit had got served
	repeat     bool // whether its key is in the present run already
	progress   bool // whether it is long work that was stopped at a new point
}

// refuse takes a refusal that the scope answers for. It reports whether that is news for
// other replicas.
func (l *limiter) refuse(now time.Time, r refusal) (news bool) {
	if l.run.keys == 0 {
		l.depth = 0
		if l.circuit.Closed() {
			l.trip.tenants = map[string]int{}
		}
	}
	l.depth = min(max(l.depth, r.calls), longWork)
	l.last = now
	if !r.repeat {
		l.run.keys++
		if l.run.keys == 1 || r.ticket.started.Before(l.run.started) {
			l.run.first, l.run.started = r.ticket.mark(l), r.ticket.started
		}
		l.trip.suspect(r.Tenant)
	}
	retryAfter := l.run.note(r)

	open := !l.circuit.Closed()
	probe := open && r.ticket.started.After(l.circuit.Opened())
	if probe && r.retryAfter > 0 && now.Sub(l.circuit.Opened()) > 2*sameDeadline && now.Add(r.retryAfter).Sub(l.circuit.Until()).Abs() < sameDeadline {
		l.trip.confirmed = true
	}
	early := probe && r.ticket.started.Before(l.circuit.Until())
	if probe {
		l.depth = max(min(r.calls, longWork), l.depth/2)
	}
	lesson := law.Noise
	if !l.u.config.AdaptiveDisabled && (!r.repeat || r.progress || probe) {
		if r.progress {
			l.law.Wanted()
		}
		l.refused.add(r.Caller)
		lesson = l.law.Refused(now, r.ticket.mark(l))
	} else {
		l.excuse(now, r)
	}

	switch {
	case l.u.config.BreakerDisabled:
	case early && (retryAfter == 0 || l.circuit.Asked()):
		return false
	case probe, !open && l.opens(r, retryAfter):
		l.open(now, r, retryAfter)
		return true
	}
	return !open && (lesson == law.Cut || lesson == law.Noted && l.u.share.Active(now))
}

// excuse takes a refusal that a smaller scope answers for. The call used nothing of this
// scope's limit, so the next need not wait.
func (l *limiter) excuse(now time.Time, r refusal) {
	if l.binds(r.Caller) {
		l.law.Refund(now, r.ticket.mark(l))
		l.u.eased = l.u.eased || l.paced()
	}
}

// note adds a refusal's Retry-After to the run, and returns the one that binds the whole
// scope, if any does.
func (r *run) note(f refusal) time.Duration {
	before := r.retryAfter
	switch {
	case f.retryAfter == 0:
		r.hinted = 0
	case !f.repeat:
		r.hinted++
	}
	r.retryAfter = f.retryAfter
	if f.Key == 0 { // there is no smaller scope for it to bind
		return f.retryAfter
	}
	return min(before, f.retryAfter)
}

// opens reports whether a refusal opens a breaker that is closed.
func (l *limiter) opens(r refusal, retryAfter time.Duration) bool {
	if r.Key == 0 {
		return retryAfter > 0 || l.run.keys >= l.threshold()
	}
	return !r.repeat && l.run.keys >= max(l.threshold(), hintedRun)
}

// take counts the start of a call.
func (l *limiter) take(now time.Time, c Caller, steady bool) law.Mark {
	if !l.binds(c) {
		return l.law.Mark(now)
	}
	return l.law.Take(now, steady)
}

func (l *limiter) enter(now time.Time) {
	if l.permits == 0 && !l.quietSince.IsZero() {
		since := l.quietSince
		if !l.circuit.Closed() {
			since = times.Later(since, l.circuit.Until())
		}
		l.law.Idle(since, now)
	}
	l.permits++
}

func (l *limiter) leave(now time.Time) {
	l.permits--
	l.quietSince = now
}

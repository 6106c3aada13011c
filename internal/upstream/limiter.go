package upstream

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/circuit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/law"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

const (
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
	acquittals int       // keys at fault that have been served after all
	refused    census    // the tenants whose refusals it has learned from
	last       time.Time // when the latest of those came

	// depth is the most calls that a permit got served before it was refused, in the
	// latest run. A permit has to get further than that to show that anything is served.
	depth int

	// freeSince is set when a newcomer closes the breaker, since the keys that waited before it may
	// be the only ones refused. The keys that arrived after the latest refusal are not held, until
	// one of them is refused or an older key is served.
	freeSince time.Time
	// exempted says that the law has not seen every call, since some callers were not bound.
	exempted bool

	permits    int       // that are open
	quietSince time.Time // when the last of them was closed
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
	return (!one || callers) && !l.free(c)
}

// rateWait is the wait for the learned rate.
func (l *limiter) rateWait(c Caller) Wait {
	switch one, _ := l.refused.only(c); {
	case !l.binds(c):
		return Wait{}
	case !l.freeSince.IsZero() && l.circuit.Closed():
		// A wider wait would suspend the line, and so the newcomers that are in it.
		return Wait{Key: l.law.ReadyAt()}
	case one:
		return Wait{Tenant: l.law.ReadyAt()}
	}
	return waitOf(l.scope(), l.law.ReadyAt())
}

// wait returns when the caller may be admitted.
func (l *limiter) wait(now time.Time, c Caller, mayWitness bool) Wait {
	if l.circuit.Closed() {
		if l.paced() {
			return l.rateWait(c)
		}
		return waitOf(l.scope(), l.circuit.ReadyAt())
	}
	at := times.Later(l.circuit.ReadyAt(), l.rateWait(c).Until())
	if mayWitness {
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

// take counts the start of a call.
func (l *limiter) take(now time.Time, c Caller, steady bool) law.Mark {
	if !l.binds(c) {
		l.exempted = true
		return l.law.Mark(now)
	}
	return l.law.Take(now, steady)
}

// widen is called when the rate may have come to bind everybody. What it measured of some
// callers alone is too low for all of them.
func (l *limiter) widen(now time.Time) {
	if one, _ := l.refused.only(Caller{}); l.exempted && !one && l.freeSince.IsZero() {
		l.exempted = false
		l.law.Doubt(now)
		l.u.eased = true
	}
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

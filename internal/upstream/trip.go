package upstream

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/circuit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

const (
	// witnessDelay lets the keys that a trip holds gather before a witness is picked.
	witnessDelay = 20 * time.Millisecond
	// newcomerDelay is how long after a trip a key has to arrive to be a newcomer, and
	// not part of the same backlog.
	newcomerDelay = 100 * time.Millisecond
	// A key that has arrived since the latest refusal may be a witness this long after it, or
	// after that if the upstream has asked for the wait.
	newcomerGap, askedNewcomerGap = 4 * time.Second, 15 * time.Second
	// sameDeadline is how far two Retry-Afters can be apart that count down to one moment.
	sameDeadline = 2500 * time.Millisecond
	// longHold is a Retry-After that is worth more witnesses than the first few.
	longHold = 2 * time.Minute
	// suspectTenant outweighs any number of refusals of the key itself.
	suspectTenant = 1 << 16
	// maxSuspects bounds the tenants that one trip keeps in mind.
	maxSuspects = 1024
)

// Pick is where in the order of arrival a probe comes from. Bad keys tend to arrive
// together, so it is not always the front.
type Pick uint8

// The picks.
const (
	First Pick = iota
	Last
	Random
)

// trip is what is known of why a breaker opened.
type trip struct {
	cause     cause
	started   time.Time      // when the first of the refused calls did
	tenants   map[string]int // the keys of each that were refused
	probes    int            // sent so far, witnesses included
	witnesses circuit.Witnesses
	strangers circuit.Witnesses // those of them that were of tenants which had not been refused
	// confirmed says that a later Retry-After ended when the first did, so they are not each key's own.
	confirmed bool
	served    int // permits since the breaker closed
}

// cause says which witnesses could show that a hold is too wide.
type cause uint8

const (
	byKeys    cause = iota // refusals of some keys, which may be the only ones refused
	byRelapse              // the same, straight after a probe was served
	byChance               // the same, while calls beside them were served
	byCaller               // a Retry-After for a call that is no key's
	byReplica              // another replica's word
)

func (t *trip) suspect(tenant string) {
	if t.tenants == nil {
		t.tenants = map[string]int{}
	}
	if len(t.tenants) < maxSuspects {
		t.tenants[tenant]++
	}
}

// open begins a cooldown, after a run of refusals or a refused probe.
func (l *limiter) open(now time.Time, r refusal, retryAfter time.Duration) {
	if l.circuit.Closed() {
		relapse := l.trip.probes > 0 && l.trip.served < l.u.config.Threshold
		l.trip = trip{tenants: l.trip.tenants, started: l.run.started}
		switch {
		case r.Unowned:
			l.trip.cause = byCaller
		case relapse:
			l.trip.cause = byRelapse
		}
		if l.scope() == Everybody {
			l.u.trips++
		}
	}
	l.circuit.Open(now, retryAfter, l.u.config.Limits, l.u.random)
	l.pause(now)
}

func (l *limiter) pause(now time.Time) {
	if !l.u.config.AdaptiveDisabled {
		l.law.Pause(now, l.circuit.Until(), l.run.first, l.run.keys)
	}
	l.u.eased = true // a witness may go
}

// witnessAt returns when a key that has not been refused may call in spite of the cooldown,
// to show whether the hold is too wide. It is zero if the key would show nothing new.
func (l *limiter) witnessAt(now time.Time, c Caller) time.Time {
	t, opened := &l.trip, l.circuit.Opened()
	if c.Since.IsZero() || t.cause == byReplica {
		return time.Time{}
	}
	at := times.Later(times.Later(t.witnesses.ReadyAt(), l.circuit.ProbeAt()), opened.Add(witnessDelay))
	asked := l.circuit.Asked()
	if t.cause != byCaller && !t.confirmed && c.Since.Sub(opened) > newcomerDelay && c.Since.After(l.last) {
		gap := newcomerGap
		if asked {
			gap = askedNewcomerGap
		}
		at = times.Sooner(at, times.Later(l.last.Add(gap), l.circuit.ProbeAt()))
	}
	atOnce := circuit.AtOnce
	if t.witnesses.Sent() < l.byChance() {
		at, atOnce = times.Later(l.circuit.ProbeAt(), opened.Add(witnessDelay)), l.byChance()
	}
	switch {
	case t.tenants[c.Tenant] == 0: // of another tenant
		return times.Sooner(at, times.Later(times.Later(t.strangers.ReadyAt(), l.circuit.ProbeAt()), opened.Add(witnessDelay)))
	case t.cause == byCaller:
		return time.Time{}
	case asked && (t.witnesses.Sent() < atOnce || l.circuit.Until().Sub(now) > longHold):
		return at
	case t.cause == byChance && t.witnesses.Sent() < atOnce:
		return at
	case t.cause == byRelapse && t.witnesses.Sent() == 0:
		return at
	case c.Since.Sub(opened) > newcomerDelay:
		return times.Later(at, l.last.Add(l.u.config.MinCooldown))
	}
	return time.Time{}
}

func (l *limiter) pick(now time.Time) Pick {
	switch {
	case l.circuit.Asked() && !now.Before(l.circuit.Until()):
		return First // the upstream said that it would serve now
	case l.trip.probes%2 == 0:
		return Last
	}
	return Random
}

// probe counts work that starts, and reports whether it is a witness.
func (l *limiter) probe(now time.Time, c Caller) (witness bool) {
	l.circuit.Start(now)
	if l.circuit.Closed() {
		return false
	}
	l.trip.probes++
	witness = now.Before(l.circuit.Until())
	if witness {
		l.trip.witnesses.Take(now)
		if l.trip.tenants[c.Tenant] == 0 {
			l.trip.strangers.Take(now)
		}
	}
	return witness
}

// close ends a trip, since a call that started at the given time has been served.
func (l *limiter) close(now time.Time, c Caller, started time.Time) {
	early := started.Before(l.circuit.Until())
	if early && l.scope() == Everybody {
		l.u.narrow(now, c)
	}
	l.circuit.Served(now, l.u.config.Limits)
	l.law.Resume(now)
	if early && l.trip.cause == byRelapse {
		l.law.Doubt(now)
	}
	l.trip.served = 0
	l.u.eased = true
}

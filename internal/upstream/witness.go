package upstream

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/circuit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

// A witness is a key that has not been refused like those that caused a hold. It calls in spite
// of the cooldown, to show whether the hold is too wide.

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
	// longHold is the length of a hold on Retry-Afters that is worth more witnesses than the first few.
	longHold = 2 * time.Minute
	// firstProbes is the number of probes after which those that seemed best are no longer trusted.
	firstProbes = 4
	// suspectTenant outweighs any number of refusals of the key itself.
	suspectTenant = 1 << 16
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

// mayWitness reports whether a key's record, which may be nil, leaves open that the hold is not
// meant for it. It does if the key was told a much shorter wait than the hold's.
func (l *limiter) mayWitness(k *key) bool {
	return k == nil || !k.atFault && muchShorter(k.retryAfter, l.trip.retryAfter)
}

func muchShorter(retryAfter, than time.Duration) bool { return 2*retryAfter+sameDeadline < than }

// witnessAt returns when a key that may be a witness can go. It is zero if the key would show
// nothing new.
func (l *limiter) witnessAt(now time.Time, c Caller) time.Time {
	t, opened, asked := &l.trip, l.circuit.Opened(), l.circuit.Asked()
	if !c.Queued || t.cause == byReplica {
		return time.Time{}
	}
	// Where there is noise, it takes more refused witnesses to show anything.
	atOnce := t.witnesses.Sent() < max(circuit.AtOnce, l.byChance())
	newcomer := c.Since.Sub(opened) > newcomerDelay
	at := t.witnesses.ReadyAt()
	switch {
	case l.free(c):
		return times.Later(l.circuit.ProbeAt(), opened)
	case atOnce:
		at = opened
	case newcomer && c.Since.After(l.last) && !t.confirmed && t.cause != byCaller:
		gap := newcomerGap
		if asked {
			gap = askedNewcomerGap
		}
		at = times.Sooner(at, l.last.Add(gap))
	}

	switch {
	case t.tenants[c.Tenant] == 0: // its tenant has not been refused either
		at = times.Sooner(at, times.Later(t.strangers.ReadyAt(), opened))
	case t.cause == byCaller:
		return time.Time{}
	case asked && (atOnce || l.circuit.Until().Sub(opened) > longHold):
	case t.cause == byChance && atOnce:
	case t.cause == byRelapse && t.witnesses.Sent() == 0:
	case newcomer:
		at = times.Later(at, l.last.Add(l.u.config.MinCooldown))
	default:
		return time.Time{}
	}
	return times.Later(at, times.Later(l.circuit.ProbeAt(), opened.Add(witnessDelay)))
}

// free reports whether the caller is one of the newcomers that are served while the keys before them are not.
func (l *limiter) free(c Caller) bool {
	return !l.freeSince.IsZero() && c.Since.After(l.freeSince)
}

func (l *limiter) pick(now time.Time) Pick {
	if l.circuit.Asked() && !now.Before(l.circuit.Until()) && l.trip.probes <= firstProbes {
		return First // the upstream said that it would serve now
	}
	return l.trip.pick()
}

func (t *trip) pick() Pick {
	if t.probes%2 == 0 {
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

package upstream

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/circuit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

const (
	// maxSuspects bounds the tenants that one trip keeps in mind.
	maxSuspects = 1024
	// promptly is how soon after a refusal a witness has to start for no limit to have recovered.
	promptly = 300 * time.Millisecond
)

// trip is what is known of why a breaker opened.
type trip struct {
	cause   cause
	started time.Time      // when the first of the refused calls did
	tenants map[string]int // the keys of each that were refused
	probes  int            // sent so far, witnesses included
	// refused and survived count the permits that were under way with them, by how they ended.
	refused, survived int
	witnesses         circuit.Witnesses
	strangers         circuit.Witnesses // those of them that were of tenants which had not been refused
	retryAfter        time.Duration     // that the latest cooldown obeys, or zero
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
		l.trip = trip{tenants: l.trip.tenants, started: l.run.started, refused: l.run.keys}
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
	l.trip.retryAfter = retryAfter
	l.circuit.Open(now, retryAfter, l.u.config.Limits, l.u.random)
	l.pause(now)
}

func (l *limiter) pause(now time.Time) {
	if !l.u.config.AdaptiveDisabled {
		l.law.Pause(now, l.circuit.Until())
	}
	l.u.eased = true // a witness may go
}

// survive takes a call that was under way beside those that opened the breaker, and was served.
// So the upstream is not as empty as they made it look.
func (l *limiter) survive(now time.Time) {
	t := &l.trip
	t.survived++
	l.law.Presume(t.survived, t.refused, now.Sub(t.started))
	if t.cause == byKeys {
		t.cause = byChance
		l.u.eased = true
	}
}

// close ends a trip, since a call that started at the given time has been served.
func (l *limiter) close(now time.Time, c Caller, started time.Time) {
	early := started.Before(l.circuit.Until())
	if early && l.scope() == Everybody {
		l.u.narrow(now, c)
	}
	if c.Since.Sub(l.circuit.Opened()) > newcomerDelay && l.freeSince.IsZero() {
		l.freeSince = times.Sooner(c.Since.Add(-newcomerDelay), l.last)
	}
	l.circuit.Served(now, l.u.config.Limits)
	l.law.Resume(now)
	// It was a run of bad keys, unless a limit has had the time to recover.
	if early && l.trip.cause == byRelapse && started.Sub(l.last) < promptly {
		l.law.Doubt(now)
	}
	l.trip.served = 0
	l.u.eased = true
}

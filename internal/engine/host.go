package engine

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// A host is an upstream, with the goroutines that wait for it and what is reported of it.
type host struct {
	*upstream.Upstream
	e      *Engine
	name   string
	report status.Upstream // its name, state and counters

	lines         map[upstream.Tenant]*line
	polling       int      // keys that wait in no line, because their controller has no wrapped queue
	turnWaiters   int      // calls that wait in place for a turn
	sends         waitList // requests that wait for a ceiling
	alarm         alarm
	used, expired time.Time
	probed        time.Time // when a key last started in spite of a spent quota
	limited       time.Time // when it last stopped being healthy
	overrun       time.Time // when a key that an event started last called without a turn

	waiting  map[string]int  // keys, by tenant
	retrying bool            // whether an attempt has called again after a refusal
	visits   int             // attempts under way
	guarded  map[string]bool // the controllers whose calls a guard has seen here
	// outside has the refused requests that belong to no reconcile, and when each may be sent again.
	outside expiringMap[uint64, time.Time]

	news       time.Time // the time of the latest News that watchers were signalled for
	loggedText string    // of the last refusal that was logged
	logLimit   *rate.Limiter
}

// dispatch has to be called after any change that concerns a tenant. It wakes the calls and keys that
// can go now, expires old state, and sets the alarm for its next run.
func (h *host) dispatch(now time.Time, id upstream.Tenant) {
	again := h.sends.serve(now)
	h.lines[id].dispatch(now)
	h.lines[upstream.Everyone].dispatch(now)
	if h.e.hosts[h.name] != h {
		return
	}
	if h.Remembers(now) {
		if now.Sub(h.expired) >= upkeepGap {
			h.expired = now
			h.Expire(now, h.waiting)
		}
		again = upstream.Earlier(again, h.expired.Add(upkeepGap))
	}
	h.alarm.set(h.e, again, func(now time.Time) { h.dispatch(now, upstream.Everyone) })
	h.announce(now)
}

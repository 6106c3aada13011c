package engine

import (
	"container/list"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// upkeepGap is how often an upstream's old state is expired.
const upkeepGap = 15 * time.Second

// A host is an upstream, with the keys and goroutines that wait for it and what is reported of it.
type host struct {
	*upstream.Upstream
	e      *Engine
	name   string
	report status.Upstream // its name, its state as last announced, and the engine's counters

	line   *line    // nil until a key has waited for a turn
	turns  waitList // calls that wait in place for a turn
	sends  waitList // calls that wait for a declared limit
	pauses waitList // the calls of long work
	alarm  alarm

	used, expired time.Time
	entry         *list.Element // among the hosts by their last use

	waiting map[string]int   // keys, by tenant
	sights  map[string]sight // by controller

	news time.Time // the time of the latest News that watchers were signalled for
	logs hostLogs
}

// A sight is how much a guard has seen of a controller's calls to an upstream.
type sight uint8

const (
	unseen sight = iota
	withoutContext
	withContext
)

func (h *host) see(c *controller, s sight) {
	if h.sights[c.name] < s {
		h.sights[c.name] = s
	}
	c.guarded = c.guarded || s == withContext
}

// dispatch has to be called after any change that concerns a tenant. It wakes the calls and keys that
// can go now, expires old state, and sets the alarm for its next run.
func (h *host) dispatch(now time.Time, tenant string) {
	// Work that has started goes before the keys in line, unless the line is owed a turn.
	if h.line != nil && h.line.owed {
		h.line.dispatch(now, tenant)
	}
	again := upstream.Earlier(h.pauses.serve(now), h.sends.serve(now))
	again = upstream.Earlier(again, h.turns.serve(now))
	again = upstream.Earlier(again, h.line.dispatch(now, tenant))
	if h.Remembers(now) && h.e.hosts[h.name] == h {
		again = upstream.Earlier(again, h.upkeep(now))
	}
	if again.Before(upstream.Never) {
		h.alarm.set(h.e, again, h.dispatcher(""))
	}
	h.announce(now)
}

// sharingWithLine wraps the try of a waiter that is no part of a running reconcile, so that it takes only every
// other turn while keys are in line.
func (h *host) sharingWithLine(try func(time.Time) upstream.Wait) func(time.Time) upstream.Wait {
	return func(now time.Time) upstream.Wait {
		l := h.line
		if l == nil {
			return try(now)
		}
		if l.reserved.After(now) {
			return upstream.Wait{Until: l.reserved}
		}
		wait := try(now)
		l.owed = l.owed || !wait.Until.After(now)
		return wait
	}
}

func (h *host) dispatcher(tenant string) func(time.Time) {
	return func(now time.Time) { h.dispatch(now, tenant) }
}

// upkeep returns when it has to run again.
func (h *host) upkeep(now time.Time) time.Time {
	if now.Sub(h.expired) >= upkeepGap {
		h.expired = now
		h.Expire(now, h.waiting)
	}
	again := h.expired.Add(upkeepGap)
	if at := h.HealthyAt(); at.After(now) {
		return upstream.Earlier(again, at)
	}
	return again
}

// endProbeSoon closes the breaker for a reconcile that was served, if it goes on for long with other work.
func (h *host) endProbeSoon(now time.Time, p *upstream.Permit, tenant string) {
	new(alarm).set(h.e, now.Add(upstream.MaxWait), func(now time.Time) {
		p.EndProbe(now)
		h.dispatch(now, tenant)
	})
}

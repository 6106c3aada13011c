package engine

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const (
	// maxHosts bounds the upstreams that are tracked, besides those with limits. Hosts come from
	// users' specs, so there can be any number.
	maxHosts     = 1024
	idleLifetime = time.Hour        // of what is known of an upstream or a key
	upkeepGap    = 15 * time.Second // how often an upstream that remembers anything is looked at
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
	tried         time.Time // when a key last started in spite of a spent quota
	overrun       time.Time // when a key that an event started last called without a turn

	waiting  map[string]int  // keys, by tenant
	retrying bool            // whether an attempt has called again after a refusal
	visits   int             // attempts under way
	guarded  map[string]bool // the controllers whose calls a guard has seen here
	// outside has the refused requests that belong to no reconcile, and when each may be sent again.
	outside memory[uint64, time.Time]

	news       time.Time // of the latest that replicas were told of
	loggedText string    // of the last lasting refusal that was logged
	logLimit   *rate.Limiter
}

// host returns the named upstream. If the table is full, that is one which lasts only as long as
// its attempt, so that keys still back off.
func (e *Engine) host(now time.Time, name string) *host {
	h := e.hosts[name]
	if h == nil {
		config := e.upstreamConfig(name)
		h = &host{
			Upstream: upstream.New(config, e.random), e: e, name: name, report: status.Upstream{Name: name, State: status.Healthy},
			lines: map[upstream.Tenant]*line{}, waiting: map[string]int{}, guarded: map[string]bool{}, logLimit: newLogLimit(),
		}
		if len(e.hosts) >= maxHosts && now.Sub(e.pruned) > time.Second {
			e.prune(now, 0)
		}
		if len(e.hosts) < maxHosts || config.Limits != (upstream.Limits{}) || e.isOwn(name) {
			e.hosts[name] = h
		}
	}
	h.used = now
	return h
}

// isOwn reports whether an upstream answers for the refusals of a controller that no guard sees.
func (e *Engine) isOwn(name string) bool {
	own := func(c *controller) bool { return c.settings.Upstream == name }
	return name == defaults.Upstream || name == defaults.Kubernetes || slices.ContainsFunc(e.controllers, own)
}

// prune drops the upstreams that have nothing to remember, and have not been used for a time.
func (e *Engine) prune(now time.Time, idle time.Duration) {
	e.pruned = now
	maps.DeleteFunc(e.hosts, func(name string, h *host) bool {
		return h.visits+len(h.waiting)+h.InFlight == 0 && now.Sub(h.used) >= idle && !h.Remembers(now) && !e.isOwn(name)
	})
}

// dispatch follows a change that concerns a tenant. It lets go whoever can go, and sets the alarm for the rest.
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

// Reset forgets what is held against an upstream, and reports whether that is tracked.
func (e *Engine) Reset(name string) bool {
	now := e.lock()
	defer e.unlock()
	h := e.hosts[names.Upstream(name)]
	if h == nil {
		return false
	}
	e.info("Forgetting an upstream's holds and learned rate, as asked", "upstream", h.name)
	h.Reset(now, len(h.waiting) > 0)
	h.outside = memory[uint64, time.Time]{}
	for _, c := range e.controllers {
		for a := range c.eachWaiting {
			if a.hold.host == h {
				a.past = history{route: a.past.route}
				a.requeue()
			}
		}
	}
	h.dispatch(now, upstream.Everyone)
	return true
}

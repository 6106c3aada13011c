package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// This file has the table of upstreams.

const (
	// maxHosts bounds the upstreams that are tracked, besides those with limits. Hosts come from
	// users' specs, so there can be any number.
	maxHosts     = 1024
	idleLifetime = time.Hour        // of what is known of an upstream or a key
	upkeepGap    = 15 * time.Second // how often an upstream's old state is expired
)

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

// isOwn reports whether refusals that no guard sees may count against the named upstream.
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

// Reset clears an upstream's breaker, learned rate and quotas, and the backoff of the keys that wait
// for it. It reports whether the upstream is tracked.
func (e *Engine) Reset(name string) bool {
	now := e.lock()
	defer e.unlock()
	h := e.hosts[names.Upstream(name)]
	if h == nil {
		return false
	}
	e.info("Forgetting an upstream's holds and learned rate, as asked", "upstream", h.name)
	h.Reset(now, len(h.waiting) > 0)
	h.outside = expiringMap[uint64, time.Time]{}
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

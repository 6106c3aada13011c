package engine

import (
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// This file has the table of upstreams.

const (
	// maxHosts bounds the idle upstreams that are tracked, and those that are reported. Hosts come from
	// users' specs, so there can be any number.
	maxHosts     = 1024
	idleLifetime = time.Hour // of what is known of an upstream or a key
)

// host returns the named upstream, and adds it to the table if it is not there.
func (e *Engine) host(now time.Time, name string) *host {
	h := e.hosts[name]
	if h == nil {
		e.evict(now)
		h = &host{
			Upstream: upstream.New(now, e.upstreamConfig(name), e.random), e: e, name: name,
			report:  status.Upstream{Name: name, State: status.Healthy},
			waiting: map[string]int{}, sights: map[string]sight{}, logs: newHostLogs(),
		}
		e.hosts[name], h.entry = h, e.byUse.PushBack(h)
	}
	h.used = now
	e.byUse.MoveToBack(h.entry)
	return h
}

// evict drops a few of the least used upstreams, if they are old or the table is full. It keeps any that is in use or
// makes anybody wait, so the table grows past its bound only with the work under way.
func (e *Engine) evict(now time.Time) {
	const few = 8
	for range min(few, len(e.hosts)) {
		h := e.byUse.Front().Value.(*host)
		if len(e.hosts) < maxHosts && now.Sub(h.used) < idleLifetime {
			return
		}
		if !h.isIdle(now) {
			e.byUse.MoveToBack(h.entry)
			continue
		}
		h.alarm.stop()
		e.byUse.Remove(h.entry)
		delete(e.hosts, h.name)
	}
}

func (h *host) isIdle(now time.Time) bool {
	return len(h.waiting)+h.sends.Len()+h.turns.Len() == 0 && h.Idle(now) && !h.hasController()
}

// hasController reports whether a controller's refusals count against the upstream if no guard sees them.
func (h *host) hasController() bool {
	return slices.ContainsFunc(h.e.controllers, func(c *controller) bool {
		return c.own == h || c.byOther.host == h || c.byAPIServer.host == h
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
	for _, c := range e.controllers {
		for a := range c.eachWaiting {
			if a.wait.host == h {
				a.history = nil
				a.requeue()
			}
		}
	}
	h.dispatch(now, "")
	return true
}

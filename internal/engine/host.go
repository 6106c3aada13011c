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
	idleLifetime = time.Hour        // of an upstream, or of a Reconciler's status
	upkeepGap    = 15 * time.Second // how often an upstream that remembers anything is looked at
)

// A host is an upstream, with the goroutines that wait for it and what is reported of it.
type host struct {
	*upstream.Upstream
	e    *Engine
	name string

	turns, sends waitList // calls that wait for a turn, and for a ceiling
	alarm        alarm
	expired      time.Time

	waiting map[string]int // keys, by tenant
	keys    int            // their total
	visits  int            // attempts under way
	used    time.Time
	guarded bool // whether a guard has seen a reconcile call it
	// outside has the refused requests that belong to no reconcile, and when each may be sent again.
	outside map[uint64]time.Time

	state                    status.State
	since                    time.Time
	refusals, withoutContext uint64
	news                     time.Time // of the latest that replicas were told of
	loggedText               string    // of the last lasting refusal that was logged
	logLimit                 *rate.Limiter
}

// host returns the named upstream. If the table is full, that is one which lasts only as long as
// its attempt, so that keys still back off.
func (e *Engine) host(now time.Time, name string) *host {
	h := e.hosts[name]
	if h == nil {
		config := e.upstreamConfig(name)
		h = &host{Upstream: upstream.New(now, config, e.random), e: e, name: name, state: status.Healthy}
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

// isOwn reports whether an upstream is one that controllers have as their own.
func (e *Engine) isOwn(name string) bool {
	for _, c := range e.Settings().Controllers {
		if c.Upstream == name {
			return true
		}
	}
	return name == defaults.Upstream || name == defaults.Kubernetes
}

// prune drops the upstreams that have nothing to remember, and have not been used for a time.
func (e *Engine) prune(now time.Time, idle time.Duration) {
	e.pruned = now
	maps.DeleteFunc(e.hosts, func(name string, h *host) bool {
		unused := h.visits == 0 && h.keys == 0 && now.Sub(h.used) >= idle && !h.Remembers(now)
		// A ceiling has to outlive the gap between two requests.
		return unused && !e.isOwn(name) && (!h.HasCeiling() || now.Sub(h.used) >= idleLifetime && !h.StartAt(now, upstream.Tenant{}).After(now))
	})
}

// dispatch lets go whoever can go, and sets the alarm for the rest. Work that has started comes first.
func (h *host) dispatch(now time.Time) {
	again := upstream.Earlier(h.sends.serve(now), h.turns.serve(now))
	again = upstream.Earlier(again, h.Release(now))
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
	if h.alarm.due(again) {
		h.alarm.set(h.e, again, h.dispatch)
	}
	h.announce(now)
}

func (h *host) countWaiting(tenant string, change int) {
	if h.waiting == nil {
		h.waiting = map[string]int{}
	}
	h.keys += change
	if h.waiting[tenant] += change; h.waiting[tenant] == 0 {
		delete(h.waiting, tenant)
	}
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
	h.Reset(now, h.keys > 0)
	h.outside = nil
	for c := range e.eachController {
		for k := range c.eachWaiting {
			if k.history != nil && k.history.route.host == h.name {
				*k.history = history{route: k.history.route, named: k.history.named}
				c.requeue(k)
			}
		}
	}
	h.dispatch(now)
	return true
}

// Subscribe returns a channel that is signalled when there is news for other replicas.
func (e *Engine) Subscribe() (changed <-chan struct{}, cancel func()) {
	ch := make(chan struct{}, 1)
	e.lock()
	defer e.unlock()
	e.watchers = append(e.watchers, ch)
	return ch, func() {
		e.lock()
		defer e.unlock()
		e.watchers = slices.DeleteFunc(e.watchers, func(c chan struct{}) bool { return c == ch })
	}
}

// News returns this replica's latest news of each upstream that has any. A replica that only
// observes has none, because it must hold no other.
func (e *Engine) News() map[string]upstream.News {
	e.lock()
	defer e.unlock()
	all := map[string]upstream.News{}
	for name, h := range e.hosts {
		if n := h.News(); !n.At.IsZero() && !e.Settings().Observe {
			all[name] = n
		}
	}
	return all
}

// Adopt follows another replica's news of an upstream, or that of an earlier process.
func (e *Engine) Adopt(name string, n upstream.News) {
	now := e.lock()
	defer e.unlock()
	h := e.host(now, names.Upstream(name))
	h.Adopt(now, n)
	h.dispatch(now)
}

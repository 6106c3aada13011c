package engine

import (
	"cmp"
	"strings"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
)

const (
	// maxUpstreams bounds the table, since hosts can come from tenants' input.
	maxUpstreams = 1024
	// upstreamLifetime is how long a healthy upstream is remembered unused.
	upstreamLifetime = time.Hour
)

// upstream returns the upstream of that name, which it creates if need be.
func (e *Engine) upstream(name string, now time.Time) *upstream {
	u := e.upstreams[name]
	if u == nil {
		name = cmp.Or(names.Clean(name), defaults.Upstream)
		u = e.upstreams[name]
	}
	if u == nil {
		u = &upstream{e: e, name: strings.Clone(name), state: Healthy, breaker: breaker.New(breaker.Options{})}
		u.configure(now)
		// With every place in use, the newcomer serves its caller and is forgotten.
		if e.expire(now); len(e.upstreams) < maxUpstreams || e.evict() {
			e.upstreams[u.name] = u
		}
	}
	u.used = now
	return u
}

// expire brings every upstream's state up to date, and forgets those that have
// been healthy and unused for long.
func (e *Engine) expire(now time.Time) {
	for name, u := range e.upstreams {
		if u.state != Healthy {
			u.review(now)
		}
		if u.users == 0 && u.state == Healthy && now.Sub(u.used) > upstreamLifetime {
			delete(e.upstreams, name)
		}
	}
}

// evict forgets the upstream that will be missed least.
func (e *Engine) evict() bool {
	var victim *upstream
	for _, u := range e.upstreams {
		switch {
		case u.users > 0:
		case victim == nil, !u.matters() && victim.matters():
			victim = u
		case u.matters() == victim.matters() && u.used.Before(victim.used):
			victim = u
		}
	}
	if victim != nil {
		delete(e.upstreams, victim.name)
	}
	return victim != nil
}

// matters reports whether forgetting the upstream would lose anything.
func (u *upstream) matters() bool {
	return u.state != Healthy || u.ceiling.QPS() > 0
}

package engine

import (
	"cmp"
	"container/list"
	"maps"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// maxKeys is the size of the sample of keys that back off alone.
const maxKeys = 20

// Status returns a snapshot, sorted by name. Its cost does not grow with the number of waiting keys.
func (e *Engine) Status() (s status.Status) {
	now := e.lock()
	defer e.unlock()
	s = status.Empty()
	s.Running, s.MaxConcurrent, s.Observing = e.running, e.Settings().MaxConcurrent, e.Settings().Observe
	var sample []*Attempt
	for _, c := range slices.SortedFunc(slices.Values(e.controllers), func(a, b *controller) int { return cmp.Compare(a.name, b.name) }) {
		// Nothing says when the controller of a Reconciler has stopped.
		if !c.gate.hasQueue() && c.running.Len()+c.waiting() == 0 && now.Sub(c.used) > idleLifetime {
			c.unregister()
			continue
		}
		if len(s.Controllers) == 0 || s.Controllers[len(s.Controllers)-1].Name != c.name {
			s.Controllers = append(s.Controllers, status.Controller{Name: c.name, LiveContexts: e.leaks.Live(c.name), WouldHaveHeld: map[string]uint64{}})
		}
		c.describe(now, &s.Controllers[len(s.Controllers)-1])
		for element, n := c.alone.Front(), 0; element != nil && n < maxKeys; element, n = element.Next(), n+1 {
			sample = append(sample, element.Value.(*Attempt))
		}
	}
	slices.SortStableFunc(sample, func(a, b *Attempt) int { return a.since.Compare(b.since) })
	for i, a := range sample[:min(len(sample), maxKeys)] {
		s.Keys = append(s.Keys, status.Key{Controller: a.c.name, Upstream: a.past.host, Cause: upstream.Cause(a.past.retryAfter > 0), Until: a.next(now)})
		id := a.id
		e.later(func() { s.Keys[i].Key = names.Clean(id.String()) }) // printing a key runs the user's code
	}

	e.prune(now, idleLifetime)
	for _, name := range slices.Sorted(maps.Keys(e.hosts)) {
		h := e.hosts[name]
		h.announce(now)
		s.Upstreams, s.Tenants = append(s.Upstreams, h.status(now)), append(s.Tenants, h.tenants(now)...)
	}
	return s
}

// describe adds the controller to s, which all controllers of that name share.
func (c *controller) describe(now time.Time, s *status.Controller) {
	s.Running += c.running.Len()
	s.Waiting += c.waiting()
	s.BackingOff += c.alone.Len()
	for reason, n := range c.observed {
		s.WouldHaveHeld[reason] += n
	}
	// The reason is that of the key which is nearest to its start, so later ones win here.
	explain := func(why string, h *host, until time.Time) {
		s.Reason, s.Upstream, s.Until = why, "", upstream.Ahead(now, until)
		if h != nil {
			s.Upstream = h.name
		}
	}
	for _, l := range []*list.List{&c.alone, &c.held, &c.starting} {
		if l.Len() == 0 {
			continue
		}
		a := l.Front().Value.(*Attempt)
		s.WaitingSince = upstream.Earlier(cmp.Or(s.WaitingSince, now), a.since)
		switch at, why := a.startAt(now); {
		case l == &c.alone:
			explain(reasonBackoff, a.hold.host, a.next(now))
		case l == &c.starting:
			explain(cmp.Or(why, a.hold.reason), nil, at)
		case a.hold.host == nil:
			explain(a.hold.reason, nil, a.hold.until)
		case a.added && c.running.Len() >= c.workers && len(a.hold.host.lines) == 0:
			explain("workers", nil, now)
		default:
			explain(reasonUpstream, a.hold.host, a.next(now))
		}
	}
	for element := c.running.Front(); element != nil; element = element.Next() {
		a := element.Value.(*Attempt)
		s.RunningSince = upstream.Earlier(cmp.Or(s.RunningSince, now), a.started)
		if a.waitsFor != nil {
			explain(reasonUpstream, a.waitsFor, time.Time{})
		}
	}
}

// next estimates the time of a waiting key's next try, which is zero if that is now.
func (a *Attempt) next(now time.Time) time.Time {
	at := upstream.Later(a.hold.until, a.polls)
	if h := a.hold.host; h != nil {
		at = upstream.Later(at, upstream.Later(a.turnAt(now), h.StartAt(now, a.hold.line)))
	}
	return upstream.Ahead(now, at)
}

func (h *host) status(now time.Time) status.Upstream {
	s := h.report
	h.Describe(now, &s)
	return s
}

// tenants lists each tenant that backs off alone once, with its longest wait.
func (h *host) tenants(now time.Time) []status.Tenant {
	all := h.Tenants(now)
	for i, t := range all {
		all[i].Name, all[i].Upstream, all[i].Waiting = names.Clean(t.Name), h.name, h.waiting[t.Name]
	}
	slices.SortFunc(all, func(a, b status.Tenant) int { return cmp.Or(cmp.Compare(a.Name, b.Name), b.Until.Compare(a.Until)) })
	return slices.CompactFunc(all, func(a, b status.Tenant) bool { return a.Name == b.Name })
}

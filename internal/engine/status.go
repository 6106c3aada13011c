package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// maxKeys is the size of the sample of keys that back off alone.
const maxKeys = 20

// Status returns a snapshot, sorted by name. It changes nothing, and its cost does not grow with the number of waiting keys.
func (e *Engine) Status() (s status.Status) {
	now := e.lock()
	defer e.unlock()
	s.Running, s.MaxConcurrent, s.Observing = e.running, e.Settings().MaxConcurrent, e.Settings().Observe
	var sample []*Attempt
	for _, c := range slices.SortedFunc(slices.Values(e.controllers), func(a, b *controller) int { return cmp.Compare(a.name, b.name) }) {
		if c.hasStopped(now) {
			continue
		}
		if len(s.Controllers) == 0 || s.Controllers[len(s.Controllers)-1].Name != c.name {
			s.Controllers = append(s.Controllers, status.Controller{Name: c.name, LiveContexts: e.leaks.Live(c.name), WouldHaveHeld: map[string]uint64{}})
		}
		c.describe(now, &s.Controllers[len(s.Controllers)-1])
		for a, n := c.alone.first, 0; a != nil && n < maxKeys; a, n = a.next, n+1 {
			sample = append(sample, a)
		}
	}
	slices.SortStableFunc(sample, func(a, b *Attempt) int { return a.wait.since.Compare(b.wait.since) })
	for i, a := range sample[:min(len(sample), maxKeys)] {
		cause := upstream.Cause(a.history.RetryAfter() > 0)
		s.Keys = append(s.Keys, status.Key{Controller: a.c.name, Upstream: a.refusedBy.name, Cause: cause, Until: a.until(now)})
		id := a.wait.id
		e.later(func() { s.Keys[i].Key = names.Clean(id.String()) }) // printing a key runs the user's code
	}
	for _, h := range e.reported(now) {
		s.Upstreams, s.Tenants = append(s.Upstreams, h.status(now)), append(s.Tenants, h.tenants(now)...)
	}
	return s
}

// reported returns the upstreams to report, by name. If there are too many, those in trouble come before those last used.
func (e *Engine) reported(now time.Time) []*host {
	var troubled, others []*host
	for entry := e.byUse.Back(); entry != nil; entry = entry.Prev() {
		switch h := entry.Value.(*host); {
		case h.report.State != status.Healthy, h.report.Waiting > 0:
			troubled = append(troubled, h)
		case !h.Used():
		case now.Sub(h.lastUse()) < idleLifetime, h.hasController():
			others = append(others, h)
		}
	}
	all := append(troubled, others...)
	all = all[:min(len(all), maxHosts)]
	slices.SortFunc(all, func(a, b *host) int { return cmp.Compare(a.name, b.name) })
	return all
}

func (h *host) lastUse() time.Time {
	return upstream.Later(upstream.Later(h.used, h.report.Since), h.Answered())
}

// describe adds the controller to s, which all controllers of that name share.
func (c *controller) describe(now time.Time, s *status.Controller) {
	s.Running += c.running.len
	s.Waiting += c.waiting()
	s.BackingOff += c.alone.len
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
	for _, l := range [...]*attemptList{&c.alone, &c.held, &c.starting} {
		if a := l.first; a != nil {
			s.WaitingSince = upstream.Earlier(cmp.Or(s.WaitingSince, now), a.wait.since)
			explain(a.explain(now))
		}
	}
	for a := range c.running.all {
		s.RunningSince = upstream.Earlier(cmp.Or(s.RunningSince, now), a.started)
		if h := a.stalledBy(); h != nil && !a.observing {
			explain(reasonUpstream, h, time.Time{})
		}
	}
}

// explain says what an attempt that has not started waits for.
func (a *Attempt) explain(now time.Time) (reason string, _ *host, until time.Time) {
	c, w := a.c, a.wait
	switch {
	case a.list == &c.alone:
		return reasonBackoff, w.host, a.until(now)
	case a.list == &c.starting:
		at, why := c.startAt(now, w.idle)
		return cmp.Or(why, w.reason), nil, at
	case w.host == nil:
		return w.reason, nil, w.until
	case a.state == queued && c.running.len >= c.workers && w.host.report.State == status.Healthy && !w.host.HasLimits():
		return reasonWorkers, nil, now
	}
	return reasonUpstream, w.host, a.until(now)
}

// stalledBy returns the upstream that a running attempt waits for, in a call of ours or in its client's own retries.
func (a *Attempt) stalledBy() *host {
	if v := a.cause(); v != nil {
		return v.host
	}
	if a.waitingCalls > 0 {
		return a.waitsFor
	}
	return nil
}

// until estimates the time of a waiting key's next try, which is zero if that is now.
func (a *Attempt) until(now time.Time) time.Time {
	return upstream.Ahead(now, upstream.Later(a.wait.returns, a.nextTry(now, &a.wait.hold)))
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

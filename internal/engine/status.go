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

// Status returns a snapshot, sorted by name. Its cost does not grow with the number of waiting keys.
func (e *Engine) Status() status.Status {
	s, sample := e.snapshot()
	for _, k := range sample {
		e.contain(func() { k.Key.Key = names.Clean(k.id.String()) })
		s.Keys = append(s.Keys, k.Key)
	}
	for i := range s.Tenants {
		s.Tenants[i].Name = names.Clean(s.Tenants[i].Name)
	}
	slices.SortFunc(s.Controllers, func(a, b status.Controller) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(s.Upstreams, func(a, b status.Upstream) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(s.Tenants, func(a, b status.Tenant) int {
		return cmp.Or(cmp.Compare(a.Upstream, b.Upstream), cmp.Compare(a.Name, b.Name), b.Until.Compare(a.Until))
	})
	s.Tenants = slices.CompactFunc(s.Tenants, func(a, b status.Tenant) bool { return a.Upstream == b.Upstream && a.Name == b.Name })
	return s
}

// A sampledKey is printed by the user's code, so that is done without the lock.
type sampledKey struct {
	status.Key
	id    keyID
	since time.Time
}

func (e *Engine) snapshot() (status.Status, []sampledKey) {
	now := e.lock()
	defer e.unlock()
	s := status.Empty()
	s.Running, s.MaxConcurrent, s.Observing = e.running, e.Settings().MaxConcurrent, e.Settings().Observe
	var sample []sampledKey
	for _, c := range slices.Collect(e.eachController) {
		// Nothing says when the controller of a Reconciler has stopped.
		if !c.gate.hasQueue() && len(c.running)+c.starting.Len()+c.waiting() == 0 && now.Sub(c.used) > idleLifetime {
			c.unregister()
			continue
		}
		i := slices.IndexFunc(s.Controllers, func(other status.Controller) bool { return other.Name == c.name })
		if i < 0 {
			i, s.Controllers = len(s.Controllers), append(s.Controllers, status.Controller{Name: c.name})
		}
		c.describe(now, &s.Controllers[i])
		sample = c.sample(now, sample)
	}
	slices.SortStableFunc(sample, func(a, b sampledKey) int { return a.since.Compare(b.since) })

	e.prune(now, idleLifetime)
	for _, h := range e.hosts {
		h.announce(now)
		s.Upstreams = append(s.Upstreams, h.status(now))
		for name, hold := range h.Holds(now) {
			s.Tenants = append(s.Tenants, status.Tenant{Name: name, Upstream: h.name, Cause: hold.Cause, Until: ahead(now, hold.Until), Waiting: h.waiting[name]})
		}
	}
	return s, sample[:min(len(sample), maxKeys)]
}

// describe adds the controller to the status of all that have its name.
func (c *controller) describe(now time.Time, s *status.Controller) {
	s.Running += len(c.running)
	s.Waiting += c.waiting() + c.starting.Len()
	s.BackingOff += c.alone.Len()
	for why, n := range c.observed {
		if s.WouldHaveHeld == nil {
			s.WouldHaveHeld = map[string]uint64{}
		}
		s.WouldHaveHeld[string(why)] += n
	}

	// The reason is that of the key which is nearest to its start, so later ones win here.
	explain := func(why Reason, h *host, until time.Time) {
		if s.Reason, s.Upstream, s.Until = string(why), "", ahead(now, until); h != nil {
			s.Upstream = h.name
		}
	}
	for _, l := range c.lists() {
		if l.Len() == 0 {
			continue
		}
		k := l.Front().Value.(*entry)
		s.WaitingSince = oldest(s.WaitingSince, k.since)
		switch {
		case l == &c.alone:
			explain(ReasonBackoff, k.host, k.next(now))
		case k.host == nil:
			explain(k.reason, nil, k.until)
		case k.added && len(c.running) >= c.workers && k.host.Parked() == 0:
			explain(ReasonWorkers, nil, now)
		default:
			explain(ReasonUpstream, k.host, k.next(now))
		}
	}
	if c.starting.Len() > 0 {
		a := c.starting.Front().Value.(*Attempt)
		s.WaitingSince = oldest(s.WaitingSince, a.since)
		at, why, _ := c.startAt(now, a)
		explain(cmp.Or(why, a.reason), nil, at)
	}
	for _, a := range c.running {
		if s.RunningSince = oldest(s.RunningSince, a.started); a.waitsFor != nil {
			explain(ReasonUpstream, a.waitsFor, a.waitsFor.Until(now))
		}
	}
}

// next estimates the time of a waiting key's next try.
func (k *entry) next(now time.Time) time.Time {
	if k.host == nil {
		return k.until
	}
	id := upstream.Tenant{Name: k.tenant, Kind: k.kind}
	return upstream.Later(k.until, upstream.Later(k.host.TurnAt(now, id, 0), ahead(now, k.host.StartAt(now, id))))
}

func (c *controller) sample(now time.Time, keys []sampledKey) []sampledKey {
	for element, n := c.alone.Front(), 0; element != nil && n < maxKeys; element, n = element.Next(), n+1 {
		k := element.Value.(*entry)
		s := status.Key{Controller: c.name, Upstream: k.history.route.host, Cause: upstream.CauseRefused, Until: ahead(now, k.next(now))}
		if k.history.retryAfter > 0 {
			s.Cause = upstream.CauseRetryAfter
		}
		keys = append(keys, sampledKey{s, k.id, k.since})
	}
	return keys
}

func (h *host) status(now time.Time) status.Upstream {
	s := status.Upstream{
		Name: h.name, State: h.state, Since: h.since, Until: ahead(now, h.Until(now)), QPS: h.QPS(now), Waiting: h.keys,
		Refusals: h.refusals, Trips: h.Trips(), QuotaSpent: h.QuotaSpent(now), CallsWithoutContext: h.withoutContext,
	}
	if left, announced := h.Remaining(now); announced {
		n := int(left)
		s.QuotaRemaining = &n
	}
	return s
}

// ahead returns t, or zero if it has come or is not known.
func ahead(now, t time.Time) time.Time {
	if !t.After(now) || !t.Before(upstream.Never) {
		return time.Time{}
	}
	return t
}

func oldest(known, t time.Time) time.Time {
	if known.IsZero() {
		return t
	}
	return upstream.Earlier(known, t)
}

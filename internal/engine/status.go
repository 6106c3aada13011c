package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/internal/holdqueue"
	"github.com/reconcilethrottle/reconcile-throttle/internal/metrics"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// maxKeys is the size of the sample of keys that back off alone.
const maxKeys = 20

// Status is a snapshot of the engine. Package throttle documents the fields.
type Status struct {
	Running, MaxConcurrent int
	Controllers            []ControllerStatus
	Upstreams              []UpstreamStatus
	Tenants                []TenantStatus
	Keys                   []KeyStatus
}

// ControllerStatus is a snapshot of one controller.
type ControllerStatus struct {
	Name             string
	Running, Waiting int
	BackingOff       int
	WaitingSince     time.Time
	Reason           string
	Upstream         string
	Until            time.Time
	RunningSince     time.Time
}

// UpstreamStatus is a snapshot of one upstream.
type UpstreamStatus struct {
	upstream.Status
	Name    string
	Since   time.Time
	Waiting int
}

// TenantStatus is a snapshot of a tenant that is held alone.
type TenantStatus struct {
	upstream.Hold
	Name, Upstream string
	Waiting        int
}

// KeyStatus is a snapshot of a key that backs off alone.
type KeyStatus struct {
	upstream.Hold
	Controller, Key, Upstream string

	since moment
	print func() string // is the user's code, so it runs without the lock
}

// survey collects what the gates say of their keys.
type survey struct {
	now        time.Time
	controller *ControllerStatus
	byHost     map[*host]int
	byTenant   map[tenantOn]int
	keys       []KeyStatus // those that have waited longest
}

type tenantOn struct {
	host   *host
	tenant string
}

// survey implements member.
func (g *gate[K]) survey(s *survey) {
	var first *entry[K] // the key that its upstreams will let through first
	var firstAt time.Time
	var firstOn *host
	for n := range g.keys.All() {
		if n.State() == holdqueue.Running {
			continue
		}
		s.controller.Waiting++
		s.controller.WaitingSince = times.Sooner(s.controller.WaitingSince, g.e.time(n.Data.since))
		if h, hold := g.alone(n, s.now); h != nil {
			s.controller.BackingOff++
			s.sample(KeyStatus{Hold: hold, Controller: g.ctl.name, Upstream: h.name, since: n.Data.since, print: func() string { return fmt.Sprint(n.Key) }})
		}
		at, h := g.expect(n, s.now)
		s.byHost[h]++
		s.byTenant[tenantOn{h, n.Place().Tenant}]++
		if first == nil || at.Before(firstAt) {
			first, firstAt, firstOn = n, at, h
		}
	}
	if first != nil {
		g.explain(s, first, firstAt, firstOn)
	}
}

func (s *survey) sample(k KeyStatus) {
	i, _ := slices.BinarySearchFunc(s.keys, k, func(a, b KeyStatus) int { return cmp.Compare(a.since, b.since) })
	if i < maxKeys {
		s.keys = slices.Insert(s.keys[:min(len(s.keys), maxKeys-1)], i, k)
	}
}

// explain says what the gate's next key waits for.
func (g *gate[K]) explain(s *survey, n *entry[K], at time.Time, h *host) {
	// Another gate of the controller may have given its own answer.
	s.controller.Upstream = ""
	s.controller.Until = time.Time{}
	reason, until := metrics.Workers, s.now
	if g.e.full() {
		reason = metrics.Cap
	}
	if at := g.e.rate.ReadyAt(s.now); at.After(until) {
		reason, until = metrics.QPS, at
	}
	if at := g.ctl.pause.ReadyAt(g.idle()); at.After(until) {
		reason, until = metrics.Pause, at
	}
	if at.After(until) {
		reason, until = metrics.Upstream, at
		if alone, _ := g.alone(n, s.now); alone != nil || h == nil {
			reason = metrics.Backoff
		}
		if h != nil {
			s.controller.Upstream = h.name
		}
	}
	s.controller.Reason = string(reason)
	if until.After(s.now) {
		s.controller.Until = until
	}
}

// Status returns a snapshot, sorted by name.
func (e *Engine) Status() Status {
	status := e.snapshot()
	for i := range status.Keys {
		k := &status.Keys[i]
		e.contain(func() { k.Key = names.Clean(k.print()) })
	}
	slices.SortFunc(status.Controllers, func(a, b ControllerStatus) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(status.Upstreams, func(a, b UpstreamStatus) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(status.Tenants, func(a, b TenantStatus) int {
		return cmp.Or(cmp.Compare(a.Upstream, b.Upstream), cmp.Compare(a.Name, b.Name), b.Until.Compare(a.Until))
	})
	status.Tenants = slices.CompactFunc(status.Tenants, func(a, b TenantStatus) bool { return a.Upstream == b.Upstream && a.Name == b.Name })
	return status
}

func (e *Engine) snapshot() Status {
	now := e.lock()
	defer e.unlock()
	status := Status{Running: e.running.count, MaxConcurrent: e.Settings().MaxConcurrent}
	oldest := map[*controller]time.Time{}
	for a := e.running.newest; a != nil; a = a.older {
		oldest[a.ctl] = a.started
	}
	s := survey{now: now, byHost: map[*host]int{}, byTenant: map[tenantOn]int{}}
	for _, c := range e.controllers {
		s.controller = &ControllerStatus{Name: c.name, Running: c.running, RunningSince: oldest[c]}
		for g := range c.gates {
			g.survey(&s)
		}
		status.Controllers = append(status.Controllers, *s.controller)
	}
	status.Keys = s.keys
	for _, h := range e.hosts {
		u := h.status(now)
		u.Waiting = s.byHost[h]
		status.Upstreams = append(status.Upstreams, u)
		for name, hold := range h.Tenants(now) {
			status.Tenants = append(status.Tenants, TenantStatus{hold, names.Clean(name), h.name, s.byTenant[tenantOn{h, name}]})
		}
	}
	return status
}

func (h *host) status(now time.Time) UpstreamStatus {
	s := UpstreamStatus{Status: h.Status(now), Name: h.name, Since: h.since}
	if !s.Until.After(now) {
		s.Until = time.Time{}
	}
	return s
}

// Sample implements [metrics.Source].
func (e *Engine) Sample(into *metrics.Sample) {
	status, now := e.Status(), time.Now()
	age := func(t time.Time) time.Duration {
		if t.IsZero() {
			return 0
		}
		return now.Sub(t)
	}
	for _, c := range status.Controllers {
		into.Controller(c.Name, metrics.Controller{
			Running: c.Running, Waiting: c.Waiting, BackingOff: c.BackingOff,
			LongestWait: age(c.WaitingSince), LongestRun: age(c.RunningSince),
		})
	}
	held := map[string]int{}
	for _, t := range status.Tenants {
		held[t.Upstream]++
	}
	for _, u := range status.Upstreams {
		// Most hosts never refuse, and need no series.
		if u.Refusals > 0 || u.State != upstream.Healthy || u.QPS > 0 || held[u.Name] > 0 || u.Name == defaults.Upstream {
			into.Upstream(u.Name, metrics.Host{
				Open: u.State == upstream.Open, QuotaSpent: u.QuotaSpent, QPS: u.QPS,
				HeldTenants: held[u.Name], Refusals: u.Refusals, Trips: u.Trips,
			})
		}
	}
}

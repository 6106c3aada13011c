package engine

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/internal/metrics"
)

// State is an upstream's condition, as users see it.
type State string

// The states. Package throttle documents them.
const (
	Healthy State = "healthy"
	Limited State = "limited"
	Open    State = "open"
)

// Status is a snapshot of the engine. Package throttle documents the fields.
type Status struct {
	Running, MaxConcurrent int
	Controllers            []ControllerStatus
	Upstreams              []UpstreamStatus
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
}

// UpstreamStatus is a snapshot of one upstream.
type UpstreamStatus struct {
	Name            string
	State           State
	Since, Until    time.Time
	QPS             float64
	Waiting         int
	Refusals, Trips uint64
}

// survey collects what the gates of one controller say of their keys.
type survey struct {
	now time.Time
	ControllerStatus
	byUpstream map[*upstream]int
}

// survey implements contender.
func (g *gate[K]) survey(s *survey) {
	var first *entry[K] // the key that its upstreams will let through first
	var firstAt time.Time
	var firstOn *upstream
	home := g.ctl.governor()
	homeAt := home.expectAt(s.now)
	for _, n := range g.keys {
		if n.line == nil && (n.run != nil || !g.host.sendsAway) {
			continue
		}
		s.Waiting++
		s.WaitingSince = sooner(s.WaitingSince, n.since)
		if n.past.alone() {
			s.BackingOff++
		}
		on, at := home, homeAt
		if own := latest(n.due, n.on.expectAt(s.now)); n.on != nil && own.After(at) {
			on, at = n.on, own
		}
		if n.urgent {
			on, at = nil, time.Time{}
		}
		s.byUpstream[on]++
		if first == nil || at.Before(firstAt) {
			first, firstAt, firstOn = n, at, on
		}
	}
	if first == nil {
		return
	}
	reason, until := metrics.Workers, s.now
	if g.e.slots.Full() {
		reason = metrics.Cap
	}
	if at := g.e.rate.ReadyAt(s.now); at.After(until) {
		reason, until = metrics.QPS, at
	}
	if at := g.ctl.pause.ReadyAt(g.host.idle()); at.After(until) {
		reason, until = metrics.Pause, at
	}
	if firstAt.After(until) && firstOn != nil {
		reason, until, s.Upstream = metrics.Upstream, firstAt, firstOn.name
		if first.past.alone() && first.due.Equal(firstAt) {
			reason = metrics.Backoff
		}
	}
	if s.Reason = string(reason); until.After(s.now) {
		s.Until = until
	}
}

// Status returns a snapshot, sorted by name.
func (e *Engine) Status() Status {
	now := e.lock()
	defer e.unlock()
	e.expire(now)
	status := Status{Running: e.slots.Used(), MaxConcurrent: e.slots.Limit}
	byUpstream := map[*upstream]int{}
	for _, c := range e.controllers {
		c.sweep(now)
		s := survey{now, ControllerStatus{Name: c.name, Running: c.running}, byUpstream}
		for _, g := range c.gates {
			g.survey(&s)
		}
		status.Controllers = append(status.Controllers, s.ControllerStatus)
	}
	for _, u := range e.upstreams {
		s := u.status(now)
		s.Waiting = byUpstream[u]
		status.Upstreams = append(status.Upstreams, s)
	}
	slices.SortFunc(status.Controllers, func(a, b ControllerStatus) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(status.Upstreams, func(a, b UpstreamStatus) int { return cmp.Compare(a.Name, b.Name) })
	return status
}

func (u *upstream) status(now time.Time) UpstreamStatus {
	s := UpstreamStatus{
		Name: u.name, State: u.state, Since: u.since, QPS: u.qps(now),
		Waiting: u.waiting, Refusals: u.refusals, Trips: u.trips,
	}
	if at := u.expectAt(now); at.After(now) {
		s.Until = at
	}
	return s
}

// qps returns the lowest of the upstream's rates, or zero if it has none.
func (u *upstream) qps(now time.Time) float64 {
	var lowest float64
	for _, qps := range [...]float64{u.ceiling.QPS(), u.learned.QPS(now), u.share.QPS(now)} {
		if lowest == 0 || qps > 0 && qps < lowest {
			lowest = qps
		}
	}
	return lowest
}

var announcements = map[State]string{
	Healthy: "Upstream is healthy again",
	Limited: "Upstream is being paced",
	Open:    "Upstream is refusing, so its work is on hold",
}

// announce logs a change of state and tells the user.
func (e *Engine) announce(s UpstreamStatus) {
	e.later(func() {
		fields := []any{"upstream", s.Name, "state", string(s.State)}
		if s.State == Open {
			fields = append(fields, "until", s.Until)
		} else if s.QPS > 0 {
			fields = append(fields, "qps", rounded(s.QPS))
		}
		e.Log.Info(announcements[s.State], fields...)
		if e.onChange != nil {
			e.onChange(s)
		}
	})
}

// Sample implements [metrics.Source].
func (e *Engine) Sample(into *metrics.Sample) {
	status, now := e.Status(), time.Now()
	for _, c := range status.Controllers {
		var oldest time.Duration
		if c.Waiting > 0 {
			oldest = now.Sub(c.WaitingSince)
		}
		into.Controller(c.Name, c.Running, c.Waiting, c.BackingOff, oldest)
	}
	for _, u := range status.Upstreams {
		// Most hosts never refuse, and need no series.
		if u.Refusals > 0 || u.State != Healthy || u.QPS > 0 || u.Name == defaults.Upstream {
			into.Upstream(u.Name, u.State == Open, u.QPS, u.Refusals, u.Trips)
		}
	}
}

// rounded keeps three digits, which is all that a reader of a log wants.
func rounded(f float64) float64 {
	f, _ = strconv.ParseFloat(strconv.FormatFloat(f, 'g', 3, 64), 64)
	return f
}

package engine

import (
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const (
	severalAttempts = 8
	maxHabits       = 4
	// boundFor is how long a controller stays under an upstream that refused it and is free again.
	boundFor = 15 * time.Minute
)

// A route is a kind of work on a named upstream. The zero value is none.
type route struct {
	host string
	kind upstream.Kind
}

// An expectation is an upstream that a key is expected to call.
type expectation struct {
	host    *host
	kind    upstream.Kind
	guessed bool // whether only the controller's other keys suggest it
	assumed bool // whether the attempt counts as a call, though no guard sees one
}

// habits is what a controller's attempts have in common.
type habits struct {
	attempts int
	usual    []habit
	// When an error that no guard had seen last showed a refusal.
	refusedByOwn, refusedByKubernetes time.Time
}

// A habit counts the latest attempts in a row that called an upstream, and those for one kind of work.
type habit struct {
	route
	streak, kindStreak int
}

// learn takes the routes that an attempt needed.
func (h *habits) learn(routes []route) {
	h.attempts++
	var room [maxHabits]habit
	before := append(room[:0], h.usual...)
	h.usual = h.usual[:0]
	for _, r := range routes[:min(len(routes), maxHabits)] {
		next := habit{r, 1, 1}
		if i := slices.IndexFunc(before, func(b habit) bool { return b.host == r.host }); i >= 0 {
			if next.streak += before[i].streak; before[i].kind == r.kind {
				next.kindStreak += before[i].kindStreak
			}
		}
		h.usual = append(h.usual, next)
	}
}

// expected appends the upstreams that an attempt is expected to call.
func (c *controller) expected(now time.Time, a *Attempt, all []expectation) []expectation {
	bound := c.bound(now, a)
	add := func(r route, guessed bool) {
		if r.host == "" {
			return
		}
		h := c.e.hosts[r.host]
		if h != nil && !slices.ContainsFunc(all, func(x expectation) bool { return x.host == h }) {
			all = append(all, expectation{h, r.kind, guessed, h.name == a.named || h == bound[0] || h == bound[1]})
		}
	}
	if a.history != nil {
		add(a.history.route, false)
	}
	if a.named == "" || a.named == a.remembered.host {
		add(a.remembered, false)
	}
	several := min(severalAttempts, c.attempts)
	for _, h := range c.usual {
		if h.kindStreak < several {
			h.kind = upstream.Kind{}
		}
		if h.host == a.named || a.named == "" && a.remembered.host == "" && h.streak >= several {
			add(h.route, h.host != a.named)
		}
	}
	if a.named != "" {
		add(route{host: c.e.host(now, a.named).name}, false)
	}
	for _, h := range bound {
		if h != nil {
			add(route{host: h.name}, false)
		}
	}
	return all
}

// bound returns the upstreams that answer for every attempt of the controller: its own, and the API
// server. Each is nil unless it has refused the controller, or is limited on somebody's word.
func (c *controller) bound(now time.Time, a *Attempt) (both [2]*host) {
	lately := func(refused time.Time, h *host) bool {
		return !refused.IsZero() && (now.Sub(refused) < boundFor || h.state != status.Healthy)
	}
	if h := c.own; a.named == "" && (lately(c.refusedByOwn, h) || h.HasCeiling() || h.Following()) {
		both[0] = h
	}
	if !c.refusedByKubernetes.IsZero() {
		if h := c.e.hosts[defaults.Kubernetes]; lately(c.refusedByKubernetes, h) {
			both[1] = h
		}
	}
	return both
}

// doubtGuess runs after an attempt that did not need what the newest guessed keys are parked for.
// It has two of them looked at again, so a run of such keys soon leaves a line that is not theirs.
func (c *controller) doubtGuess(routes []route) {
	for range 2 {
		if c.guessed.Len() == 0 {
			return
		}
		k := c.guessed.Back().Value.(*entry)
		if slices.ContainsFunc(routes, func(r route) bool { return r.host == k.host.name && (k.kind == r.kind || k.kind == upstream.Kind{}) }) {
			return
		}
		k.moveTo(&c.others)
		c.requeue(k)
	}
}

// tryGuess starts the newest key that is parked for a spent quota on a guess. Such a quota lets no
// probe go, and the key may make only requests that it does not count.
func (c *controller) tryGuess(now time.Time) {
	c.trial.set(c.e, upstream.Later(now.Add(time.Second), c.tried.Add(patience)), func(now time.Time) {
		if c.tried = now; c.guessed.Len() > 0 {
			k := c.guessed.Back().Value.(*entry)
			k.event = k.event || k.host.Spent(now, upstream.Tenant{Name: k.tenant, Kind: k.kind})
			c.requeue(k)
		}
	})
}

// A memory keeps the limited upstream that each key last called. It forgets the older half when it
// is full or old, so nothing has to walk through it.
type memory[K comparable] struct {
	recent, older map[K]route
	began         time.Time
}

func (m *memory[K]) get(now time.Time, key K) route {
	const most, lifetime = 50_000, time.Hour
	if len(m.recent)+len(m.older) == 0 {
		return route{}
	}
	if age := now.Sub(m.began); age > 2*lifetime {
		*m = memory[K]{}
	} else if age > lifetime || len(m.recent) >= most {
		*m = memory[K]{older: m.recent, began: now}
	}
	if r, ok := m.recent[key]; ok {
		return r
	}
	return m.older[key]
}

func (m *memory[K]) set(now time.Time, key K, r route) {
	delete(m.older, key)
	if r.host == "" {
		delete(m.recent, key)
		return
	}
	if m.recent == nil {
		m.recent, m.began = map[K]route{}, now
	}
	m.recent[key] = r
}

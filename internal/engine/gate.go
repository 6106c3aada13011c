package engine

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/expiring"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// Hooks are the user's functions of a key. Any may be nil.
type Hooks[K comparable] struct {
	Tenant   func(K) string
	Upstream func(K) string
	Urgent   func(K) bool
	OnHold   func(key K, upstream string, until time.Time)
}

// A Gate stands between one controller's workers and their keys.
type Gate[K comparable] struct {
	controller
	hooks  Hooks[K]
	onHold callbacks
	add    func(key K, priority int, urgent bool) // nil without a queue

	keys       map[K]*Attempt // that wait, and with a queue those that run
	memories   expiring.Map[K, memory]
	lastStarts expiring.Map[K, time.Time] // for min-interval, which has to hold for any number of keys
	errors     errorBackoff[K]
}

// NewGate returns a gate. add puts a key into the controller's workqueue. If it is nil, a key that has
// to wait is handed back to the controller with a delay. workers is zero if it is not known.
func NewGate[K comparable](e *Engine, name string, workers int, hooks Hooks[K], add func(key K, priority int, urgent bool)) *Gate[K] {
	g := &Gate[K]{hooks: hooks, add: add, keys: map[K]*Attempt{}}
	g.controller = controller{e: e, hasQueue: add != nil, workers: workers, closed: make(chan struct{}), observed: map[string]uint64{}}
	g.memories.Lifetime, g.memories.Most = idleLifetime, maxRemembered
	g.lastStarts.Most = math.MaxInt
	g.Rename(name)
	return g
}

// Rename lets the outermost wrapper name a gate, before any work.
func (g *Gate[K]) Rename(name string) {
	now := g.e.lock()
	defer g.e.unlock()
	g.name = names.Clean(name)
	g.e.unused.matched("controller " + g.name)
	if g.hasQueue {
		g.register(now)
		g.configure(now)
	}
}

// Reschedule applies requeue-jitter to a key's own delay, and says whether requeue-low-priority applies.
func (g *Gate[K]) Reschedule(after time.Duration) (_ time.Duration, lowPriority bool) {
	all := g.e.Settings()
	if all.Observe {
		return after, false
	}
	s := all.For(g.name)
	if s.RequeueJitter > 0 {
		g.e.mu.Lock()
		share := s.RequeueJitter * (2*g.e.random.Float64() - 1)
		g.e.mu.Unlock()
		// The change alone is worked out in floating point, since the longest delay would overflow.
		after += min(time.Duration(share*float64(after)), forever-after)
	}
	return after, s.RequeueLowPriority
}

// Engine returns the engine that the gate belongs to.
func (g *Gate[K]) Engine() *Engine { return g.e }

type typedID[K comparable] struct {
	g   *Gate[K]
	key K
}

func (id typedID[K]) add(priority int, urgent bool) { id.g.add(id.key, priority, urgent) }
func (id typedID[K]) forget()                       { delete(id.g.keys, id.key) }
func (id typedID[K]) String() string                { return fmt.Sprint(id.key) }

// ask calls a hook. One that is missing or panics gives the zero value.
func ask[K comparable, V string | bool](e *Engine, hook func(K) V, key K) (answer V) {
	if hook != nil {
		e.contain(func() { answer = hook(key) })
	}
	return answer
}

// Urgent reports whether a key goes ahead of the others.
func (g *Gate[K]) Urgent(key K) bool {
	return g.hooks.Urgent != nil && !g.e.Settings().Observe && ask(g.e, g.hooks.Urgent, key)
}

// NextNumber numbers the key that a worker is about to take. Workers are given keys in the order in which they ask,
// but may reach Start in any order, which would make the first keys of a batch look like its newest.
func (g *Gate[K]) NextNumber() uint64 { return g.taken.Add(1) }

// Start returns an attempt once the key may run. It returns nil if the key has to wait without a worker.
// A gate with a queue then adds the key back by itself, and one without says when to try again.
func (g *Gate[K]) Start(ctx context.Context, key K, priority int, number uint64) (_ *Attempt, retry time.Duration) {
	urgent, tenant, named := g.Urgent(key), ask(g.e, g.hooks.Tenant, key), ask(g.e, g.hooks.Upstream, key)
	if named != "" {
		named = names.Upstream(named)
	}
	now := g.e.lock()
	defer g.e.unlock()
	g.register(now)
	g.e.checkSettings(now)

	a := g.arrive(now, key, priority, number)
	a.urgent, a.tenant, a.named = urgent, tenant, named
	wokenBy := a.wokenBy()
	h, now := a.start(ctx, now)
	switch {
	case a.state == running:
		g.started(now, key, a)
	case h != nil:
		retry = g.setAside(now, key, a, h)
	default: // its wait for a slot was ended
		retry = g.abandon(now, key, a)
	}
	if wokenBy != nil {
		a.wait.place.acknowledge(now, wokenBy)
	}
	g.reviewGuesses(now)
	if a.state != running {
		return nil, retry
	}
	return a, 0
}

// arrive returns the attempt for a key that a worker has taken, which is a new one unless the key was waiting.
func (g *Gate[K]) arrive(now time.Time, key K, priority int, number uint64) *Attempt {
	a := g.keys[key]
	if a == nil || a.state == running {
		a = &Attempt{c: &g.controller, priority: priority}
		a.memory, _ = g.memories.Get(now, key)
		a.comeBack(now, number, false)
	} else {
		delete(g.keys, key)
		expected := a.wasExpected(now)
		a.leave()
		if !expected {
			a.comeBack(now, number, true)
		}
		a.state, a.priority = starting, max(a.priority, priority)
	}
	if g.settings.MinInterval > 0 {
		g.lastStarts.Lifetime = g.settings.MinInterval
		a.lastStart, _ = g.lastStarts.Get(now, key)
	}
	return a
}

func (g *Gate[K]) started(now time.Time, key K, a *Attempt) {
	if g.hasQueue {
		g.keys[key] = a
	}
	if g.settings.MinInterval > 0 {
		g.lastStarts.Lifetime = g.settings.MinInterval
		g.lastStarts.Set(now, key, now)
	}
}

// abandon ends an attempt that has not started. If the controller lives on, it brings the key back.
func (g *Gate[K]) abandon(now time.Time, key K, a *Attempt) (retry time.Duration) {
	a.state = ended
	a.moveTo(nil)
	a.due = now
	g.memories.Set(now, key, a.memory)
	return RequeueSentinel
}

// setAside makes a key wait without a worker. It calls OnHold if the key was refused or its upstream is refusing.
func (g *Gate[K]) setAside(now time.Time, key K, a *Attempt, h *hold) (retry time.Duration) {
	// Without a queue, callers may run one key twice at once.
	if g.keys[key] != nil || isClosed(g.closed) {
		return g.abandon(now, key, a)
	}
	w := a.beginWait(now)
	if w.id == nil {
		w.id = typedID[K]{g, key}
		g.tellOnHold(now, key, a, h)
	}
	g.keys[key] = a
	return a.park(now, h)
}

func (g *Gate[K]) tellOnHold(now time.Time, key K, a *Attempt, h *hold) {
	if g.hooks.OnHold == nil || h.host == nil {
		return
	}
	if a.refusedBy == nil && h.host.RefusingSince(now, &h.who).IsZero() {
		return
	}
	name, until := h.host.name, upstream.Later(now, a.nextTry(now, h))
	g.e.callBack(&g.onHold, func() { g.hooks.OnHold(key, name, until) })
}

// finish ends an attempt, and brings its key back if it has to run again.
func (g *Gate[K]) finish(now time.Time, key K, a *Attempt) (retry time.Duration) {
	again := a.runsAgain()
	a.end(now, again)
	if again {
		retry = g.runAgain(now, key, a)
	} else if m := a.remember(); m.isEmpty() {
		g.memories.Delete(key)
	} else {
		g.memories.Set(now, key, m)
	}
	// The reconcile's context may be kept for long, and the attempt with it.
	a.memory, a.wait, a.visits = memory{}, nil, nil

	g.reviewGuesses(now)
	g.e.dispatch(now)
	if g.running.len == 0 && isClosed(g.closed) {
		g.unregister()
	}
	return retry
}

// runAgain makes the next attempt of a key, which waits for the key's backoff.
func (g *Gate[K]) runAgain(now time.Time, key K, a *Attempt) (retry time.Duration) {
	next := &Attempt{c: a.c, tenant: a.tenant, named: a.named, priority: a.priority, arrived: a.arrived, event: a.event}
	cause := a.cause()
	if cause == nil {
		cause = &a.visits[0] // its deadline has passed
	}
	next.memory = memory{
		hasRun: true, routes: a.routesUsed(), due: a.due,
		history: cause.permit.Retry(now, a.outcome == succeeded && !cause.noted), refusedBy: cause.host, logged: a.logged,
	}
	h := &hold{reason: reasonBackoff, until: next.history.BackoffAt(), claim: claim{host: cause.host}}
	if g.e.Settings().Observe {
		h.until = now
	}
	retry = g.setAside(now, key, next, h)
	if text, refused := cause.permit.WasRefused(); refused && next.state == waiting {
		cause.host.logLongRefusal(now, next, text)
	}
	return retry
}

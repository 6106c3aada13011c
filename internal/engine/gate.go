package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// maxRemembered is the number of keys in each half of a gate's expiring maps.
const maxRemembered = 50_000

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
	intervals[K]
	hooks  Hooks[K]
	onHold callbacks
	add    func(key K, priority int) // nil without a queue
	keys   map[K]*Attempt            // that wait or run
	routes expiringMap[K, route]     // the limited upstream that each key last called
	pasts  expiringMap[K, *history]  // of the refused keys that do not wait, because the throttle only observes
}

// NewGate returns a gate. add puts a key into the controller's workqueue. If it is nil, a key that has
// to wait is handed back to the controller with a delay. workers is zero if it is not known.
func NewGate[K comparable](e *Engine, name string, workers int, hooks Hooks[K], add func(key K, priority int)) *Gate[K] {
	g := &Gate[K]{hooks: hooks, add: add, keys: map[K]*Attempt{}, intervals: intervals[K]{failures: map[K]failures{}}}
	g.controller = controller{e: e, gate: g, workers: workers, closed: make(chan struct{}), observed: map[string]uint64{}}
	g.Rename(name)
	return g
}

// Rename lets the outermost wrapper name a gate, before any work.
func (g *Gate[K]) Rename(name string) {
	now := g.e.lock()
	defer g.e.unlock()
	g.name = names.Clean(name)
	g.e.unused.matched("controller " + g.name)
	if g.hasQueue() {
		g.register(now)
		g.configure(now)
	}
}

func (g *Gate[K]) hasQueue() bool { return g.add != nil }

// Engine returns the engine that the gate belongs to.
func (g *Gate[K]) Engine() *Engine { return g.e }

type typedID[K comparable] struct {
	g   *Gate[K]
	key K
}

func (id typedID[K]) add(priority int) { id.g.add(id.key, priority) }
func (id typedID[K]) forget()          { delete(id.g.keys, id.key) }
func (id typedID[K]) String() string   { return fmt.Sprint(id.key) }

// ask calls a hook. One that is missing or panics gives the zero value.
func ask[K comparable, V string | bool](e *Engine, hook func(K) V, key K) (answer V) {
	if hook != nil {
		e.contain(func() { answer = hook(key) })
	}
	return answer
}

// Urgent reports whether a key goes ahead of the others.
func (g *Gate[K]) Urgent(key K) bool {
	return !g.e.Settings().Observe && ask(g.e, g.hooks.Urgent, key)
}

// Start returns an attempt once the key may run. It returns nil if the key has to wait without a worker.
// A gate with a queue then adds the key back by itself, and one without says when to try again.
func (g *Gate[K]) Start(ctx context.Context, key K, priority int) (_ *Attempt, retry time.Duration) {
	urgent, tenant, named := g.Urgent(key), ask(g.e, g.hooks.Tenant, key), ask(g.e, g.hooks.Upstream, key)
	if named != "" {
		named = names.Upstream(named)
	}
	now := g.e.lock()
	defer g.e.unlock()
	g.register(now)
	g.e.checkSettings(now)

	a := g.arrive(now, key, priority)
	if a.named != named && a.id != nil { // WithUpstreamOf now gives another upstream
		a.past = history{}
	}
	a.urgent, a.tenant, a.named = urgent, tenant, named
	a.remembered, a.earliest = g.routes.get(key), g.earliest(now, key, g.settings, a.event)
	a.place.flow, a.place.refusals, a.place.priority = flow{&g.controller, tenant}, a.past.Refusals, a.priority
	h, ok := a.start(ctx, now)
	now = time.Now()
	before := a.place
	a.place.woken = false
	defer before.acknowledge(now)
	if ok && h.reason == "" {
		g.keys[key] = a
		if g.settings.MinInterval > 0 {
			g.lastStart.set(key, a.started)
		}
		return a, 0
	}
	if !ok {
		a.moveTo(nil)
		return nil, RequeueSentinel
	}
	return nil, g.setAside(now, key, a, h)
}

// arrive returns the attempt for a key that a worker has taken, which is a new one unless the key was waiting.
func (g *Gate[K]) arrive(now time.Time, key K, priority int) *Attempt {
	g.routes.age(now, idleLifetime, maxRemembered)
	g.pasts.age(now, idleLifetime, maxRemembered)
	a := g.keys[key]
	if a == nil || !a.started.IsZero() {
		a = g.newAttempt(priority)
		if past := g.pasts.get(key); past != nil {
			a.past = *past
			g.pasts.set(key, nil)
		}
		return a
	}
	// The key has had an event unless the gate has added it back.
	a.event = a.event || g.hasQueue() && !a.added || now.Before(a.polls)
	a.priority = max(a.priority, priority)
	a.leave()
	delete(g.keys, key)
	return a
}

func (c *controller) newAttempt(priority int) *Attempt {
	return &Attempt{e: c.e, c: c, shutdown: c.closed, priority: priority, place: place{isKey: true}}
}

// setAside makes a key wait without a worker. It calls OnHold if the key was refused or its upstream is refusing.
func (g *Gate[K]) setAside(now time.Time, key K, a *Attempt, h hold) (retry time.Duration) {
	if other := g.keys[key]; other != nil || isClosed(g.closed) {
		a.moveTo(nil) // without a queue, callers may run one key twice at once
		return RequeueSentinel
	}
	isNew := a.id == nil
	g.keys[key], a.id = a, typedID[K]{g, key}
	if isNew && g.hooks.OnHold != nil && h.host != nil && (a.past.tries > 0 || h.host.Refuses(now, h.tenant)) {
		until := upstream.Later(h.until, h.host.TurnAt(now, h.tenant, 0, 0))
		g.e.callBack(&g.onHold, func() { g.hooks.OnHold(key, h.host.name, until) })
	}
	return a.wait(now, h)
}

// finish ends an attempt, and brings its key back if it has to run again.
func (g *Gate[K]) finish(now time.Time, key K, a *Attempt) (retry time.Duration) {
	defer g.e.dispatch(now)
	if g.keys[key] == a {
		delete(g.keys, key)
	}
	a.moveTo(nil)
	g.e.running--
	g.pause.Finish(now)
	g.used = now
	if g.running.Len() == 0 && isClosed(g.closed) {
		defer g.unregister()
	}
	a.end(now)
	g.routes.set(key, g.learn(now, a))
	if !a.again() {
		a.place.passProbe(now)
		return 0
	}

	next, cause := g.newAttempt(a.priority), a.cause()
	next.tenant, next.named, next.past = a.tenant, a.named, a.past
	next.past.add(now, g.e, cause)
	if a.place.probe { // the key does need the spent quota, so it must not be the next probe
		next.past.Refusals = max(next.past.Refusals, 1)
	}
	if a.observing {
		g.pasts.set(key, &next.past)
		return 0
	}
	retry = g.setAside(now, key, next, next.backoff(now))
	if cause != nil && cause.refused && next.id != nil {
		cause.host.logLongRefusal(now, next, cause.text)
	}
	return retry
}

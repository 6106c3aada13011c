package engine

import (
	"context"
	"fmt"
	"time"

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
	hooks   Hooks[K]
	onHold  callbacks
	add     func(key K, priority int) // nil without a queue
	keys    map[K]*entry
	current map[K]*Attempt // with a queue: the attempts between Get and Done
	memory  memory[K]
	timing  timing[K]
}

// NewGate returns a gate. add puts a key into the controller's workqueue. If it is nil, a key that has
// to wait is handed back to the controller with a delay. workers is zero if it is not known.
func NewGate[K comparable](e *Engine, name string, workers int, hooks Hooks[K], add func(key K, priority int)) *Gate[K] {
	g := &Gate[K]{hooks: hooks, add: add, keys: map[K]*entry{}, current: map[K]*Attempt{}}
	g.controller = controller{
		e: e, name: names.Clean(name), gate: g, workers: workers, shutdown: make(chan struct{}),
		lanes: map[*host]*upstream.Lane{}, observed: map[Reason]uint64{},
	}
	g.used = e.lock()
	defer e.unlock()
	e.unused.matched("controller " + g.name)
	if add != nil {
		g.register(g.name)
	}
	return g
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
	return g.hooks.Urgent != nil && !g.e.Settings().Observe && ask(g.e, g.hooks.Urgent, key)
}

// Start returns an attempt once the key may run. It returns nil if the key has to wait without a worker.
// A gate with a queue then adds the key back by itself, and one without says when to try again.
func (g *Gate[K]) Start(ctx context.Context, key K, priority int) (_ *Attempt, retry time.Duration) {
	a := &Attempt{e: g.e, controller: &g.controller, urgent: ask(g.e, g.hooks.Urgent, key)}
	tenant := ask(g.e, g.hooks.Tenant, key)
	if name := ask(g.e, g.hooks.Upstream, key); name != "" {
		a.named = names.Upstream(name)
	}
	now := g.e.lock()
	defer g.e.unlock()
	k := g.prepare(now, key, a, priority)
	a.tenant = tenant

	var h hold
	if g.e.Settings().Observe {
		g.take(k)
		g.observe(now, a)
		return g.started(now, key, a), 0
	}
	if h = g.obstacle(now, a); h.parks && !g.hasQueue() {
		now, h = g.awaitNearTurn(ctx, now, a, h)
		k = g.keys[key]
	}
	if h.reason == "" {
		g.take(k)
		var ok bool
		if now, h, ok = g.awaitStart(ctx, now, a); !ok {
			g.returnTurn(now, a.turn)
			return nil, Requeue
		}
		if h.reason == "" {
			return g.started(now, key, a), 0
		}
	}
	g.returnTurn(now, a.turn)
	a.turn = nil
	return nil, g.hold(now, key, a.keyState, h)
}

// prepare gives an attempt what is known of its key, and returns the key's entry if it was waiting.
func (g *Gate[K]) prepare(now time.Time, key K, a *Attempt, priority int) *entry {
	if !g.registered && !isClosed(g.shutdown) {
		g.used = now
		g.register(g.name)
	}
	if !g.e.unused.checked {
		g.e.checkSettings(now)
	}
	a.priority, a.remembered = priority, g.memory.get(now, key)
	a.notBefore, a.notBeforeReason = g.timing.notBefore(now, key, g.settings)
	k := g.keys[key]
	if k == nil {
		return nil
	}
	g.arrive(now, k, priority)
	a.keyState, k.turn = k.keyState, nil
	if a.history != nil && a.history.named != a.named {
		a.history = nil // it has been pointed at another upstream
	}
	if a.turn != nil {
		a.expects = g.expected(now, a, a.room[:0])
	}
	return k
}

func (g *Gate[K]) take(k *entry) {
	if k != nil {
		g.remove(k)
	}
}

func (g *Gate[K]) started(now time.Time, key K, a *Attempt) *Attempt {
	g.timing.started(a.started, key, g.settings)
	if g.hasQueue() {
		g.current[key] = a
	}
	return a
}

// hold makes a key wait, and tells the user if it was refused or meets an upstream that refuses.
func (g *Gate[K]) hold(now time.Time, key K, state keyState, h hold) (retry time.Duration) {
	if isClosed(g.shutdown) {
		return Requeue
	}
	k := g.keys[key]
	isNew := k == nil
	if isNew {
		k = &entry{id: typedID[K]{g, key}}
		g.keys[key] = k
	}
	g.leave(k) // before its tenant can change
	k.keyState = state
	retry = g.wait(now, k, h)
	if !isNew || g.hooks.OnHold == nil || h.host == nil {
		return retry
	}
	if id := (upstream.Tenant{Name: state.tenant, Kind: h.kind}); state.history != nil || h.host.Refuses(now, id) {
		until := upstream.Later(h.until, h.host.TurnAt(now, id, 0))
		g.onHold.send(g.e, func() { g.hooks.OnHold(key, h.host.name, until) })
	}
	return retry
}

// finish ends an attempt, and brings its key back if it has to run again.
func (g *Gate[K]) finish(now time.Time, key K, a *Attempt) (retry time.Duration) {
	cause, again := a.cause(), a.again()
	var room [maxHabits]route
	routes, limited := a.end(now, room[:0])
	g.stop(now, a)
	g.learn(routes)
	g.memory.set(now, key, limited)
	if cause == nil && !a.observing {
		g.doubtGuess(routes)
	}
	defer g.e.dispatch(now)
	if !again || a.observing && !a.failed {
		return 0
	}

	if a.history == nil {
		a.history = &history{}
	}
	a.history.named = a.named
	a.history.add(now, cause, g.e.Settings(), g.e.random)
	a.keyState = keyState{tenant: a.tenant, priority: a.priority, history: a.history}
	if a.observing {
		g.observeRefused(now, key, a.keyState)
		return 0
	}
	retry = g.hold(now, key, a.keyState, g.backoff(now, a))
	if k := g.keys[key]; k != nil && cause != nil && !cause.heldBack {
		g.logLasting(now, cause.visit.host, k, cause.text)
	}
	return retry
}

// observeRefused keeps the history of a key that its controller will retry, so that blame works as
// it would with the throttle on. The key is in no list, because it does not wait.
func (g *Gate[K]) observeRefused(now time.Time, key K, state keyState) {
	k := &entry{keyState: state, id: typedID[K]{g, key}}
	g.keys[key] = k
	k.alarm.set(g.e, now.Add(abandoned), func(time.Time) { g.remove(k) })
}

package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/metrics"
	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// Engine is the admission state of one process.
type Engine struct {
	Log     logr.Logger
	Metrics *metrics.Metrics

	onChange func(UpstreamStatus)
	settings atomic.Pointer[Settings] // also read without the lock

	mu          sync.Mutex
	slots       pacing.Slots[contender] // its line holds the gates that have waiting keys
	rate        pacing.Rate
	controllers map[string]*controller
	upstreams   map[string]*upstream
	strays      []stray
	answers     []answer // oldest first
	watchers    []chan struct{}
	arrivals    uint64    // numbers the keys as they join a line
	fullAt      time.Time // when a slot was last freed at the cap
	checked     bool      // whether the overrides were compared with the controllers

	seen  time.Time // when the clock was last read
	timer *time.Timer
	wake  time.Time // when the timer fires, or zero

	outbox   []func() // logging and callbacks, which must not run under the lock
	draining bool     // whether some goroutine is running the outbox
}

// contender is a gate, whatever its type of key.
type contender interface {
	// start starts one waiting key if it can, and otherwise returns the time at
	// which to ask again, if only time is in the way.
	start(now time.Time) (started bool, retry time.Time)
	// survey adds the gate's waiting keys to a status.
	survey(s *survey)
	// configure applies new settings to the keys that are resting.
	configure(now time.Time)
	sweep(now time.Time)
}

// New returns an engine. onChange may be nil.
func New(s *Settings, log logr.Logger, m *metrics.Metrics, onChange func(UpstreamStatus)) *Engine {
	e := &Engine{
		Log:         log,
		Metrics:     m,
		onChange:    onChange,
		controllers: map[string]*controller{},
		upstreams:   map[string]*upstream{},
	}
	e.Configure(s)
	metrics.Watch(m, e)
	return e
}

// Settings returns the settings in force.
func (e *Engine) Settings() *Settings { return e.settings.Load() }

// Classify recognises throttling, with the user's matchers.
func (e *Engine) Classify(err error) breaker.Signal {
	if err == nil {
		return breaker.Signal{}
	}
	return e.Settings().Classifier.Classify(err)
}

// Configure puts settings in force, also for the keys that are waiting.
func (e *Engine) Configure(s *Settings) {
	now := e.lock()
	defer e.unlock()
	e.settings.Store(s)
	e.checked = false
	e.slots.Limit = s.MaxConcurrent
	e.rate.Set(now, s.Limit.QPS, s.Limit.Burst)
	for _, u := range e.upstreams {
		u.configure(now)
	}
	for _, c := range e.controllers {
		c.configure(now)
	}
	e.dispatch(now)
}

// lock reads the clock once it has the lock, so that time never runs backwards
// for the accounts.
func (e *Engine) lock() time.Time {
	e.mu.Lock()
	return e.now()
}

func (e *Engine) now() time.Time {
	e.seen = time.Now()
	return e.seen
}

// unlock also runs the outbox, in order, unless another goroutine is doing so.
func (e *Engine) unlock() {
	if len(e.outbox) == 0 || e.draining {
		e.mu.Unlock()
		return
	}
	e.draining = true
	for len(e.outbox) > 0 {
		batch := e.outbox
		e.outbox = nil
		e.mu.Unlock()
		for _, f := range batch {
			e.deliver(f)
		}
		e.mu.Lock()
	}
	e.draining = false
	e.mu.Unlock()
}

// deliver contains a panic in a user's callback. It runs on whichever goroutine
// came by, which may be holding a slot for some other work.
func (e *Engine) deliver(f func()) {
	defer func() {
		if r := recover(); r != nil {
			e.Log.Error(nil, "A callback panicked", "panic", r)
		}
	}()
	f()
}

// later runs f once the lock is released.
func (e *Engine) later(f func()) { e.outbox = append(e.outbox, f) }

// dispatch starts every waiting key that may start, and sets the timer for the
// first that will. Call it after any change that could let a key start.
func (e *Engine) dispatch(now time.Time) {
	var wake time.Time
	quiet := e.reportQuiet(now)
	offer := func(g contender) bool {
		started, retry := g.start(now)
		wake = sooner(wake, retry)
		return started
	}
	for e.slots.Grant(offer) {
		wake = time.Time{}
	}
	if wake = sooner(wake, quiet); wake.Equal(e.wake) {
		return
	}
	e.wake = wake
	switch {
	case wake.IsZero():
		e.timer.Stop()
	case e.timer == nil:
		e.timer = time.AfterFunc(wake.Sub(now), e.ring)
	default:
		e.timer.Reset(wake.Sub(now))
	}
}

func (e *Engine) ring() {
	now := e.lock()
	defer e.unlock()
	e.wake = time.Time{}
	e.dispatch(now)
}

// sooner returns the earlier time, where zero means never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// latest returns the later time, where zero means no constraint.
func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

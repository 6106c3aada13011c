package engine

import (
	"math/rand/v2"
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

	onChange func(UpstreamStatus) // may be nil
	changes  callbacks            // delivers the calls of onChange
	settings atomic.Pointer[Settings]
	epoch    time.Time // what the compact times of waiting keys count from

	mu          sync.Mutex
	random      *rand.Rand
	rate        pacing.Rate
	running     attempts
	fullAt      time.Time // when a slot was last freed at the cap
	controllers map[string]*controller
	overrides   overrides
	hosts       map[string]*host
	orphans     orphans
	identities  uint64 // counts those given to calls of Do
	watchers    []chan struct{}
	schedule
	janitor janitor
	logs    []func() // to be written once the lock is released
}

// New returns an engine. onChange may be nil.
func New(s *Settings, log logr.Logger, m *metrics.Metrics, onChange func(UpstreamStatus)) *Engine {
	e := &Engine{
		Log:         log,
		Metrics:     m,
		onChange:    onChange,
		epoch:       time.Now(),
		random:      rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())),
		controllers: map[string]*controller{},
		hosts:       map[string]*host{},
	}
	e.orphans.alarm.ring = e.judgeOldOrphans
	e.Configure(s)
	metrics.Watch(m, e)
	return e
}

// Seed fixes the jitter, for tests. Call it before any work.
func (e *Engine) Seed(seed uint64) { *e.random = *rand.New(rand.NewPCG(seed, 0)) }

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
	e.overrides.checked = false
	e.rate.Set(now, s.Limit.QPS, s.Limit.Burst)
	for _, h := range e.hosts {
		h.Configure(now, s.upstream(h.name))
		h.changed(now)
	}
	for _, c := range e.controllers {
		c.configure(now)
		for g := range c.gates {
			g.reconsider(now, nil)
		}
	}
	e.dispatch(now)
}

// lock reads the clock once it has the lock, so that time never runs backwards
// for the limiters.
func (e *Engine) lock() time.Time {
	e.mu.Lock()
	return time.Now()
}

// unlock also writes the lines that were logged under the lock.
func (e *Engine) unlock() {
	logs := e.logs
	if logs != nil {
		e.logs = nil
	}
	e.mu.Unlock()
	for _, write := range logs {
		e.contain(write)
	}
}

// info logs a line once the lock is released.
func (e *Engine) info(message string, fields ...any) {
	e.logs = append(e.logs, func() { e.Log.Info(message, fields...) })
}

// moment is a time in a third of the space, for what is kept of each waiting key.
type moment time.Duration

func (e *Engine) moment(t time.Time) moment { return moment(t.Sub(e.epoch)) }

func (e *Engine) time(m moment) time.Time { return e.epoch.Add(time.Duration(m)) }

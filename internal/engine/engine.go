package engine

import (
	"container/list"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/leak"
	"github.com/reconcilethrottle/reconcile-throttle/internal/metrics"
	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// Engine is the state that all the wrappers of one Throttle share.
type Engine struct {
	Log     logr.Logger
	Metrics *metrics.Metrics

	onChange func(status.Upstream) // may be nil
	settings atomic.Pointer[Settings]
	leaks    leak.Finder

	mu          sync.Mutex
	clock       time.Time // see now
	random      *rand.Rand
	rate        pacing.Rate
	running     int
	contenders  []*controller // whose workers wait for the pause, the rate or a slot, in the order of their turns
	startAlarm  alarm
	controllers []*controller
	hosts       map[string]*host
	byUse       list.List     // of the hosts, least recently used first
	stopped     chan struct{} // closed and replaced when the last queue shuts down, to end the waits of calls with no context
	orphans     []orphan
	claims      []claim // the latest result of Attempt.expected
	unused      unusedSettings
	changes     callbacks       // the calls of onChange
	watchers    []chan struct{} // signalled when there is something to share with other replicas
	deferred    []func()        // to run once the lock is released
}

// New returns an engine. onChange may be nil.
func New(s *Settings, log logr.Logger, m *metrics.Metrics, onChange func(status.Upstream)) *Engine {
	e := &Engine{Log: log, Metrics: m, onChange: onChange, hosts: map[string]*host{}, stopped: make(chan struct{})}
	e.leaks.Log = log
	e.Seed(rand.Uint64())
	e.Configure(s)
	metrics.Watch(m, e)
	return e
}

// Handle is embedded in throttle.Throttle. It lets the library's other packages
// reach the engine without an exported method that users could come to rely on.
type Handle struct{ e *Engine }

func (h Handle) engine() *Engine { return h.e }

// Handle returns a handle to e.
func (e *Engine) Handle() Handle { return Handle{e} }

// Of returns the engine of a Throttle, which must not be nil.
func Of(t interface{ engine() *Engine }) *Engine { return t.engine() }

// Seed fixes the jitter. Tests call it before any work.
func (e *Engine) Seed(seed uint64) { e.random = rand.New(rand.NewPCG(seed, 0)) }

// Settings returns the settings in force.
func (e *Engine) Settings() *Settings { return e.settings.Load() }

// Classify recognises throttling, with the user's matchers. An error that makes one panic is an ordinary error.
func (e *Engine) Classify(err error) (s breaker.Signal) {
	e.contain(func() { s = e.Settings().Classifier.Classify(err) })
	return s
}

// Configure puts settings in force, also for the keys that are waiting.
func (e *Engine) Configure(s *Settings) {
	now := e.lock()
	defer e.unlock()
	e.settings.Store(s)
	e.unused.checked = false
	e.rate.Set(now, s.QPS, s.Burst)
	for _, c := range e.controllers {
		c.configure(now)
		for a := range c.eachWaiting {
			a.requeue()
		}
	}
	for _, h := range e.hosts {
		h.Configure(now, e.upstreamConfig(h.name))
		h.dispatch(now, "")
	}
	e.dispatch(now)
}

// lock reads the clock once it has the lock, so that time never runs backwards for the limiters.
func (e *Engine) lock() time.Time {
	e.mu.Lock()
	return e.now()
}

// now is time.Now at half the cost, since it reads the wall clock only once a second. It needs the lock.
func (e *Engine) now() time.Time {
	if since := time.Since(e.clock); since >= 0 && since < time.Second {
		return e.clock.Add(since)
	}
	e.clock = time.Now()
	return e.clock
}

// unlock also runs what was put off under the lock.
func (e *Engine) unlock() {
	deferred := e.deferred
	e.deferred = nil
	e.mu.Unlock()
	for _, f := range deferred {
		e.contain(f)
	}
}

// later runs f once the lock is released.
func (e *Engine) later(f func()) { e.deferred = append(e.deferred, f) }

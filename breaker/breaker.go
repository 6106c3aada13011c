package breaker

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/sony/gobreaker/v2"
)

const (
	defaultThreshold     = 3
	defaultMinCooldown   = 500 * time.Millisecond
	defaultMaxCooldown   = time.Hour
	defaultMaxRetryAfter = time.Hour

	// probeLifetime is how long a probe that does not report keeps the next away.
	probeLifetime = 30 * time.Second
)

// Options tunes a [Breaker]. Zero means the default.
type Options struct {
	// Threshold is the number of refusals in a row that open the breaker. A
	// refusal with a hint opens it at once. The default is 3.
	Threshold int
	// MinCooldown is the first cooldown, the step by which it grows after each
	// refused probe, and the floor for hints. The default is 500ms.
	MinCooldown time.Duration
	// MaxCooldown is where the growth stops. The default is one hour.
	MaxCooldown time.Duration
	// MaxRetryAfter is the longest hint obeyed. The default is one hour.
	MaxRetryAfter time.Duration
}

// State is the position of a [Breaker].
type State int

// The states of a [Breaker].
const (
	Closed   State = iota // work runs
	Open                  // nothing runs until the cooldown is over
	HalfOpen              // one probe runs at a time
)

// Breaker is a circuit breaker for rate limits. Refusals in a row open it. After
// a cooldown it lets one probe through. A refused probe lengthens the cooldown;
// a served one closes the breaker, and starts then come closer together with
// each success until nothing holds them.
//
// Ask Allow before the work, and report with exactly one of Served, Refused and
// Unreached, passing the time given to Allow. That time is how work begun
// before a trip is kept from closing or extending it.
//
// A Breaker is safe for concurrent use and starts no goroutine.
type Breaker struct {
	mu      sync.Mutex
	opts    Options
	circuit *gobreaker.CircuitBreaker[struct{}]
	force   bool // makes the circuit trip on the failure being recorded

	notBefore time.Time     // end of the latest cooldown
	hinted    bool          // whether the upstream asked for it
	cooldowns int           // since the breaker was last closed; zero while closed
	probe     time.Time     // start of the probe that is out, if any
	ramp      time.Duration // present gap between starts, after closing
	started   time.Time     // latest start on the ramp
}

// New returns a closed Breaker.
func New(o Options) *Breaker {
	b := &Breaker{}
	b.Update(o)
	b.circuit = gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
		// gobreaker's open time is fixed, so notBefore stands in for it.
		Timeout: time.Nanosecond,
		ReadyToTrip: func(c gobreaker.Counts) bool {
			return b.force || int(c.ConsecutiveFailures) >= b.opts.Threshold
		},
	})
	return b
}

// Update changes the options. A cooldown under way is cut to the new bounds.
func (b *Breaker) Update(o Options) {
	b.mu.Lock()
	defer b.mu.Unlock()
	o.Threshold = cmp.Or(max(o.Threshold, 0), defaultThreshold)
	o.MaxCooldown = cmp.Or(max(o.MaxCooldown, 0), max(o.MinCooldown, defaultMaxCooldown))
	o.MinCooldown = min(cmp.Or(max(o.MinCooldown, 0), defaultMinCooldown), o.MaxCooldown)
	o.MaxRetryAfter = cmp.Or(max(o.MaxRetryAfter, 0), defaultMaxRetryAfter)
	b.opts = o
	if limit := time.Now().Add(b.longest()); b.notBefore.After(limit) {
		b.notBefore = limit
	}
}

// State returns the breaker's position at the given time.
func (b *Breaker) State(now time.Time) State {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.cooldowns == 0:
		return Closed
	case now.Before(b.notBefore):
		return Open
	}
	return HalfOpen
}

// ReadyAt returns when Allow will say yes if no report comes first. The time
// may be in the past.
func (b *Breaker) ReadyAt() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.readyAt()
}

func (b *Breaker) readyAt() time.Time {
	switch {
	case b.cooldowns == 0 && b.ramp == 0:
		return time.Time{}
	case b.cooldowns == 0:
		return b.started.Add(b.ramp)
	case b.probe.IsZero():
		return b.notBefore
	}
	return b.probe.Add(probeLifetime)
}

// Allow reports whether work may start now, and if so counts it as started.
func (b *Breaker) Allow(now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if now.Before(b.readyAt()) {
		return false
	}
	b.started = now
	if b.cooldowns > 0 {
		b.probe = now
	}
	return true
}

// Served reports that the upstream answered with anything but a refusal.
func (b *Breaker) Served(started time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if started.Before(b.notBefore) {
		return
	}
	b.record(nil)
	if b.cooldowns > 0 {
		b.cooldowns, b.probe = 0, time.Time{}
		b.ramp, b.started = min(b.opts.MinCooldown, defaultMinCooldown), time.Now()
	}
	if b.ramp /= 2; b.ramp < time.Millisecond {
		b.ramp = 0
	}
}

// Refused reports a refusal, with the upstream's hint or zero. It returns
// whether that began a cooldown.
func (b *Breaker) Refused(started time.Time, hint time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if started.Before(b.notBefore) {
		return false
	}
	b.force = hint > 0
	if b.record(errRefused) == gobreaker.StateClosed {
		return false
	}
	b.cooldowns++
	b.hinted = hint > 0
	b.notBefore, b.probe = time.Now().Add(b.cooldown(hint)), time.Time{}
	return true
}

// Unreached reports work that says nothing about the upstream, because it
// panicked or made no call. If it was the probe, another may start.
func (b *Breaker) Unreached(started time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if started.Equal(b.probe) {
		b.probe = time.Time{}
	}
}

// Trip opens the breaker until the given time, or keeps it open until then, on
// knowledge from elsewhere. It never shortens a cooldown.
func (b *Breaker) Trip(until time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !until.After(b.notBefore) || !until.After(time.Now()) {
		return
	}
	b.force = true
	b.record(errRefused)
	b.hinted = b.cooldowns == 0 || b.hinted || time.Until(until) > b.opts.MaxCooldown
	b.cooldowns = max(b.cooldowns, 1)
	b.notBefore, b.probe = until, time.Time{}
}

var errRefused = errors.New("refused")

// record feeds the circuit when work has ended rather than when it begins, so
// that a probe that never reports cannot wedge it.
func (b *Breaker) record(outcome error) gobreaker.State {
	_, _ = b.circuit.Execute(func() (struct{}, error) { return struct{}{}, outcome })
	return b.circuit.State()
}

// cooldown grows by steps and not by doubling: for a given number of probes,
// that notices the end of an outage soonest.
func (b *Breaker) cooldown(hint time.Duration) time.Duration {
	o := b.opts
	grown := min(float64(o.MinCooldown)*float64(b.cooldowns)*1.5, float64(o.MaxCooldown))
	own := max(time.Duration(grown*(1-rand.Float64()/3)), o.MinCooldown, time.Microsecond)
	if hint <= 0 {
		return own
	}
	// Clients that were all told the same time should not return together.
	hint = min(hint, o.MaxRetryAfter)
	spread := time.Duration(rand.Float64() * float64(min(hint/20, time.Second)))
	return max(own, hint+min(spread, o.MaxRetryAfter-hint))
}

func (b *Breaker) longest() time.Duration {
	if b.hinted {
		return max(b.opts.MaxRetryAfter, b.opts.MinCooldown)
	}
	return b.opts.MaxCooldown
}

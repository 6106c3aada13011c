package breaker

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/reconcilethrottle/reconcile-throttle/internal/circuit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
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
// A Breaker reads the wall clock when it is told of an outcome, so the times passed to
// it have to come from [time.Now]. It cannot be driven by a clock of the caller's own;
// in tests, use package testing/synctest.
//
// It is safe for concurrent use and starts no goroutine.
type Breaker struct {
	mu        sync.Mutex
	threshold int
	limits    circuit.Limits
	random    *rand.Rand
	circuit   circuit.Circuit

	// run only counts the refusals in a row. gobreaker cannot own the states: its open time
	// is fixed, so it cannot follow a Retry-After or grow, it cannot be opened from outside,
	// and a probe that never reports would block it for ever.
	run *gobreaker.CircuitBreaker[struct{}]
}

// New returns a closed Breaker.
func New(o Options) *Breaker {
	b := &Breaker{
		random: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())),
		run:    gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{ReadyToTrip: func(gobreaker.Counts) bool { return false }}),
	}
	b.Update(o)
	return b
}

// Update changes the options. A cooldown under way is cut to the new bounds.
func (b *Breaker) Update(o Options) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.threshold = cmp.Or(max(o.Threshold, 0), defaults.BreakerThreshold)
	b.limits.MaxCooldown = cmp.Or(max(o.MaxCooldown, 0), max(o.MinCooldown, defaults.BreakerMaxCooldown))
	b.limits.MinCooldown = min(cmp.Or(max(o.MinCooldown, 0), defaults.BreakerMinCooldown), b.limits.MaxCooldown)
	b.limits.MaxRetryAfter = cmp.Or(max(o.MaxRetryAfter, 0), defaults.BreakerMaxRetryAfter)
	b.circuit.Limit(time.Now(), b.limits)
}

// State returns the breaker's position at the given time.
func (b *Breaker) State(now time.Time) State {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.circuit.Closed():
		return Closed
	case now.Before(b.circuit.Until()):
		return Open
	}
	return HalfOpen
}

// ReadyAt returns when Allow will say yes if no report comes first. The time
// may be in the past.
func (b *Breaker) ReadyAt() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.circuit.ReadyAt()
}

// Allow reports whether work may start now, and if so counts it as started.
func (b *Breaker) Allow(now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if now.Before(b.circuit.ReadyAt()) {
		return false
	}
	b.circuit.Start(now)
	return true
}

// Served reports that the upstream answered with anything but a refusal.
func (b *Breaker) Served(started time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !started.Before(b.circuit.Until()) {
		b.count(nil)
		b.circuit.Served(time.Now(), b.limits)
	}
}

// Refused reports a refusal, with the upstream's hint or zero. It returns
// whether that began a cooldown.
func (b *Breaker) Refused(started time.Time, hint time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if started.Before(b.circuit.Until()) || b.count(errRefused) < b.threshold && hint <= 0 && b.circuit.Closed() {
		return false
	}
	b.circuit.Open(time.Now(), hint, b.limits, b.random)
	return true
}

// Unreached reports work that says nothing about the upstream, because it
// panicked or made no call. If it was the probe, another may start.
func (b *Breaker) Unreached(started time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.circuit.Release(started)
}

// Trip opens the breaker until the given time, or keeps it open until then, on
// knowledge from elsewhere. It never shortens a cooldown.
func (b *Breaker) Trip(until time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.circuit.OpenUntil(time.Now(), until, b.limits)
}

var errRefused = errors.New("refused")

// count records an outcome, and returns the number of refusals in a row.
func (b *Breaker) count(outcome error) int {
	_, _ = b.run.Execute(func() (struct{}, error) { return struct{}{}, outcome })
	return int(b.run.Counts().ConsecutiveFailures)
}

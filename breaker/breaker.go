package breaker

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
)

const (
	// shareOfOutage is the length of a cooldown, as a share of the time that the breaker has been open.
	shareOfOutage = 0.3
	// shortRetryAfter is the shortest Retry-After that affects the cooldown. Many services send one
	// second however long the outage is.
	shortRetryAfter = 2 * time.Second
)

// Options tunes a [Breaker]. Zero means the default.
type Options struct {
	// Threshold is the number of refusals in a row that open the breaker. The default is 5.
	Threshold int
	// MinCooldown is the first cooldown. The default is 250ms.
	MinCooldown time.Duration
	// MaxCooldown is where the growth of cooldowns stops. The default is one hour.
	MaxCooldown time.Duration
}

// Breaker is a circuit breaker for rate limits. Refusals in a row open it. While it is open, one
// probe may start after each cooldown. A served probe closes it, and a refused one lengthens the
// cooldown in step with the outage.
//
// Ask Allow before the work. Report with Served or Refused, passing the time that was given to
// Allow, so that work which began before a trip neither closes nor extends it. Work that never
// reached the upstream needs no report. Times have to come from [time.Now].
//
// gobreaker keeps the state and counts the refusals in a row. Its own time in the open state is
// fixed, so the Breaker sets that to an instant and times the cooldowns itself.
//
// It is safe for concurrent use and starts no goroutine.
type Breaker struct {
	mu      sync.Mutex
	options Options
	states  *gobreaker.TwoStepCircuitBreaker[struct{}]

	cooldown time.Duration // positive while open, and not yet bounded by the options
	recent   time.Duration // what is left of the last cooldown, where the next outage starts
	opened   time.Time     // when the outage began
	tripped  time.Time     // the outcome of work that began by then is ignored
	last     time.Time     // the latest trip or probe, from which the cooldown runs
	forced   bool          // whether the refusal being recorded has to trip, whatever the count
}

// New returns a closed Breaker.
func New(o Options) *Breaker {
	b := &Breaker{}
	b.Update(o)
	b.Close()
	return b
}

// Update changes the options, also for a cooldown under way.
func (b *Breaker) Update(o Options) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.options.Threshold = cmp.Or(max(o.Threshold, 0), defaults.BreakerThreshold)
	b.options.MinCooldown, b.options.MaxCooldown = defaults.Cooldowns(o.MinCooldown, o.MaxCooldown)
}

// Allow reports whether work may start now, and if so counts it as started.
func (b *Breaker) Allow(now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cooldown > 0 && now.Before(b.last.Add(b.cooldownLocked())) {
		return false
	}
	b.last = now
	return true
}

// Cooldown returns the time between probes, or zero if the breaker is closed.
func (b *Breaker) Cooldown() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cooldownLocked()
}

func (b *Breaker) cooldownLocked() time.Duration {
	if b.cooldown == 0 {
		return 0
	}
	return min(max(b.cooldown, b.options.MinCooldown), b.options.MaxCooldown)
}

// Opened returns when the latest outage began.
func (b *Breaker) Opened() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.opened
}

// Served reports that the upstream answered with anything but a refusal.
func (b *Breaker) Served(started time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if started.After(b.tripped) && b.recordLocked(nil) == gobreaker.StateClosed {
		b.recent = cmp.Or(b.cooldownLocked(), b.recent/2)
		b.cooldown = 0
	}
}

// Refused reports a refusal, and returns whether that began a cooldown. A Retry-After may be about
// that one request, so cooldowns only double towards it. They never pass it.
func (b *Breaker) Refused(now, started time.Time, retryAfter time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !started.After(b.tripped) || b.recordLocked(errRefused) == gobreaker.StateClosed {
		return false
	}
	cooldown := b.cooldown
	if cooldown == 0 {
		// An outage that comes back soon after a served probe goes on from where it was.
		cooldown, b.opened = b.recent, now.Add(-time.Duration(float64(b.recent)/shareOfOutage))
	} else if outage := now.Sub(b.opened); retryAfter >= shortRetryAfter {
		cooldown = max(cooldown, outage)
	} else {
		cooldown = max(cooldown, time.Duration(shareOfOutage*float64(outage)))
	}
	if retryAfter >= shortRetryAfter {
		cooldown = min(cooldown, retryAfter)
	}
	b.coolLocked(now, cooldown)
	return true
}

// Open begins an outage with the given cooldown, for a caller that knows better than the count.
func (b *Breaker) Open(now time.Time, cooldown time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forced = true
	b.recordLocked(errRefused)
	b.forced, b.opened = false, now
	b.coolLocked(now, cooldown)
}

// Close closes the breaker. Work that began before the last trip is still ignored.
func (b *Breaker) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cooldown = 0
	// gobreaker cannot be closed from outside, so a new one takes its place.
	b.states = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     time.Nanosecond,
		ReadyToTrip: func(c gobreaker.Counts) bool { return b.forced || int(c.ConsecutiveFailures) >= b.options.Threshold },
	})
}

func (b *Breaker) coolLocked(now time.Time, cooldown time.Duration) {
	b.cooldown, b.tripped, b.last = max(cooldown, time.Nanosecond), now, now
}

var errRefused = errors.New("refused")

// recordLocked takes both of gobreaker's steps at once, because a probe that took the first step
// and never reported would block it for ever.
func (b *Breaker) recordLocked(outcome error) gobreaker.State {
	if done, err := b.states.Allow(); err == nil {
		done(outcome)
	}
	return b.states.State()
}

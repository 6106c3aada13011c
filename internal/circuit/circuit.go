// Package circuit is the timing of a circuit breaker: cooldowns, probes and the ramp
// after them. Its owner decides when it opens and closes, and tells it the time.
//
// A circuit is closed, or else open until its cooldown ends and half open after that.
// At most one probe is out, and one that does not report within its lifetime is
// presumed lost.
package circuit

import (
	"math/rand/v2"
	"time"
)

const (
	// probeLifetime is how long a probe that does not report keeps the next away.
	probeLifetime = 30 * time.Second
	// firstRamp is the longest gap between the first starts after the circuit closes.
	firstRamp = 250 * time.Millisecond
	// maxSpread is the most that is added to a Retry-After.
	maxSpread = time.Second
	// lateness is the share of a long outage by which its end may be noticed late.
	lateness = 1.0 / 12
)

// Limits bound the cooldowns.
type Limits struct{ MinCooldown, MaxCooldown, MaxRetryAfter time.Duration }

// Obey returns as much of a Retry-After as is obeyed. Zero stays zero.
func (l Limits) Obey(retryAfter time.Duration) time.Duration {
	if retryAfter <= 0 {
		return 0
	}
	return max(min(retryAfter, l.MaxRetryAfter), l.MinCooldown)
}

// Circuit is one breaker's timing. The zero value is closed.
type Circuit struct {
	cooldowns int       // since it was last closed, so zero while it is
	opened    time.Time // when the first of them began
	known     time.Time // since when the outage is known to have lasted without a break
	until     time.Time // when the latest ends
	asked     time.Time // until when the upstream asked for that one, or zero if it did not

	probe   time.Time     // when the probe that is out started, if there is one
	ramp    time.Duration // the present gap between starts, after closing
	started time.Time     // the latest start
}

// Closed reports whether work runs freely, but for the ramp.
func (c *Circuit) Closed() bool { return c.cooldowns == 0 }

// Opened returns when the circuit last went from closed to open.
func (c *Circuit) Opened() time.Time { return c.opened }

// Until returns the end of the latest cooldown.
func (c *Circuit) Until() time.Time { return c.until }

// Asked reports whether the upstream asked for the latest cooldown.
func (c *Circuit) Asked() bool { return !c.asked.IsZero() }

// ProbeAt returns when the probe that is out is presumed lost, or zero if none is out.
func (c *Circuit) ProbeAt() time.Time {
	if c.probe.IsZero() {
		return time.Time{}
	}
	return c.probe.Add(probeLifetime)
}

// ReadyAt returns when work may start if no report comes first. It may be in the past.
func (c *Circuit) ReadyAt() time.Time {
	switch {
	case c.Closed() && c.ramp == 0:
		return time.Time{}
	case c.Closed():
		return c.started.Add(c.ramp)
	case c.ProbeAt().After(c.until):
		return c.ProbeAt()
	}
	return c.until
}

// Start counts work that starts. Unless the circuit is closed, it is the probe.
func (c *Circuit) Start(now time.Time) {
	c.started = now
	if !c.Closed() {
		c.probe = now
	}
}

// IsProbe reports whether the probe that is out started at the given time.
func (c *Circuit) IsProbe(started time.Time) bool { return !started.IsZero() && started.Equal(c.probe) }

// Release lets another probe go, if the one that is out started at the given time.
func (c *Circuit) Release(started time.Time) {
	if started.Equal(c.probe) {
		c.probe = time.Time{}
	}
}

// Open begins a cooldown, which is longer than the last if that one has not led to
// a close. retryAfter may be zero.
func (c *Circuit) Open(now time.Time, retryAfter time.Duration, l Limits, random *rand.Rand) {
	if c.Closed() {
		c.opened = now
		c.known = now
	}
	c.cooldowns++
	cooldown := max(time.Duration(float64(c.grown(now, l))*(1-random.Float64()/3)), l.MinCooldown, time.Microsecond)
	c.asked = time.Time{}
	if retryAfter > 0 {
		// Clients that were all told the same time should not return together.
		retryAfter = min(retryAfter, l.MaxRetryAfter)
		c.asked = now.Add(retryAfter)
		spread := time.Duration(random.Float64() * float64(min(retryAfter/20, maxSpread)))
		cooldown = max(cooldown, retryAfter+min(spread, l.MaxRetryAfter-retryAfter))
	}
	c.until = now.Add(cooldown)
	c.probe = time.Time{}
}

// grown returns the present cooldown, before up to a third is taken off at random. It grows by
// steps and not by doubling: for a given number of probes, that notices the end of an outage soonest.
func (c *Circuit) grown(now time.Time, l Limits) time.Duration {
	const step = 1.5
	grown := max(float64(l.MinCooldown)*float64(c.cooldowns)*step, float64(now.Sub(c.known))*lateness)
	return time.Duration(min(grown, float64(l.MaxCooldown)))
}

// Interrupt says that others may have been served while the circuit was open. Its age then no
// longer lengthens the cooldowns.
func (c *Circuit) Interrupt(now time.Time) { c.known = now }

// OpenUntil opens the circuit, or keeps it open, on knowledge from elsewhere. It never
// shortens a cooldown.
func (c *Circuit) OpenUntil(now, until time.Time, l Limits) {
	if !until.After(now) || !c.Closed() && !until.After(c.until) {
		return
	}
	if c.Closed() || c.Asked() || until.Sub(now) > l.MaxCooldown {
		c.asked = until
	}
	if c.Closed() {
		c.opened = now
		c.known = now
		c.cooldowns = 1
	}
	c.until = until
	c.probe = time.Time{}
}

// Served closes the circuit and begins the ramp, or else steepens the ramp.
func (c *Circuit) Served(now time.Time, l Limits) {
	if !c.Closed() {
		*c = Circuit{opened: c.opened, until: c.until, started: now, ramp: min(l.MinCooldown/2, firstRamp)}
	} else {
		c.ramp /= 2
	}
	if c.ramp < time.Millisecond {
		c.ramp = 0
	}
}

// Hold returns a circuit with the same cooldown, and no probe out.
func (c Circuit) Hold() Circuit {
	c.probe = time.Time{}
	return c
}

// Reset closes the circuit, whatever its state, and begins the ramp.
func (c *Circuit) Reset(now time.Time) { *c = Circuit{started: now, ramp: firstRamp} }

// Limit cuts a cooldown under way to new limits.
func (c *Circuit) Limit(now time.Time, l Limits) {
	longest := max(c.grown(now, l), l.MinCooldown)
	if c.Asked() {
		longest = max(longest, min(c.asked.Sub(now)+maxSpread, l.MaxRetryAfter))
	}
	if !c.Closed() && c.until.Sub(now) > longest {
		c.until = now.Add(longest)
	}
}

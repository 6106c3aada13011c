package circuit

import (
	"math/rand/v2"
	"testing"
	"time"
)

var (
	epoch  = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	limits = Limits{MinCooldown: time.Second, MaxCooldown: time.Minute, MaxRetryAfter: time.Hour}
)

func at(d time.Duration) time.Time { return epoch.Add(d) }

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

func TestObey(t *testing.T) {
	for _, c := range []struct {
		why         string
		asked, want time.Duration
	}{
		{"none stays none", 0, 0},
		{"a negative one is none", -time.Second, 0},
		{"a tiny one would make a hot loop", time.Millisecond, time.Second},
		{"an ordinary one is kept", time.Minute, time.Minute},
		{"a huge one would stall for good", 100 * time.Hour, time.Hour},
	} {
		if got := limits.Obey(c.asked); got != c.want {
			t.Errorf("%s: got %v, want %v", c.why, got, c.want)
		}
	}
}

func TestCooldowns(t *testing.T) {
	for _, c := range []struct {
		why               string
		earlier           int           // cooldowns that began at the epoch
		now, retryAfter   time.Duration // of the one under test
		shortest, longest time.Duration
	}{
		{why: "the first is about the minimum", shortest: time.Second, longest: 1500 * time.Millisecond},
		{why: "each refused probe adds a step", earlier: 3, shortest: 4 * time.Second, longest: 6 * time.Second},
		{why: "a long outage is probed less often", earlier: 1, now: 6 * time.Minute, shortest: 20 * time.Second, longest: 30 * time.Second},
		{why: "none exceeds the maximum", earlier: 1000, shortest: 40 * time.Second, longest: time.Minute},
		{why: "a Retry-After is outstayed by little", retryAfter: 10 * time.Minute, shortest: 10 * time.Minute, longest: 10*time.Minute + time.Second},
		{why: "a short one does not undo the growth", earlier: 3, retryAfter: time.Second, shortest: 4 * time.Second, longest: 6 * time.Second},
		{why: "a huge one is cut, spread included", retryAfter: 100 * time.Hour, shortest: time.Hour, longest: time.Hour},
	} {
		t.Run(c.why, func(t *testing.T) {
			random, seen := seeded(), map[time.Duration]bool{}
			for range 20 {
				var circuit Circuit
				for range c.earlier {
					circuit.Open(epoch, 0, limits, random)
				}
				circuit.Open(at(c.now), c.retryAfter, limits, random)
				got := circuit.ReadyAt().Sub(at(c.now))
				if got < c.shortest || got > c.longest || circuit.Asked() != (c.retryAfter > 0) {
					t.Fatalf("got %v (asked: %t), want from %v to %v", got, circuit.Asked(), c.shortest, c.longest)
				}
				seen[got] = true
			}
			if len(seen) == 1 && c.shortest < c.longest {
				t.Error("every client would return at the same moment")
			}
		})
	}
}

func TestReadyAt(t *testing.T) {
	const hold = 10 * time.Second
	probe := at(hold)
	for _, c := range []struct {
		why  string
		then func(*Circuit)
		want time.Time
	}{
		{"a probe keeps the next away until it is presumed lost", func(c *Circuit) { c.Start(probe) }, probe.Add(probeLifetime)},
		{"a probe that is released does not", func(c *Circuit) { c.Start(probe); c.Release(probe) }, at(hold)},
		{"only its owner releases it", func(c *Circuit) { c.Start(probe); c.Release(epoch) }, probe.Add(probeLifetime)},
		{"a copy of the hold has no probe out", func(c *Circuit) { c.Start(probe); *c = c.Hold() }, at(hold)},
		{"news never shortens a cooldown", func(c *Circuit) { c.OpenUntil(epoch, at(time.Second), limits) }, at(hold)},
		{"but may lengthen it", func(c *Circuit) { c.OpenUntil(epoch, at(time.Minute), limits) }, at(time.Minute)},
		{"closing begins a ramp", func(c *Circuit) { c.Served(probe, limits) }, probe.Add(firstRamp)},
		{"each success halves it", func(c *Circuit) { c.Served(probe, limits); c.Served(probe, limits) }, probe.Add(firstRamp / 2)},
		{"the ramp ends", func(c *Circuit) {
			for range 10 {
				c.Served(probe, limits)
			}
		}, time.Time{}},
		{"a reset has a ramp too", func(c *Circuit) { c.Reset(epoch) }, at(firstRamp)},
		{"the same limits leave a Retry-After alone", func(c *Circuit) { c.Limit(epoch, limits) }, at(hold)},
		{"tighter ones cut it", func(c *Circuit) {
			c.Limit(epoch, Limits{MinCooldown: time.Second, MaxCooldown: time.Second, MaxRetryAfter: 3 * time.Second})
		}, at(3 * time.Second)},
	} {
		var circuit Circuit
		circuit.OpenUntil(epoch, at(hold), limits)
		c.then(&circuit)
		if got := circuit.ReadyAt(); !got.Equal(c.want) {
			t.Errorf("%s: got %v, want %v", c.why, got, c.want)
		}
	}
}

func TestNewsOfAHoldThatIsOverOpensNothing(t *testing.T) {
	var c Circuit
	c.OpenUntil(at(time.Minute), epoch, limits)
	if !c.Closed() {
		t.Error("it is open")
	}
}

func TestWitnessesAreRationed(t *testing.T) {
	var w Witnesses
	now := epoch
	for i, want := range []time.Duration{0, 0, time.Second, 4 * time.Second, 16 * time.Second} {
		if gap := max(w.ReadyAt().Sub(now), 0); gap != want {
			t.Fatalf("witness %d waits %v, want %v", i, gap, want)
		}
		now = now.Add(want)
		w.Take(now)
	}
	w.Refund()
	if gap := w.ReadyAt().Sub(now); gap != 16*time.Second {
		t.Errorf("after a witness that made no call, the next waits %v", gap)
	}
	for range 100 {
		w.Take(now)
	}
	if !w.ReadyAt().After(now.Add(time.Hour)) {
		t.Errorf("the gap has overflowed: %v", w.ReadyAt())
	}
}

func TestAnOpenCircuitWithNoProbeOutHasNoneToLose(t *testing.T) {
	var c Circuit
	if c.Open(epoch, 0, limits, seeded()); !c.ProbeAt().IsZero() {
		t.Errorf("a probe is presumed lost at %v", c.ProbeAt())
	}
}

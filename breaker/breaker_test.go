package breaker_test

import (
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// next waits until the breaker lets work start, and returns the wait.
func next(t *testing.T, b *breaker.Breaker) time.Duration {
	t.Helper()
	wait := max(time.Until(b.ReadyAt()), 0)
	if wait > 0 && b.Allow(time.Now()) {
		t.Fatal("allowed early")
	}
	if time.Sleep(wait); !b.Allow(time.Now()) {
		t.Fatal("not allowed when ready")
	}
	return wait
}

func TestOnlyRefusalsInARowOpenIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := breaker.New(breaker.Options{})
		for range 5 {
			b.Served(time.Now())
			for range 2 {
				if b.Refused(time.Now(), 0) {
					t.Fatal("opened below the threshold")
				}
			}
			b.Unreached(time.Now())
		}
		if !b.Refused(time.Now(), 0) || b.State(time.Now()) != breaker.Open {
			t.Fatal("the third refusal did not open it")
		}
	})
}

func TestTheCooldownGrowsWithJitterBetweenItsBounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := breaker.New(breaker.Options{Threshold: 1, MinCooldown: time.Second, MaxCooldown: 10 * time.Second})
		seen := map[time.Duration]bool{}
		for i := range 30 {
			b.Refused(time.Now(), 0)
			wait := next(t, b)
			if seen[wait] = true; wait < min(time.Duration(i+1), 6)*time.Second || wait > 10*time.Second {
				t.Errorf("cooldown %d is %v", i, wait)
			}
		}
		b.Served(time.Now())
		b.Refused(time.Now(), 0)
		if wait := next(t, b); wait > 1500*time.Millisecond || len(seen) < 25 {
			t.Errorf("%d different cooldowns, and %v after closing", len(seen), wait)
		}
	})
}

func TestHintsAreObeyedWithinAFloorAndACeiling(t *testing.T) {
	for hint, want := range map[time.Duration][2]time.Duration{
		time.Microsecond: {500 * time.Millisecond, 750 * time.Millisecond},
		time.Minute:      {time.Minute, 61 * time.Second},
		1<<63 - 1:        {time.Hour, time.Hour},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := breaker.New(breaker.Options{MaxCooldown: time.Second})
			b.Refused(time.Now(), hint)
			if wait := next(t, b); wait < want[0] || wait > want[1] {
				t.Errorf("a hint of %v gave %v", hint, wait)
			}
		})
	}
}

func TestAProbeThatReportsLateStillClosesItAndARampFollows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := breaker.New(breaker.Options{})
		b.Trip(time.Now().Add(time.Minute))
		next(t, b)
		slow := time.Now()
		if wait := next(t, b); wait != 30*time.Second || b.State(time.Now()) != breaker.HalfOpen {
			t.Fatalf("the second probe came after %v", wait)
		}
		b.Served(slow)
		for want := 250 * time.Millisecond; want >= time.Millisecond; want /= 2 {
			if wait := next(t, b); wait != want {
				t.Fatalf("a gap of %v on the ramp, want %v", wait, want)
			}
			b.Served(time.Now())
		}
		if wait := next(t, b) + next(t, b); wait != 0 {
			t.Errorf("a gap of %v after the ramp", wait)
		}
	})
}

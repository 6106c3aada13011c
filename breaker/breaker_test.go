package breaker

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// refuse runs n pieces of work, each as soon as b allows, and has them refused.
// It returns how long each had to wait, to the next 10ms.
func refuse(b *Breaker, n int, retryAfter time.Duration) (waits []time.Duration) {
	for range n {
		asked := time.Now()
		started := start(b)
		b.Refused(started, started, retryAfter)
		waits = append(waits, started.Sub(asked))
	}
	return waits
}

func start(b *Breaker) time.Time {
	for {
		if time.Sleep(10 * time.Millisecond); b.Allow(time.Now()) {
			return time.Now()
		}
	}
}

func TestBreakerOpensAfterRefusalsInARow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Options{Threshold: 3})
		refuse(b, 2, 0)
		b.Served(start(b))
		if refuse(b, 2, 0); !b.Allow(time.Now()) {
			t.Error("it opened, although served work had ended the run")
		}
		if refuse(b, 1, 0); b.Allow(time.Now()) {
			t.Error("it is closed after three refusals in a row")
		}
	})
}

func TestBreakerAllowsOneProbeForEachCooldown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Options{Threshold: 1, MinCooldown: time.Minute})
		refuse(b, 1, 0)
		opened := time.Now()
		for i := range time.Duration(3) { // these probes never report
			if after := start(b).Sub(opened); after != (i+1)*time.Minute {
				t.Errorf("a probe started after %v, want %v", after, (i+1)*time.Minute)
			}
		}
		b.Served(start(b))
		if !b.Allow(time.Now()) || b.Cooldown() != 0 {
			t.Error("a served probe did not close it")
		}
	})
}

func TestBreakerIgnoresWorkThatBeganBeforeTheTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Options{Threshold: 1, MinCooldown: time.Minute})
		early := start(b)
		refuse(b, 1, 0)
		opened := time.Now()
		time.Sleep(30 * time.Second)
		b.Refused(time.Now(), early, time.Hour)
		b.Served(early)
		if after := start(b).Sub(opened); after != time.Minute {
			t.Errorf("the probe started after %v, want the minute of the first cooldown", after)
		}
	})
}

func TestCooldownsGrowToTheirLimit(t *testing.T) {
	for reason, c := range map[string]struct{ retryAfter, limit time.Duration }{
		"with no Retry-After":             {0, time.Minute},
		"with a Retry-After":              {20 * time.Second, 20 * time.Second},
		"with one beyond the maximum":     {time.Hour, time.Minute},
		"with the one second of any load": {time.Second, time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := New(Options{Threshold: 1, MinCooldown: time.Second, MaxCooldown: time.Minute})
			waits := refuse(b, 30, c.retryAfter)[1:]
			if waits[0] != time.Second || !slices.IsSorted(waits) || slices.Max(waits) != c.limit {
				t.Errorf("%s: the waits are %v, want them to grow from 1s to %v", reason, waits, c.limit)
			}
		})
	}
}

func TestARetryAfterSparesProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		probesToReachAMinute := func(retryAfter time.Duration) int {
			return slices.Index(refuse(New(Options{Threshold: 1, MaxCooldown: time.Minute}), 30, retryAfter), time.Minute)
		}
		if with, without := probesToReachAMinute(time.Minute), probesToReachAMinute(0); with < 0 || with > without/2 {
			t.Errorf("%d probes with a Retry-After and %d without, want at most half", with, without)
		}
	})
}

func TestBreakerObeysUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Options{Threshold: 100})
		b.Update(Options{Threshold: 2, MinCooldown: time.Hour})
		if refuse(b, 2, 0); b.Cooldown() != time.Hour {
			t.Errorf("the cooldown is %v, want the new threshold to open it for an hour", b.Cooldown())
		}
		b.Update(Options{MinCooldown: time.Second, MaxCooldown: time.Second})
		if wait := refuse(b, 1, 0)[0]; wait != time.Second {
			t.Errorf("the probe waited %v, want the new maximum", wait)
		}
	})
}

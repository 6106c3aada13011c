package pacing_test

import (
	"math"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

func TestRate(t *testing.T) {
	for reason, c := range map[string]struct {
		then func(*pacing.Rate)
		wait time.Duration
	}{
		"the next turn is one gap later":      {func(*pacing.Rate) {}, time.Second},
		"a turn taken early is a debt":        {func(r *pacing.Rate) { r.Take(epoch) }, 2 * time.Second},
		"a refund frees the turn":             {func(r *pacing.Rate) { r.Refund(epoch) }, 0},
		"a new limit applies to a wait":       {func(r *pacing.Rate) { r.Set(epoch, 10, 1) }, 100 * time.Millisecond},
		"the same limit again grants no turn": {func(r *pacing.Rate) { r.Set(epoch, 1, 1) }, time.Second},
		"zero lifts the limit":                {func(r *pacing.Rate) { r.Set(epoch, 0, 1); r.Take(epoch) }, 0},
	} {
		var r pacing.Rate
		r.Set(epoch, 1, 0)
		r.Take(epoch)
		c.then(&r)
		if wait := max(r.ReadyAt(epoch).Sub(epoch), 0); wait != c.wait {
			t.Errorf("%s: the wait is %v, want %v", reason, wait, c.wait)
		}
	}
}

// A caller that sleeps until ReadyAt must not be told to sleep again, or it would spin.
func TestRateIsReadyWhenItSaid(t *testing.T) {
	for _, qps := range []float64{0.0002, 1.0 / 3, 7, 30_000} {
		var r pacing.Rate
		r.Set(epoch, qps, 1)
		now := epoch
		for range 100 {
			r.Take(now)
			if now = r.ReadyAt(now); now.IsZero() || !r.ReadyAt(now).IsZero() {
				t.Fatalf("at %v a second, the turn at %v is put off to %v", qps, now, r.ReadyAt(now))
			}
		}
	}
}

func TestATinyRateDoesNotOverflow(t *testing.T) {
	var r pacing.Rate
	r.Set(epoch, math.SmallestNonzeroFloat64, 1)
	if r.Take(epoch); r.ReadyAt(epoch).Before(epoch.Add(24 * time.Hour)) {
		t.Errorf("the next turn is at %v", r.ReadyAt(epoch))
	}
}

package pacing_test

import (
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func at(seconds float64) time.Time { return epoch.Add(time.Duration(seconds * float64(time.Second))) }

func readyAt(t *testing.T, what string, got, want time.Time) {
	t.Helper()
	if got.Sub(want).Abs() > time.Microsecond {
		t.Errorf("%s: ready at %v, want %v", what, got.Sub(epoch), want.Sub(epoch))
	}
}

func TestZeroValuesLetEverythingThrough(t *testing.T) {
	var (
		p pacing.Pause
		r pacing.Rate
		a pacing.Adaptive
		s pacing.Slots[int]
	)
	for range 100 {
		for _, take := range []func(time.Time){p.Take, p.Rest, r.Take, a.Take} {
			take(epoch)
		}
		for i, ready := range []time.Time{p.ReadyAt(1), r.ReadyAt(epoch), a.ReadyAt()} {
			if ready.After(epoch) || !s.TryTake() {
				t.Fatalf("number %d holds work back", i)
			}
		}
	}
}

func TestPauseNeedsOneRestedWorker(t *testing.T) {
	p := pacing.Pause{Gap: 10 * time.Second}
	p.Take(at(0))
	p.Rest(at(3))
	p.Rest(at(5))
	readyAt(t, "with a third worker that never worked", p.ReadyAt(3), at(10))
	readyAt(t, "with the two that rest", p.ReadyAt(2), at(13))
}

func TestRateKeepsDebtsAndRefunds(t *testing.T) {
	var r pacing.Rate
	r.Set(epoch, 0.5, 2)
	for range 3 {
		r.Take(epoch)
	}
	readyAt(t, "one turn in debt", r.ReadyAt(epoch), at(4))
	r.Refund(at(1))
	readyAt(t, "after a late refund", r.ReadyAt(at(1)), at(2))
	r.Set(at(1), 5, 2)
	readyAt(t, "at a new rate", r.ReadyAt(at(1)), at(1.1))
	if r.Set(at(1), 1e-300, 1); !r.ReadyAt(at(1)).After(at(1e9)) {
		t.Error("a tiny rate overflowed")
	}
}

func TestSlotsGoRoundAndSkipThoseWhoDecline(t *testing.T) {
	s, order := pacing.Slots[string]{Limit: 5}, ""
	for _, owner := range strings.Split("a b a c", " ") {
		s.Join(owner)
	}
	start := func(owner string) bool {
		if owner == "b" && len(order) < 3 {
			return false
		}
		order += owner
		return true
	}
	for s.Grant(start) {
	}
	if s.Release(); order != "acabc" || s.TryTake() {
		t.Errorf("order %s, or a newcomer jumped the line", order)
	}
}

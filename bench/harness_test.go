package bench

import (
	"math"
	"net/http"
	"slices"
	"testing"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
)

func TestARunTakesWhatItsCaseImplies(t *testing.T) {
	healthy := until(0)
	for _, c := range []struct {
		Case
		took, margin float64
		refusals     int
	}{
		{row("ten workers need 0.25 s for each object", 0, fleet(400, 3), healthy), 10, 0.4, 0},
		{row("time counts from an object's event", 0, fleet(20, 3, arriving(500, 10)), healthy), 0.3, 0.1, 0},
		{row("an untimed object is not waited for", 0, fleet(2, 3, untimed(0, 1)), badKeys(0, 1, 0)), 0.25, 0.125, 1},
		{row("retries come after 1, 2, 4 and 8 s", 0, fleet(1, 1), until(10)), 15.35, 0.2, 4},
		{row("a call beyond the seats is refused", 0, fleet(3, 1), seats(2, 0)), 1.2, 0.1, 1},
		{row("a poll's time counts from when it is due", 0, []Object{{Calls: 1, Polls: 3, Every: 100}}, refuse(0, func(c Call) bool {
			return c.T > 300 && c.T < 303
		})), 3.25, 0.2, 2},
		{row("patience counts from the last event", 0, fleet(2, 1, arriving(0, 30)), until(29)), 35.4, 0.3, 6},
		{row("a run that cannot finish is given up", 0, fleet(1, 1), badKeys(0, 1, 0)), 20, 0, 5},
	} {
		r := play(c.Case, backoff, 0, 20)
		if math.Abs(r.took-c.took) > c.margin || len(r.refused) != c.refusals || r.gaveUp != (c.took == 20) {
			t.Errorf("%s: %.2f s and %d refusals, want %.2f s and %d", c.Name, r.took, len(r.refused), c.took, c.refusals)
		}
	}
}

func TestARunStopsOnceItsTimeIsEnough(t *testing.T) {
	c := row("", 0, fleet(1, 1), until(10))
	if r := playUpTo(c, backoff, 0, hour, 5); !r.gaveUp || r.took != 5 || len(r.refused) != 3 {
		t.Errorf("%v with %d refusals, want a stop at 5 s after 3", r, len(r.refused))
	}
	if r, whole := playUpTo(c, backoff, 0, hour, 16), play(c, backoff, 0, hour); r.took != whole.took {
		t.Errorf("%v, want the %v of a whole run", r, whole)
	}
}

func TestRetryAfterIsRoundedUpOrLeftOut(t *testing.T) {
	for hint, want := range map[float64][]string{0: nil, 0.2: {"1"}, 5: {"5"}} {
		var resp *http.Response
		sim.Run(func() {
			w := newWorld(row("", 0, fleet(1, 1), shed(1, hint)), 0)
			resp = w.answer(w.objects[0])
		})
		if got := resp.Header["Retry-After"]; resp.StatusCode != http.StatusTooManyRequests || !slices.Equal(got, want) {
			t.Errorf("a hint of %v s gave status %d and Retry-After %q, want %q", hint, resp.StatusCode, got, want)
		}
	}
}

func TestAClientThatKnowsTheLimitMeetsTheFloor(t *testing.T) {
	known := peerRows[0]
	c := rowNamed(known.name)
	if r := play(c, setUp{options: known.withLimiter}, 0, hour); r.took < c.Floor || r.took > 1.01*c.Floor || len(r.refused) > 0 {
		t.Errorf("%v, with a floor of %v s", r, c.Floor)
	}
}

package times

import (
	"math"
	"testing"
	"time"
)

func TestSecondsRoundsUpAndCannotOverflow(t *testing.T) {
	for seconds, want := range map[float64]time.Duration{0: 0, 1.5: 1500 * time.Millisecond, 1e-12: 1, 1e300: Forever, math.Inf(1): Forever} {
		if got := Seconds(seconds); got != want {
			t.Errorf("Seconds(%v) = %v, want %v", seconds, got, want)
		}
	}
}

func TestTheZeroTimeGivesWayToAnyOther(t *testing.T) {
	var zero time.Time
	early, late := time.Unix(1, 0), time.Unix(2, 0)
	for _, c := range []struct{ a, b, sooner, later time.Time }{
		{early, late, early, late},
		{late, early, early, late},
		{zero, late, late, late},
		{late, zero, late, late},
		{zero, zero, zero, zero},
	} {
		if !Sooner(c.a, c.b).Equal(c.sooner) || !Later(c.a, c.b).Equal(c.later) {
			t.Errorf("of %v and %v, the sooner is %v and the later %v", c.a, c.b, Sooner(c.a, c.b), Later(c.a, c.b))
		}
	}
}

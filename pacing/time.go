package pacing

import (
	"math"
	"time"
)

// forever bounds a wait, so that a tiny rate cannot overflow a Duration.
const forever = 100 * 365 * 24 * time.Hour

// duration rounds up, so that a turn has come once the wait is over.
func duration(seconds float64) time.Duration {
	return time.Duration(math.Ceil(min(seconds, forever.Seconds()) * float64(time.Second)))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

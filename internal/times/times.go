// Package times has the arithmetic on times that the limiters share.
package times

import (
	"math"
	"time"
)

// Forever bounds a wait, so that a tiny rate cannot overflow a Duration.
const Forever = 100 * 365 * 24 * time.Hour

// CatchUp is how much of a late timer's lateness a limiter makes up for.
const CatchUp = 10 * time.Millisecond

// Seconds converts to a Duration. It rounds up, so that a token has come once the
// wait is over.
func Seconds(s float64) time.Duration {
	return time.Duration(math.Ceil(min(s, Forever.Seconds()) * float64(time.Second)))
}

// Later returns the later time. The zero time is no constraint.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// Sooner returns the earlier time. The zero time stands for never.
func Sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

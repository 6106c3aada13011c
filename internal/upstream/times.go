package upstream

import "time"

// Never is the time to wait for when only the end of other work can end the wait.
var Never = time.Unix(1<<40, 0)

// Earlier returns the earlier of two times.
func Earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// Ahead returns t, or zero if it has come or is not known.
func Ahead(now, t time.Time) time.Time {
	if !t.After(now) || !t.Before(Never) {
		return time.Time{}
	}
	return t
}

// times multiplies a gap, and stops at a day so that it cannot overflow.
func times(n int, gap time.Duration) time.Duration {
	return time.Duration(min(float64(n)*float64(gap), float64(24*time.Hour)))
}

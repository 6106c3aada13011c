// Package told follows limits that somebody else has announced: an upstream in its
// headers, or another replica through a Lease. Like the types of package pacing,
// its types only keep accounts, and their zero values hold nothing back.
package told

import "time"

const (
	// forever bounds a wait, so that a tiny rate cannot overflow a Duration.
	forever = 100 * 365 * 24 * time.Hour
	// lull is how long a turn has to go unused for that time to count as idle.
	lull = time.Second
	// catchUp is how much of a late timer's lateness is made up for.
	catchUp = 10 * time.Millisecond
)

// gap returns the time that some turns take at a rate.
func gap(turns, qps float64) time.Duration {
	return time.Duration(min(turns/qps, forever.Seconds()) * float64(time.Second))
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		a = b
	}
	return a
}

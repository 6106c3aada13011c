package httplimit

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// retryHeaders are the spellings of Retry-After. The more precise come first: Azure's,
// OpenAI's and AWS's, which are in milliseconds.
var retryHeaders = []string{"Retry-After-Ms", "X-Ms-Retry-After-Ms", "X-Amz-Retry-After", "Retry-After"}

// readRetryAfter returns what is left of the wait, after any time in a cache, and
// whether there is such a header at all.
func readRetryAfter(h http.Header, now time.Time) (left time.Duration, present bool) {
	for _, name := range retryHeaders {
		unit := time.Millisecond
		if name == "Retry-After" {
			unit = time.Second
		}
		if wait, _ := parseTime(h.Get(name), unit, h, now); wait > 0 {
			return max(wait-age(h), 0), true
		}
		present = present || h.Get(name) != ""
	}
	return 0, present
}

// age returns how long the response has been in a cache.
func age(h http.Header) time.Duration {
	seconds, _ := parseCount(h.Get("Age"))
	return time.Duration(seconds) * time.Second
}

const (
	// Nobody asks for a wait of 15 years, so from here on a number is a Unix time.
	leastUnixSeconds = 5e8
	leastUnixMillis  = leastUnixSeconds * 1000
	// LongestWait keeps a wait far from overflowing a Duration or a Time.
	LongestWait = 1e9 * time.Second
)

// parseTime is [ParseWait] for a header's value. The server's own times are on its own clock.
func parseTime(value string, unit time.Duration, h http.Header, now time.Time) (wait time.Duration, absolute bool) {
	if value == "" {
		return 0, false
	}
	if date, err := http.ParseTime(h.Get("Date")); err == nil {
		now = date
	}
	return ParseWait(value, unit, now)
}

// ParseWait returns the time until value, which is a number of units, a Go
// duration, a Unix time or a date, and whether it is one of the last two. It
// returns zero for anything else, and for a time that has passed.
func ParseWait(value string, unit time.Duration, now time.Time) (wait time.Duration, absolute bool) {
	value = strings.TrimSpace(value)
	if n, err := strconv.ParseFloat(value, 64); err == nil && n > 0 {
		if n < leastUnixSeconds {
			return Span(n, unit), false
		}
		if n >= leastUnixMillis {
			n /= 1000
		}
		return Span(1000*n-float64(now.UnixMilli()), time.Millisecond), true
	}
	if d, err := time.ParseDuration(value); err == nil {
		return min(max(d, 0), LongestWait), false
	}
	for _, layout := range []string{http.TimeFormat, time.RFC850, time.ANSIC, time.RFC3339} {
		if at, err := time.Parse(layout, value); err == nil {
			return min(max(at.Sub(now), 0), LongestWait), true
		}
	}
	return 0, false
}

// Span returns a number of units as a wait, which is from zero to [LongestWait].
func Span(n float64, unit time.Duration) time.Duration {
	return time.Duration(min(max(math.Round(n*float64(unit)), 0), float64(LongestWait)))
}

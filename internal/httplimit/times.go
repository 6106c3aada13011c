package httplimit

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

type retryHeader struct {
	name string
	unit time.Duration
}

// retryHeaders are the spellings of Retry-After. The more precise come first.
var retryHeaders = []retryHeader{
	{"Retry-After-Ms", time.Millisecond},      // Azure, OpenAI
	{"X-Ms-Retry-After-Ms", time.Millisecond}, // Azure
	{"X-Amz-Retry-After", time.Millisecond},
	{"Retry-After", time.Second},
}

func hasRetryAfter(h http.Header) bool {
	return slices.ContainsFunc(retryHeaders, func(r retryHeader) bool { return h.Get(r.name) != "" })
}

// readRetryAfter returns what is left of the wait, after any time in a cache.
func readRetryAfter(h http.Header, now time.Time) time.Duration {
	for _, r := range retryHeaders {
		if wait, _ := parseTime(h.Get(r.name), r.unit, h, now); wait > 0 {
			return max(wait-age(h), 0)
		}
	}
	return 0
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
	// longestSeconds keeps a wait far from overflowing a Duration or a Time.
	longestSeconds = 1e9
)

// parseTime returns the time until value, which is a number of units, a Go
// duration, a Unix time or a date, and whether it is one of the last two. It
// returns zero for anything else, and for a time that has passed.
func parseTime(value string, unit time.Duration, h http.Header, now time.Time) (wait time.Duration, absolute bool) {
	value = strings.TrimSpace(value)
	if value == "" {
		return 0, false
	}
	if n, err := strconv.ParseFloat(value, 64); err == nil && n > 0 {
		if n < leastUnixSeconds {
			return time.Duration(n * float64(unit)), false
		}
		if n >= leastUnixMillis {
			n /= 1000
		}
		return bounded(n - float64(serverTime(h, now).UnixMilli())/1000), true
	}
	if d, err := time.ParseDuration(value); err == nil {
		return min(max(d, 0), bounded(longestSeconds)), false
	}
	at, err := http.ParseTime(value)
	if err != nil {
		at, err = time.Parse(time.RFC3339, value)
	}
	if err != nil {
		return 0, false
	}
	return bounded(at.Sub(serverTime(h, now)).Seconds()), true
}

func bounded(seconds float64) time.Duration {
	return time.Duration(min(max(seconds, 0), longestSeconds) * float64(time.Second))
}

// serverTime returns the time on the clock that the server's own times are on.
func serverTime(h http.Header, now time.Time) time.Time {
	if date, err := http.ParseTime(h.Get("Date")); err == nil {
		return date
	}
	return now
}

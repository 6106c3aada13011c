package breaker

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
)

func TestClassifyHint(t *testing.T) {
	// In a bubble it is midnight UTC on 1 January 2000, Unix time 946684800.
	cases := []struct {
		reason, text string
		want         time.Duration
	}{
		{"a Go duration", "retry after 1h2m3.5s", time.Hour + 2*time.Minute + 3500*time.Millisecond},
		{"less than a millisecond", "retry-after: 41.7µs, allowed: 100/minute", 41700 * time.Nanosecond},
		{"a header", "Retry-After: 120", 2 * time.Minute},
		{"a printed header map", "map[Retry-After:[7] Server:[x]]", 7 * time.Second},
		{"a printed field", "{RetryAfter:9s Path:x}", 9 * time.Second},
		{"a key and a value", "retry_after=30 attempt=2", 30 * time.Second},
		{"JSON seconds", `{"retry_after": 0.25}`, 250 * time.Millisecond},
		{"a Kubernetes status", `{"details":{"retryAfterSeconds":4}}`, 4 * time.Second},
		{"Google's detail", `{"retryDelay": "38s"}`, 38 * time.Second},
		{"a printed protobuf", "retry_delay:{seconds:7 nanos:5}", 7 * time.Second},
		{"a .NET span", "RetryAfter: 00:01:01.5000000", 61500 * time.Millisecond},
		{"a time of day", "try again at 14:05:00", 0},
		{"milliseconds by the key", "x-ms-retry-after-ms: 250", 250 * time.Millisecond},
		{"words", "Try again in 1 hour and 5 minutes.", 65 * time.Minute},
		{"days", "please wait 2 days", 48 * time.Hour},
		{"Azure's quotes", `Message="Please try again after '17' seconds."`, 17 * time.Second},
		{"a unit after the quotes", "try again after '2' minutes", 2 * time.Minute},
		{"another line", "\nPlease retry in 6.5s.", 6500 * time.Millisecond},
		{"an RFC 3339 date", "Retry after 2000-01-01T02:00:00+01:00: see the docs", time.Hour},
		{"a Go date", "still exceeded until 2000-01-01 00:00:00 -0500 EST, not asking", 5 * time.Hour},
		{"an HTTP date", "Retry-After: Sat, 01 Jan 2000 00:10:00 GMT", 10 * time.Minute},
		{"a Unix time", "X-RateLimit-Reset: 1000000000", (1000000000 - 946684800) * time.Second},
		{"a Unix time in milliseconds", "Retry-After: 1000000000000", (1000000000 - 946684800) * time.Second},
		{"a span beats a date", "exceeded until 2000-01-02T00:00:00Z [rate reset in 5m]", 5 * time.Minute},
		{"the longest", "retry after 1s; retry after 3s; retry after 2s", 3 * time.Second},
		{"too many seconds", "Retry-After: 99999999999999999999999", httplimit.LongestWait},
		{"too many days", "retry in 200000 days 200000 days", httplimit.LongestWait},
		{"a far date", "retry after 9999-01-01T00:00:00Z", httplimit.LongestWait},
		{"the past", "retry after 1999-12-31T00:00:00Z", 0},
		{"no such date", "retry after 2000-13-45T00:00:00Z", 0},
		{"a negative", "Retry-After: -5", 0},
		{"a count", "no retry after 3 attempts", 0},
		{"the client's plan", "retrying in 5s", 0},
		{"another reset", "connection reset after 30s", 0},
		{"a tag", "pulling retry-after:24h", 0},
		{"a name", "retry in 24h-staging", 0},
		{"a quoted value", `annotation "retry after 24h"`, 0},
		{"an eviction's hint", "\nCannot evict pod, retry after 10s", 0},
	}
	for _, c := range cases {
		t.Run(c.reason, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				got := Classify(errors.New("HTTP 429, " + c.text))
				if want := (Signal{Throttled: true, RetryAfter: c.want}); got != want {
					t.Errorf("%q: got %+v, want %+v", c.text, got, want)
				}
			})
		})
	}
}

package wrappers

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/told"
)

// read returns what a response says about its upstream's limit.
func read(resp *http.Response) engine.Answer {
	h := resp.Header
	answer := engine.Answer{Reached: true}
	allowance, announced, timed := readAllowance(h)
	spent := announced && allowance.Remaining == 0
	retryAfter := h.Get("Retry-After")

	switch resp.StatusCode {
	case http.StatusTooManyRequests:
		answer.Throttled = !fromKubernetes(h) || bodyThrottles(resp, "429 Too Many Requests: ")
	case http.StatusServiceUnavailable:
		answer.Throttled = retryAfter != ""
	case http.StatusForbidden:
		// GitHub's secondary limits may show in the body alone.
		answer.Throttled = spent || retryAfter != "" || h.Get("X-Github-Request-Id") != "" && bodyThrottles(resp, "")
	}
	if answer.Throttled {
		answer.RetryAfter = readDelay(retryAfter, h)
		if answer.RetryAfter == 0 && spent && timed {
			answer.RetryAfter = allowance.Reset
		}
	} else if announced && allowance.Reset > 0 {
		answer.Allowance = &allowance
	}
	return answer
}

// fromKubernetes tells the API server, which also sends 429 for other reasons
// than load, by the header that it puts on every response.
func fromKubernetes(h http.Header) bool { return h.Get("Audit-Id") != "" }

// bodyThrottles classifies the start of the body, and puts it back.
func bodyThrottles(resp *http.Response, status string) bool {
	var start []byte
	if resp.Body != nil {
		var err error
		start, err = io.ReadAll(io.LimitReader(resp.Body, 4096))
		resp.Body = &replayed{bytes.NewReader(start), err, resp.Body}
	}
	return breaker.Classify(errors.New(status + strings.ReplaceAll(string(start), `"`, " "))).Throttled
}

// replayed is a body whose start has been read once already.
type replayed struct {
	start *bytes.Reader
	err   error // that ended the first reading
	io.ReadCloser
}

func (r *replayed) Read(p []byte) (int, error) {
	if r.start.Len() > 0 {
		return r.start.Read(p)
	}
	if r.err != nil {
		return 0, r.err
	}
	return r.ReadCloser.Read(p)
}

// readAllowance reads the quota headers in their three spellings. timed says that
// the reset was given, and not worked out from the window.
func readAllowance(h http.Header) (a told.Allowance, announced, timed bool) {
	limit := cmp.Or(h.Get("Ratelimit-Limit"), h.Get("X-Ratelimit-Limit"))
	remaining := cmp.Or(h.Get("Ratelimit-Remaining"), h.Get("X-Ratelimit-Remaining"))
	reset := cmp.Or(h.Get("Ratelimit-Reset"), h.Get("X-Ratelimit-Reset"))
	if remaining == "" {
		policy := tightest(h.Values("Ratelimit"))
		limit = cmp.Or(parameter(policy, "limit"), parameter(h.Get("Ratelimit-Policy"), "q"))
		remaining, reset = parameter(policy, "r", "remaining"), parameter(policy, "t", "reset")
	}
	if a.Remaining, announced = readCount(remaining); !announced {
		return a, false, false
	}
	a.Limit, _ = readCount(limit)
	if a.Reset = readDelay(reset, h); a.Reset > 0 {
		return a, true, true
	}
	// Docker Hub gives only a window, over which calls come back one by one.
	if window := readDelay(cmp.Or(parameter(remaining, "w"), parameter(limit, "w")), h); a.Limit > 0 {
		a.Reset = window / time.Duration(a.Limit) * time.Duration(min(a.Remaining+1, a.Limit))
	}
	return a, true, false
}

// tightest returns the item of the RateLimit header with the least remaining.
func tightest(values []string) string {
	all := strings.Join(values, ",")
	found, least := all, math.MaxInt
	for item := range strings.SplitSeq(all, ",") {
		if n, ok := readCount(parameter(item, "r")); ok && n < least {
			found, least = item, n
		}
	}
	return found
}

// parameter returns the value of the first key=value with one of the given keys.
func parameter(header string, keys ...string) string {
	for part := range strings.FieldsFuncSeq(header, func(r rune) bool { return r == ';' || r == ',' }) {
		key, value, _ := strings.Cut(strings.TrimSpace(part), "=")
		if slices.Contains(keys, key) {
			return value
		}
	}
	return ""
}

// readCount reads the number that a value such as "76;w=21600" starts with.
func readCount(value string) (int, bool) {
	if i := strings.IndexAny(value, ";,"); i >= 0 {
		value = value[:i]
	}
	if value == "" {
		return 0, false
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(value), 64)
	if err != nil || !(n >= 0) {
		return 0, false
	}
	return int(min(n, math.MaxInt32-1)), true
}

// readDelay reads seconds, a duration, a date or a Unix time. It returns zero for
// anything else, and for a time that has passed.
func readDelay(value string, h http.Header) time.Duration {
	if value = strings.TrimSpace(value); value == "" {
		return 0
	}
	// The server's own clock is the one that its times are on.
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		const unixSeconds, unixMillis, longest = 5e8, 5e11, 1e9
		if seconds >= unixMillis {
			seconds /= 1000
		}
		if seconds >= unixSeconds {
			seconds -= float64(now.UnixMilli()) / 1000
		}
		return time.Duration(min(max(seconds, 0), longest) * float64(time.Second))
	}
	if d, err := time.ParseDuration(value); err == nil {
		return max(d, 0)
	}
	at, err := http.ParseTime(value)
	if err != nil {
		at, _ = time.Parse(time.RFC3339, value)
	}
	return max(at.Sub(now), 0)
}

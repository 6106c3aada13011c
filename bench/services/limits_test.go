package services

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"time"

	"golang.org/x/time/rate"
)

// bucket returns a token bucket that holds left of its size.
func bucket(perSecond float64, size, left int) *rate.Limiter {
	b := rate.NewLimiter(rate.Limit(perSecond), size)
	b.AllowN(time.Now(), size-left)
	return b
}

// until returns the time before a bucket holds so many tokens.
func until(b *rate.Limiter, tokens int) time.Duration {
	return time.Duration(max(float64(tokens)-b.Tokens(), 0) / float64(b.Limit()) * float64(time.Second))
}

// A window is a quota that comes back all at once.
type window struct {
	limit, left int
	period      time.Duration
	end         time.Time
}

func fullWindow(limit int, period time.Duration) *window {
	return &window{limit: limit, left: limit, period: period, end: time.Now().Add(period)}
}

// leaving sets how much of the current window is left.
func (w *window) leaving(requests int, d time.Duration) *window {
	w.left = requests
	w.end = time.Now().Add(d)
	return w
}

func (w *window) take() bool {
	for !time.Now().Before(w.end) {
		w.left = w.limit
		w.end = w.end.Add(w.period)
	}
	if w.left == 0 {
		return false
	}
	w.left--
	return true
}

// seconds rounds up, as a service must if its client is not to come back early.
func seconds(d time.Duration) int { return int(math.Ceil(d.Seconds())) }

func set[T int | int64 | string](w http.ResponseWriter, header string, value T) {
	w.Header().Set(header, fmt.Sprint(value))
}

const jsonType = "application/json"

func answer(w http.ResponseWriter, status int, contentType, body string) {
	set(w, "Content-Type", contentType)
	set(w, "Content-Length", len(body))
	w.WriteHeader(status)
	must(io.WriteString(w, body))
}

// serveOr429 ends the answer of a JSON API, and reports whether it is a refusal.
func serveOr429(w http.ResponseWriter, allowed bool, refusal string) bool {
	if allowed {
		answer(w, http.StatusOK, jsonType, "{}")
	} else {
		answer(w, http.StatusTooManyRequests, jsonType, refusal)
	}
	return !allowed
}

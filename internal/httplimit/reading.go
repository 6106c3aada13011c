package httplimit

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

const maxMessageBytes = 512

// Reading is what one response says.
type Reading struct {
	// Refused reports that the request was turned down for being one too many.
	Refused bool
	// RetryAfter is the wait that a refusal asks for, or zero.
	RetryAfter time.Duration
	// Message is the service's own message for a refusal, or else its error code,
	// or "". It is valid UTF-8 of at most 512 bytes.
	Message string
	// Quotas are those that the response announces, refused or not. There are at
	// most eight, and the one with the least remaining comes first.
	Quotas []Quota
}

// Read reads resp, and hands its body on whole. It looks at the body only where
// that can decide the matter. It then replaces resp.Body, and waits up to 250 ms
// for the first 16 KiB.
func Read(resp *http.Response, now time.Time) Reading {
	reply := Reply{Status: resp.StatusCode, Header: resp.Header}
	quotas := readQuotas(resp.Header, now)
	// GitHub's GraphQL refuses with a 200, which is worth reading once its quota is spent.
	spentGraphQL := len(quotas) > 0 && quotas[0].spent() && quotas[0].Name == "graphql"
	hasBody := resp.Body != nil && resp.Body != http.NoBody
	if hasBody && (slices.Contains(explainedStatuses, resp.StatusCode) || spentGraphQL) {
		reply.decode(peek(resp))
	}
	// The answer to a HEAD has no body in which Vault could say that it is a standby.
	if req := resp.Request; req != nil && req.Method == http.MethodHead && req.URL != nil {
		reply.standby = strings.HasSuffix(req.URL.Path, "/v1/sys/health")
	}
	// Most answers are plain successes, and have no more to say.
	if resp.StatusCode < http.StatusBadRequest && !spentGraphQL || !reply.Refused(now) {
		return Reading{Quotas: quotas}
	}
	message := cmp.Or(slices.Concat(reply.Messages, reply.allCodes())...)
	return Reading{Refused: true, RetryAfter: reply.Wait(now), Message: clip(message, maxMessageBytes), Quotas: quotas}
}

// statusOverloaded is in no standard, but means the same wherever it is sent.
const statusOverloaded = 529

// explainedStatuses are those whose body is read.
var explainedStatuses = []int{
	http.StatusBadRequest, http.StatusForbidden, http.StatusTooManyRequests, http.StatusServiceUnavailable, statusOverloaded,
}

// clip returns the start of s as valid UTF-8. It is a copy, so that whoever keeps
// it does not keep all of s.
func clip(s string, maxBytes int) string {
	return strings.Clone(strings.ToValidUTF8(s[:min(len(s), maxBytes)], ""))
}

// Reply is a response whose body has been decoded, by [Read] or by the SDK whose
// error holds these parts. Any of them may be missing.
type Reply struct {
	Status int
	Header http.Header
	// Codes are the service's error codes, such as ThrottlingException.
	Codes []string
	// Messages are its explanations, which may repeat what a tenant wrote.
	Messages []string

	delay   string // a wait that the body asks for
	docs    string // the page that GitHub refers to
	standby bool   // the answer is that of a Vault standby to a health check
}

// Refused reports whether the request was turned down for being one too many.
//
// Some limiters, such as Flask-Limiter, put Retry-After on every answer, to say
// when their window ends. So that header alone is no refusal if a quota has requests left.
func (r Reply) Refused(now time.Time) bool {
	wait, hasWait := readRetryAfter(r.Header, now)
	quotas := readQuotas(r.Header, now)
	switch {
	case r.Status == http.StatusTooManyRequests, r.Status == statusOverloaded:
		return !r.HasOtherCause()
	case r.saysThrottled():
		return true
	case r.Status == http.StatusForbidden && len(quotas) > 0:
		return quotas[0].spent()
	case r.Status == http.StatusServiceUnavailable:
		// A Retry-After makes it a refusal, unless it only repeats the reset of a quota with requests left.
		return hasWait && !slices.ContainsFunc(quotas, func(q Quota) bool {
			return !q.spent() && q.Exact && (q.Reset-wait).Abs() <= 2*time.Second
		})
	}
	return r.Status == http.StatusForbidden && hasWait
}

// Wait returns the wait that the reply asks for if it is a refusal, or zero. That
// is its Retry-After, or else the latest exact reset of the quotas that are spent.
func (r Reply) Wait(now time.Time) time.Duration {
	wait, hasWait := readRetryAfter(r.Header, now)
	if wait > 0 {
		return wait
	}
	wait, _ = parseTime(r.delay, time.Second, r.Header, now)
	for _, q := range readQuotas(r.Header, now) {
		if q.spent() && q.Exact {
			wait = max(wait, q.Reset)
		}
	}
	if wait == 0 && !hasWait && r.isSecondaryLimit() {
		return time.Minute // as GitHub's documentation asks
	}
	return wait
}

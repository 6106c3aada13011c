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
	if slices.Contains(explainedStatuses, resp.StatusCode) || spentGraphQL {
		reply.decode(peek(resp))
	}
	// The answer to a HEAD has no body in which Vault could say that it is a standby.
	if req := resp.Request; req != nil && req.Method == http.MethodHead && req.URL != nil {
		reply.standby = strings.HasSuffix(req.URL.Path, "/v1/sys/health")
	}
	if !reply.Refused(now) {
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
// when their window ends. So beside a quota with requests left it is not enough.
func (r Reply) Refused(now time.Time) bool {
	switch r.Status {
	case http.StatusTooManyRequests, statusOverloaded:
		return !r.HasOtherCause()
	case http.StatusForbidden:
		if quotas := readQuotas(r.Header, now); len(quotas) > 0 {
			return quotas[0].spent() || r.saysThrottled()
		}
		return hasRetryAfter(r.Header) || r.saysThrottled()
	case http.StatusServiceUnavailable:
		// An outage has nothing to do with the quota, so any other wait is meant.
		endsWindow := slices.ContainsFunc(readQuotas(r.Header, now), func(q Quota) bool {
			return !q.spent() && q.Exact && (q.Reset-readRetryAfter(r.Header, now)).Abs() <= 2*time.Second
		})
		return hasRetryAfter(r.Header) && !endsWindow || r.saysThrottled()
	}
	if r.Status < http.StatusBadRequest {
		// An SDK's error may have no status, or have found a code in the body of a 200.
		return slices.ContainsFunc(r.Codes, IsThrottleCode)
	}
	return r.saysThrottled()
}

// Wait returns the wait that the reply asks for if it is a refusal, or zero. That
// is its Retry-After, or else the latest exact reset of the quotas that are spent.
func (r Reply) Wait(now time.Time) time.Duration {
	if wait := readRetryAfter(r.Header, now); wait > 0 {
		return wait
	}
	wait, _ := parseTime(r.delay, time.Second, r.Header, now)
	for _, q := range readQuotas(r.Header, now) {
		if q.spent() && q.Exact {
			wait = max(wait, q.Reset)
		}
	}
	if wait == 0 && !hasRetryAfter(r.Header) && r.isSecondaryLimit() {
		return time.Minute // as GitHub's documentation asks
	}
	return wait
}

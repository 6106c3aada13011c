package httplimit

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

// Reading is what one response says.
type Reading struct {
	// Refused reports that the request was turned down for being one too many.
	Refused bool
	// RetryAfter is the wait that a refusal asks for, or zero.
	RetryAfter time.Duration
	// Quotas are those that the response announces, refused or not. There are at
	// most eight, and the one with the least remaining comes first.
	Quotas []Quota
}

// Read reads resp, and hands its body on whole. It may replace resp.Body, and may
// block until the start of a failure's body has arrived.
func Read(resp *http.Response, now time.Time) Reading {
	reply := Reply{Status: resp.StatusCode, Header: resp.Header}
	quotas := readQuotas(resp.Header, now)
	// GitHub's GraphQL refuses with a 200, which is worth reading once its quota is spent.
	spentGraphQL := len(quotas) > 0 && quotas[0].spent() && quotas[0].Name == graphQLResource
	if slices.Contains(explainedStatuses, resp.StatusCode) || spentGraphQL {
		reply.decode(peek(resp))
	}
	// The answer to a HEAD has no body in which Vault could say so.
	if req := resp.Request; req != nil && req.URL != nil && strings.HasSuffix(req.URL.Path, vaultHealthPath) {
		reply.standby = reply.standby || req.Method == http.MethodHead
	}
	reading := Reading{Refused: reply.Refused(now), Quotas: quotas}
	if reading.Refused {
		reading.RetryAfter = reply.Wait(now)
	}
	return reading
}

// explainedStatuses are those whose body can decide whether they are a refusal.
var explainedStatuses = []int{
	http.StatusBadRequest, http.StatusForbidden, http.StatusTooManyRequests, http.StatusServiceUnavailable,
}

const (
	vaultHealthPath = "/v1/sys/health"
	graphQLResource = "graphql"
)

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
func (r Reply) Refused(now time.Time) bool {
	switch r.Status {
	case http.StatusTooManyRequests:
		return !r.HasOtherCause()
	case http.StatusServiceUnavailable:
		return hasRetryAfter(r.Header) || r.saysThrottled()
	case http.StatusForbidden:
		return hasRetryAfter(r.Header) || r.saysThrottled() || slices.ContainsFunc(readQuotas(r.Header, now), Quota.spent)
	}
	if r.Status < http.StatusBadRequest {
		// An SDK's error may have no status, or have found a code in the body of a 200.
		return slices.ContainsFunc(r.Codes, IsThrottleCode)
	}
	return r.saysThrottled()
}

// secondaryLimitWait is what GitHub's documentation asks for when a secondary
// limit comes with neither a Retry-After nor a spent quota.
const secondaryLimitWait = time.Minute

// Wait returns the wait that the reply asks for if it is a refusal, or zero.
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
		return secondaryLimitWait
	}
	return wait
}

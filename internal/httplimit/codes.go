package httplimit

import (
	"net/http"
	"slices"
	"strings"
)

// codeHeaders carry an error code beside the body, or in place of one.
var codeHeaders = []string{"X-Amzn-Errortype", "X-Amzn-Query-Error", "X-Ms-Error-Code"}

// hasCode reports whether match accepts a code of the body or of the headers.
func (r Reply) hasCode(match func(code string) bool) bool {
	return slices.ContainsFunc(r.Codes, match) || slices.ContainsFunc(codeHeaders, func(name string) bool {
		return match(bareCode(r.Header.Get(name)))
	})
}

// bareCode strips what AWS puts around a code, as in "a.b#Code", "Code:http://c"
// and "A.B.Code;Sender".
func bareCode(code string) string {
	if i := strings.IndexAny(code, ":;,"); i >= 0 {
		code = code[:i]
	}
	return code[strings.LastIndexAny(code, "#.")+1:]
}

func oneOf(codes ...string) func(string) bool {
	return func(code string) bool { return slices.Contains(codes, code) }
}

// opensWith reports whether a message begins with one of the openings.
func (r Reply) opensWith(openings ...string) bool {
	return slices.ContainsFunc(r.Messages, func(message string) bool {
		return slices.ContainsFunc(openings, func(opening string) bool { return strings.HasPrefix(message, opening) })
	})
}

// saysThrottled reports whether the service names throttling as the cause.
func (r Reply) saysThrottled() bool {
	switch {
	case r.hasCode(IsThrottleCode), r.isSecondaryLimit():
		return true
	case r.hasCode(oneOf("LimitExceededException")):
		// Kinesis means a rate by this code, and most of AWS a number of things.
		return r.opensWith("Rate exceeded")
	case r.Status == http.StatusForbidden:
		return r.opensWith("API rate limit exceeded") || r.hasCode(oneOf("RESOURCE_EXHAUSTED")) // GitHub, Google
	}
	return r.opensWith("Invalid request: Too many operations are being executed") // Cloud SQL
}

// isSecondaryLimit knows GitHub's limits on bursts, which have no code.
func (r Reply) isSecondaryLimit() bool {
	if r.Status != http.StatusForbidden && r.Status != http.StatusTooManyRequests {
		return false
	}
	return strings.HasSuffix(r.docs, "secondary-rate-limits") || strings.HasSuffix(r.docs, "#abuse-rate-limits") ||
		r.opensWith("You have exceeded a secondary rate limit", "You have triggered an abuse detection mechanism")
}

// HasOtherCause reports whether the reply is a 429 that the service explains by
// something that fewer requests would not cure.
func (r Reply) HasOtherCause() bool {
	if r.Status != http.StatusTooManyRequests {
		return false
	}
	outOfLeases := slices.ContainsFunc(r.Messages, func(message string) bool {
		return strings.HasSuffix(strings.TrimSpace(message), "lease count quota exceeded")
	})
	return r.standby || outOfLeases || // Vault
		r.hasCode(oneOf("insufficient_quota", "billing_not_active")) || // OpenAI
		r.hasCode(oneOf("DisruptionBudget")) || r.opensWith("Cannot evict pod", "storage is (re)initializing") // Kubernetes
}

// IsThrottleCode reports whether an error code, such as ThrottlingException or
// RATE_LIMIT_EXCEEDED, is one for throttling. Services put their own prefixes on
// a few stems. A plain LimitExceeded or QuotaExceeded is mostly about things.
func IsThrottleCode(code string) bool {
	const shortest, longest = len("slowdown"), 80
	if len(code) < shortest || len(code) > longest {
		return false
	}
	if strings.HasPrefix(code, "urn:") {
		return strings.HasSuffix(code, "acme:error:rateLimited")
	}
	// These belong to a name or a sentence.
	if strings.ContainsAny(code, "-:/@= \t\n'\"") {
		return false
	}
	// Client.RequestLimitExceeded and Throttling.User, but no host or field path.
	if a, b, ok := strings.Cut(code, "."); ok {
		return isCapitalized(a) && isCapitalized(b) && (IsThrottleCode(a) || IsThrottleCode(b))
	}
	code = strings.ToLower(strings.ReplaceAll(code, "_", ""))
	code = strings.TrimSuffix(strings.TrimSuffix(code, "exception"), "error")
	return !strings.Contains(code, "cpu") && slices.ContainsFunc(codeStems, func(stem string) bool {
		return strings.HasSuffix(code, stem)
	})
}

func isCapitalized(s string) bool { return s != "" && 'A' <= s[0] && s[0] <= 'Z' }

var codeStems = []string{
	"throttled", "throttling", "toomanyrequests", "toomanyrequestsreceived",
	"ratelimited", "ratelimitexceeded", "ratelimitreached", "rateexceeded", "requestlimitexceeded",
	"throughputexceeded", "bandwidthlimitexceeded", "slowdown", "priorrequestnotcomplete", "transactioninprogress", // AWS
	"serverbusy", "requestratetoolarge", // Azure
	"dailylimitexceeded", "ratelimitexceededunreg", // Google
	"graphqlratelimit", // GitHub
}

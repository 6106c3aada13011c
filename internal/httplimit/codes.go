package httplimit

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// allCodes adds the codes that headers carry beside the body, or in place of one.
func (r Reply) allCodes() []string {
	codes := slices.Clone(r.Codes)
	for _, name := range []string{"X-Amzn-Errortype", "X-Amzn-Query-Error", "X-Ms-Error-Code"} {
		codes = append(codes, bareCode(r.Header.Get(name)))
	}
	return codes
}

// bareCode strips what AWS puts around a code, as in "a.b#Code", "Code:http://c"
// and "A.B.Code;Sender".
func bareCode(code string) string {
	if i := strings.IndexAny(code, ":;,"); i >= 0 {
		code = code[:i]
	}
	return code[strings.LastIndexAny(code, "#.")+1:]
}

// Messages that stand in for a code.
var (
	kinesisRate    = regexp.MustCompile(`^Rate exceeded`)
	cloudSQLRate   = regexp.MustCompile(`^Invalid request: Too many operations are being executed`)
	primaryLimit   = regexp.MustCompile(`^API rate limit exceeded`)
	secondaryLimit = regexp.MustCompile(`^You have (exceeded a secondary rate limit|triggered an abuse detection mechanism)`)
	overloaded     = regexp.MustCompile(`(^|\s)[Oo]verloaded($|[\s,]|\.($|\s))`) // Vault wraps it in other words
	// Kubernetes' blocked evictions and starting watch cache, and Vault's count of leases.
	otherCause = regexp.MustCompile(`^Cannot evict pod|^storage is \(re\)initializing|lease count quota exceeded\s*$`)
)

func (r Reply) says(message *regexp.Regexp) bool {
	return slices.ContainsFunc(r.Messages, message.MatchString)
}

// saysThrottled reports whether the service names throttling as the cause.
func (r Reply) saysThrottled() bool {
	switch codes := r.allCodes(); {
	case slices.ContainsFunc(codes, IsThrottleCode), r.isSecondaryLimit():
		return true
	case slices.Contains(codes, "LimitExceededException"):
		// Kinesis means a rate by this code, and most of AWS a number of things.
		return r.says(kinesisRate)
	case r.Status == http.StatusForbidden:
		return r.says(primaryLimit) || slices.Contains(codes, "RESOURCE_EXHAUSTED") // GitHub, Google
	case r.Status == http.StatusServiceUnavailable:
		return r.says(overloaded)
	}
	return r.says(cloudSQLRate)
}

// isSecondaryLimit knows GitHub's limits on bursts, which have no code.
func (r Reply) isSecondaryLimit() bool {
	return (r.Status == http.StatusForbidden || r.Status == http.StatusTooManyRequests) &&
		(r.says(secondaryLimit) || strings.HasSuffix(r.docs, "secondary-rate-limits") || strings.HasSuffix(r.docs, "#abuse-rate-limits"))
}

// HasOtherCause reports whether the reply is a 429 that the service explains by
// something that fewer requests would not cure.
func (r Reply) HasOtherCause() bool {
	return r.Status == http.StatusTooManyRequests &&
		(r.standby || r.says(otherCause) || slices.ContainsFunc(r.allCodes(), IsOtherCauseCode))
}

// AWS names a quota after what it counts, as in TooManyLabelsException.
var (
	awsQuota   = regexp.MustCompile(`^(\w+(Quota|Limit)Exceeded|TooMany\w+)Exception$`)
	aboutCalls = regexp.MustCompile(`Request|Call|Rate|Concurren|Attempt`)
)

// IsOtherCauseCode reports whether an error code is one that comes with a 429 that
// fewer requests would not cure.
func IsOtherCauseCode(code string) bool {
	switch code {
	case "DisruptionBudget", "insufficient_quota", "billing_not_active": // Kubernetes, and an unpaid bill at OpenAI
		return true
	}
	return awsQuota.MatchString(code) && !aboutCalls.MatchString(code) && !IsThrottleCode(code)
}

// IsThrottleCode reports whether an error code, such as ThrottlingException or
// RATE_LIMIT_EXCEEDED, is one for throttling. Services put their own prefixes on
// a few stems. A plain LimitExceeded or QuotaExceeded is mostly about things.
func IsThrottleCode(code string) bool {
	const longest = 80
	// The punctuation belongs to a name or a sentence.
	if len(code) > longest || strings.ContainsAny(code, "-:/@= \t\n'\"") {
		return code == "urn:ietf:params:acme:error:rateLimited" || code == "urn:acme:error:rateLimited"
	}
	// Client.RequestLimitExceeded and Throttling.User, but no host or field path.
	if a, b, ok := strings.Cut(code, "."); ok {
		return isCapitalized(a) && isCapitalized(b) && (IsThrottleCode(a) || IsThrottleCode(b))
	}
	code = strings.ToLower(strings.ReplaceAll(code, "_", ""))
	for _, suffix := range []string{"exception", "error", "fault"} {
		code = strings.TrimSuffix(code, suffix)
	}
	// These are Kinesis Video's. With a prefix, as in VpnConnectionLimitExceeded, they count things.
	if code == "clientlimitexceeded" || code == "connectionlimitexceeded" {
		return true
	}
	return !strings.Contains(code, "cpu") && slices.ContainsFunc(codeStems, func(stem string) bool {
		return strings.HasSuffix(code, stem)
	})
}

func isCapitalized(s string) bool { return s != "" && 'A' <= s[0] && s[0] <= 'Z' }

// Classify finds a code in a text only if it holds one of that package's keywords.
var codeStems = []string{
	"throttled", "throttling", "toomanyrequests", "toomanyrequestsreceived",
	"ratelimited", "ratelimitexceeded", "ratelimitreached", "rateexceeded", "requestlimitexceeded",
	"throughputexceeded", "bandwidthlimitexceeded", "slowdown", "priorrequestnotcomplete", // AWS
	"transactioninprogress", "dependencythrottle", "throttledclient", "rateforcustomerexceeded", // AWS
	"serverbusy", "requestratetoolarge", // Azure
	"dailylimitexceeded", "ratelimitexceededunreg", // Google
	"graphqlratelimit", // GitHub
}

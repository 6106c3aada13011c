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
		codes = append(codes, aroundCode.ReplaceAllString(r.Header.Get(name), ""))
	}
	return codes
}

// aroundCode matches what AWS puts around a code, as in "a.b#Code", "Code:http://c"
// and "A.B.Code;Sender".
var aroundCode = regexp.MustCompile(`^[^:;,]*[#.]|[:;,].*`)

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
	case r.Status < http.StatusBadRequest:
		// An SDK's error may have no status, or have found a code in the body of a 200.
		return slices.ContainsFunc(r.Codes, IsThrottleCode)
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

var (
	// Kubernetes' blocked eviction, an unpaid bill at OpenAI, and AWS's quotas, which are
	// named after what they count, as in TooManyLabelsException.
	otherCauseCode = regexp.MustCompile(`^(DisruptionBudget|insufficient_quota|billing_not_active|(\w+(Quota|Limit)Exceeded|TooMany\w+)Exception)$`)
	aboutCalls     = regexp.MustCompile(`Request|Call|Rate|Concurren|Attempt`)
)

// IsOtherCauseCode reports whether an error code is one that comes with a 429 that
// fewer requests would not cure.
func IsOtherCauseCode(code string) bool {
	return otherCauseCode.MatchString(code) && !aboutCalls.MatchString(code) && !IsThrottleCode(code)
}

// IsThrottleCode reports whether an error code, such as ThrottlingException or
// RATE_LIMIT_EXCEEDED, is one for throttling.
func IsThrottleCode(code string) bool {
	const longest = 80
	if dottedCode.MatchString(code) {
		return slices.ContainsFunc(strings.Split(code, "."), IsThrottleCode)
	}
	letters := strings.ToLower(strings.ReplaceAll(code, "_", ""))
	return len(code) <= longest && throttleCode.MatchString(letters) && !strings.Contains(letters, "cpu")
}

var (
	// Client.RequestLimitExceeded and Throttling.User, but no host or field path.
	dottedCode = regexp.MustCompile(`^[A-Z]\w*(\.[A-Z]\w*)+$`)
	// With a prefix, as in VpnConnectionLimitExceeded, Kinesis Video's codes count things.
	throttleCode = regexp.MustCompile(`^([\w#]*(` + strings.Join(codeStems, "|") + `)|` +
		`(client|connection)limitexceeded|urn:(ietf:params:)?acme:error:ratelimited)(fault)?(error)?(exception)?$`)
)

// Services put their own prefixes on a few stems. A plain LimitExceeded or QuotaExceeded
// is mostly about things. Classify finds a code in a text only if it holds one of that
// package's keywords.
var codeStems = []string{
	"throttled", "throttling", "toomanyrequests", "toomanyrequestsreceived",
	"ratelimited", "ratelimitexceeded", "ratelimitreached", "rateexceeded", "requestlimitexceeded",
	"throughputexceeded", "bandwidthlimitexceeded", "slowdown", "priorrequestnotcomplete", // AWS
	"transactioninprogress", "dependencythrottle", "throttledclient", "rateforcustomerexceeded", // AWS
	"serverbusy", "requestratetoolarge", // Azure
	"dailylimitexceeded", "ratelimitexceededunreg", // Google
	"graphqlratelimit", // GitHub
}

package breaker

import (
	"regexp"
	"slices"
	"strings"
)

// saysThrottled reports whether a statement, as [normalize] returns it, tells of
// throttling. The weaker the pattern that matches, the more kinds of pattern can rule it out.
func saysThrottled(words string) bool {
	switch {
	case statuses.MatchString(words):
		return !otherCauses.MatchString(words)
	case sentences.MatchString(words):
		return !otherCauses.MatchString(words) && !ownLimits.MatchString(words)
	}
	return bareCodes.MatchString(words) &&
		!otherCauses.MatchString(words) && !ownLimits.MatchString(words) && !otherFailures.MatchString(words)
}

// keywords spare most errors the patterns, which are slow. Whatever tells of
// throttling, as a pattern, a code or a hint, must hold one of them.
var keywords = []string{
	"429", "rate", "limit", "thrott", "request", "quota", "exceeded", "exhausted", "too ", " per ", "slow", "busy",
	"progress", "overloaded", "abuse", "retry", "again", "reset", "wait", "until", "available in",
}

func hasKeyword(text string) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc(keywords, func(keyword string) bool { return strings.Contains(text, keyword) })
}

// phrases returns an expression that matches any of the patterns, as whole words.
// A colon at the start or the end of a pattern is the start or the end of a clause.
func phrases(patterns ...string) *regexp.Regexp {
	for i, p := range patterns {
		if !strings.HasPrefix(p, ":") {
			patterns[i] = " " + p
		}
	}
	return regexp.MustCompile(`(?:` + strings.Join(patterns, "|") + `):? `)
}

const (
	fewWords = `( \S*[^\s:]){0,4}` // of the same clause
	anyWords = `:?( .*)?`
	exceeded = `(exceeded|reached|hit|exhausted|triggered)`
	period   = `(seconds?|sec|minutes?|min|hours?|day)`
	calls    = `(requests?|calls?|queries|operations|pulls)`
)

// limitSetting matches "rate limit" where it is a thing to configure and not an event.
var limitSetting = regexp.MustCompile(` rate limit(?:s|ed)? (?:rules?|policy|policies|configs?|configuration|service|descriptors|settings?|value|queue|wait)(:? )`)

// statuses are the strongest patterns: an HTTP status or an error code, which only a server gives.
var statuses = phrases(
	`((http[_-]?)?status([_-]?code)?|(http|response)_?code):? 429`,
	`(status|response|http|error) (code|status):?( of| is| was)? 429`,
	`http( error| response)?:? 429`,
	`((error_?)?code|response):? 429:`,
	`status( code)? from`+anyWords+` 429:`,
	`429:? (too many requests|‹code›|failed to parse unknown error)`, // the last is GitLab's
	`((error_?)?code|reason|api error):? ‹code›`,
)

// otherCauses match a 429 that fewer requests would not cure, or that is not a response.
var otherCauses = phrases(
	`cannot evict pod`, `violates?`+fewWords+` disruption budget`, `storage is:? (re:? ?)?initializing`, // Kubernetes
	`lease count quota exceeded`, `standby:? true`, // Vault
	`‹othercode›`,
	`(expected|want|exit|exited)( with)?( http)?( status)?( code)? 429`, `429 is not (allowed|valid|supported|a|one)`, // no answer at all
)

// sentences are weaker, since they could also be about the client's own limiter.
var sentences = phrases(
	`too many ((concurrent|simultaneous|parallel|api|http|login|read|write) )?requests`,
	`too many (api calls|operations are being executed)`,
	`(requested|called) too many times`,
	`(`+calls+`|operation|access|api|called|requested|accessed|invoked|queried|sent)`+fewWords+` too frequent(ly)?`,
	`too frequent`+fewWords+` `+calls,
	`(requests|submitted) too (quickly|fast)`,
	`slow down:`,
	`overloaded:? (please )?try again`,
	`(400|403|503):? ‹code›`,
	`(denied|unauthorized|registry):? ‹code›:`,
	`403`+anyWords+` error:? throttled:`,       // Keeper
	`retry-after`+anyWords+` allowed:? ‹path›`, // GitHub's registry

	`(user-)?rate limits?( quota)?( is| was| has| have)?( been)?( already| still)? `+exceeded,
	`rate limits? (of|for|on)`+fewWords+fewWords+` `+exceeded,
	`rate-?limit `+exceeded+`(:| for)`,
	`(`+exceeded+`|exceeding|over)`+fewWords+` rate limits?`,
	exceeded+` (a|the|your)( api| pull| secondary)? rate-?limit:`,
	`secondary rate limit`, `abuse detection`, `rejected by grpc_ratelimit`, `rate limit(ed| error)`,
	`(to|by) rate limit(s|ing)?:`,
	`rate limit(ing)?`+anyWords+` try again later`,
	`(is|are|was|were|been|being|got) (throttled|rate-?limited)`,
	`throttled (by|for|due)( the| a)? (server|api|upstream|registry|operation|to)`,
	`due to( request| api)? throttling`,

	`: rate exceeded`, `rate exceeded(:| for)`, `rate (for|of)`+fewWords+` exceeded`,
	`(request|call) rate( is)?( too)? (high|large)`,
	`reduce`+fewWords+` request rate`,
	`(requests?|call|api|throughput|qps|rps|per `+period+`) (limit|quota)( is| was| has)?( been)? (exceeded|reached|exhausted)`,
	`exceeded`+fewWords+` (request rate|throughput rate|provisioned throughput|per-`+period+`)`,
	`throughput for`+fewWords+` was exceeded`,

	// A quota is a rate when it has a period.
	`(quota|limit) exceeded`+anyWords+` per( 100)? `+period,
	`(exceeded|reached)`+anyWords+` `+calls+` per`+fewWords+` `+period,
	calls+` per`+fewWords+` `+period+fewWords+` (exceeded|reached|over)`,

	`number of`+fewWords+` requests`+anyWords+` exceeded`+anyWords+` (interval|again)`, // Azure
	`(in|e)gress is over the account limit`,
	`resource has been exhausted`, `resource exhausted:? (please )?try again later`, // Google and gRPC
	`resource_?exhausted`+anyWords+` (rate[ -]?limit(ed|er|ing)?|throttled|throttling|qps|rps|request (limit|quota|rate))`,
	`too many certificates`+anyWords+` issued`, // ACME
	`too many( new| failed| currently)?( pending)? (orders|registrations|authorizations)`,
)

// ownLimits are the caller's own limiter or breaker, and rates of other things.
var ownLimits = phrases(
	`(client[ -]?side|client|provider|internal) (rate[ -]?limit(ed)?|throttling)`,
	`(limited|throttled) (locally|client-side|by`+fewWords+` client(-side)?)`,
	`(local|client)( rate)? limiter:? too many requests`,
	`rate limited: (read|write): for`, // Kubernetes' cloud provider for Azure
	`rate: wait`,                      // x/time/rate
	`((go)?breaker|half-open)`+anyWords+` too many requests:`,
	`cpu`+fewWords+` throttl(ed|ing)`, `throttled (on|for) cpu`,
	`(error|failure|success|loss|sample|frame) rate (exceeded|for|of)`,
	`rate limit`+fewWords+` (must|should|cannot)`,
	refusalPlaceholder, // the words around it are about it
)

// bareCodes are the weakest patterns: a code or a 429 that could also be a name or a count.
var bareCodes = phrases(
	`: ‹code›:`, `(error|exception|type|desc):? ‹code›`, `(error|code):? (ratelimited|throttled):`,
	`: (throttled|rate-?limited):? (by|retry|try|please)`, `requests? (throttled|rate-?limited)`,
	`(errors?|err|failed|returned|responded|replied|answered|received):?( with)?( a)? 429:`,
	`(code|returned|responded|received|got):?( with)?( a)? 429 (from|for|when|while|on|after|instead)`,
	`error 429`, `429 (response|status|error|retry)`, `200`+anyWords+` (got|was):? 429:`,
	`: (status|code|status_code):429`, `(http|status|response|error) (status|code):429`,
	`(get|head|post|put|patch|delete) ‹path›:? 429`, `‹path›:? 429:`,
)

// otherFailures explain an error in which a bare code is the name of something.
var otherFailures = phrases(
	`not (found|exist|ready)`, `no (such|matches)`, `already exists`, `(manifest|name|blob) unknown`,
	`(invalid|unsupported|forbidden|unauthorized|denied|refused|missing|bytes)`,
	`(named?|kind|namespace|tag|label|key|value|gate|condition|env|alarm|metric):? ‹code›`,
	`‹code›:? (context|dial|connection|timeout|eof|‹cause›)`,
	`429:? unexpected token`,
)

package breaker

// A strength ranks evidence. It is positive for throttling and negative against.
type strength int

const (
	weak  strength = iota + 1 // could be a name or a count
	prose                     // could be the client's own words
	firm                      // comes from a server
)

// weigh returns the strongest evidence on each side. A statement tells of
// throttling when pro is the stronger.
func weigh(s statement) (pro, con strength) {
	wording.find(s, func(e strength, _ int) {
		pro, con = max(pro, e), max(con, -e)
	})
	return pro, con
}

const (
	httpVerbs   = "get|head|post|put|patch|delete"
	limitPassed = "exceeded|reached|hit|exhausted|triggered"
	limitPeriod = "second|seconds|sec|minute|minutes|min|hour|hours|day"
	callNouns   = "request|requests|call|calls|queries|operations|pulls"
	// Words after "rate limit" that make it a setting rather than an event.
	settingNouns = "rule|rules|policy|policies|config|configuration|configs|service|descriptors|setting|settings|value|queue|wait"
)

// wording is how upstreams and their clients put it. See [phrase] for the syntax.
var wording = newPhrasebook(map[strength][]string{
	firm: {
		"status|statuscode|status_code|status-code|httpstatus|http_status|httpstatuscode|httpcode|http_code|responsecode|response_code : 429",
		"status|response|http|error code|status : of|is|was? 429",
		"http|http/1.0|http/1.1|http/2|http/2.0 error|response? : 429",
		"code|errorcode|error_code|response : 429 $",
		"status code? from ~~ 429 $",
		"429 : too many requests",
		"429 : <code>",
		"429 failed to parse unknown error", // GitLab, given a body that is not JSON
		"code|errorcode|error_code|reason : <code>",
		"api error <code>",
	},
	-firm: {
		// 429s that have nothing to do with load: the API server's, then Vault's.
		"cannot evict pod",
		"violate|violates ~ disruption budget",
		"storage is : re? : initializing|reinitializing",
		"lease count quota exceeded",
		"standby : true",
		otherCodeClass,
		// No answer at all.
		"expected|want|exit|exited with? http? status? code? 429",
		"429 is not allowed|valid|supported|a|one",
	},

	prose: {
		"too many concurrent|simultaneous|parallel|api|http|login|read|write? requests",
		"too many api calls",
		"too many operations are being executed", // Cloud SQL
		"403 ~~ error : throttled $",             // Keeper
		"requested|called too many times",
		callNouns + "|operation|access|api|called|requested|accessed|invoked|queried|sent ~ too frequent|frequently",
		"too frequent ~ " + callNouns,
		"400|403|503 : <code>",
		"retry-after ~~ allowed : <path>", // GitHub's registry
		"denied|unauthorized|registry : <code> $",
		"requests|submitted too quickly|fast",
		"slow down $",

		"rate|user-rate limit|limits quota? is|was|has|have? been? already|still? " + limitPassed,
		"rate limit|limits of|for|on ~ ~ " + limitPassed,
		"ratelimit|rate-limit " + limitPassed + " $",
		"ratelimit|rate-limit " + limitPassed + " for",
		limitPassed + "|exceeding|over ~ rate limit|limits !" + settingNouns,
		limitPassed + " a|the|your api|pull|secondary? ratelimit|rate-limit $",
		"secondary rate limit",
		"rejected by grpc_ratelimit",
		"rate limit error",
		"rate limited !" + settingNouns,
		"to|by rate limit|limits|limiting $",
		"rate limit|limiting ~~ try again later",
		"abuse detection",
		"is|are|was|were|been|being|got throttled|ratelimited|rate-limited",
		"throttled by|for|due the|a? server|api|upstream|registry|operation|to",
		"due to request|api? throttling",

		"^ rate exceeded",
		"rate exceeded $",
		"rate exceeded for",
		"rate for|of ~ exceeded",
		"request|call rate is? too? high|large",
		"reduce ~ request rate",
		"request|requests|call|api|throughput|qps|rps limit|quota is|was|has? been? exceeded|reached|exhausted",
		"exceeded ~ request|throughput rate",
		"exceeded ~ provisioned throughput",
		"throughput for ~ was exceeded",

		// A quota is a rate when it has a period.
		"per " + limitPeriod + " limit|quota " + limitPassed,
		"overloaded : please? try again",
		"quota|limit exceeded ~~ per 100? " + limitPeriod,
		"exceeded|reached ~~ " + callNouns + " per ~ " + limitPeriod,
		"exceeded ~ per-second|per-minute|per-hour",
		callNouns + " per ~ " + limitPeriod + " ~ exceeded|reached|over",
		"number of ~ requests ~~ exceeded ~~ interval|again", // Azure
		"ingress|egress is over the account limit",
		"resource has been exhausted", // Google
		"resource exhausted : please? try again later",
		"resourceexhausted|resource_exhausted ~~ ratelimit|ratelimited|rate-limited|throttled|throttling|qps|rps",
		"resourceexhausted|resource_exhausted ~~ rate limit|limiting|limiter",
		"resourceexhausted|resource_exhausted ~~ request limit|quota|rate",

		"too many certificates ~~ issued", // ACME
		"too many new|failed|currently? pending? orders|registrations|authorizations",
	},
	-prose: {
		// The caller's own limiter or breaker, and rates of other things.
		"client-side|clientside|client|provider|internal rate|ratelimit|rate-limit|throttling limit|limited? !limiter",
		"client side rate|throttling",
		"rate limited : read|write : for",
		"local|client rate? limiter : too many requests",
		"limited|throttled locally|client-side",
		"limited|throttled by ~ client|client-side",
		"rate : wait",
		"breaker|gobreaker|half-open ~~ too many requests $",
		"cpu ~ throttled|throttling",
		"throttled on|for cpu",
		"error|failure|success|loss|sample|frame rate !limit|limits|limited",
		"rate limit ~ must|should|cannot",
		refusalMark, // the words around it are about it
	},

	weak: {
		"^ <code> $",
		"error|exception|type|desc : <code>",
		"error|code : ratelimited|throttled $",
		"error|err|errors|failed|returned|responded|replied|answered|received : with? a? 429 $",
		"code|returned|responded|received|got : with? a? 429 from|for|when|while|on|after|instead",
		"error 429",
		"^ throttled|ratelimited|rate-limited : by|retry|try|please",
		"^ status:429|code:429|status_code:429",
		"http|status|response|error status:429|code:429",
		"request|requests throttled|ratelimited|rate-limited",
		"429 response|status|error|retry",
		"200 ~~ got|was : 429 $",
		httpVerbs + " <path> : 429",
		"<path> : 429 $",
	},
	-weak: {
		// The failure has another explanation, which the word is the subject of.
		"not found|exist|ready",
		"no such|matches",
		"already exists",
		"manifest|name|blob unknown",
		"invalid|unsupported|forbidden|unauthorized|denied|refused|missing|bytes",
		"name|named|kind|namespace|tag|label|key|value|gate|condition|env|alarm|metric : <code>",
		"429 : unexpected token",
		"<code> : context|dial|connection|timeout|eof",
		"<code> : " + judgedMark + "|" + refusalMark,
	},
})

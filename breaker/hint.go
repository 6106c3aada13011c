package breaker

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
)

// hintLead matches the words before a hint. "Retrying in" is left out, since it
// tells a client's plan. Its one group is for a field in milliseconds.
var hintLead = regexp.MustCompile(`(?i)(?:(?:^|[\s{(\[,:])(?:` + strings.Join([]string{
	`(?:retry|try(?: \w+){0,4} again|retry(?: \w+){0,4} (?:request|operation)|resets) (?:after|in|at|on)`,
	`(?:rate|limit|quota|window) (?:will be |will )?reset (?:after|in|at|on)`,
	`retry[-_]?after(?:_?seconds)?|retry[_ ]?delay|(?:x-)?ratelimit-reset`,
	`((?:x-ms-)?retry[-_]?after[-_]?(?:in)?ms)`,
	`(?:exceeded|limited|throttled|blocked) until|expected available in`,
}, "|") + `)|(?:^|[:,.(]|please|must) *wait(?: for)?(?: at least)?):?[\s=\[{(][\s:=\[{(]*(?:seconds: +)?`)

// findHints returns the longest waits that a statement asks for: of those written as a length of
// time (a span), and of those written as a date.
func findHints(statement string) (span, date time.Duration) {
	const longestHint = 96 // bytes
	for _, m := range hintLead.FindAllStringSubmatchIndex(statement, -1) {
		unit := time.Second
		if m[2] >= 0 {
			unit = time.Millisecond
		}
		rest := statement[m[1]:min(m[1]+longestHint, len(statement))]
		if wait, isDate := parseHint(rest, unit); isDate {
			date = max(date, wait)
		} else {
			span = max(span, wait)
		}
	}
	return span, date
}

// parseHint reads the wait that s begins with, or returns zero. What a header could hold too is
// cut out and read as a header is.
func parseHint(s string, bareUnit time.Duration) (wait time.Duration, isDate bool) {
	if date := cutDate(s); date != "" {
		return httplimit.ParseWait(date, bareUnit, time.Now())
	}
	s = clockSpan.ReplaceAllString(s, "${1}m${2}s")
	if m := bareNumber.FindStringSubmatch(s); m != nil && !spanPart.MatchString(s) {
		return httplimit.ParseWait(m[1], bareUnit, time.Now())
	}
	for m := spanPart.FindStringSubmatch(s); m != nil; m = spanPart.FindStringSubmatch(m[4]) {
		n, _ := strconv.ParseFloat(m[1], 64) // it has matched as a number
		wait = min(wait+httplimit.Span(n, spanUnits[strings.ToLower(m[2]+m[3])]), httplimit.LongestWait)
	}
	return wait, false
}

var (
	isoDate  = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d(?:\.\d+)?) ?(?:([+-]\d\d):?(\d\d))?`)
	httpDate = regexp.MustCompile(`^[A-Z][a-z]{2}, \d\d [A-Z][a-z]{2} \d{4} \d\d:\d\d:\d\d`)
	unixTime = regexp.MustCompile(`^\d{10}(?:\d{3})?\b`) // in seconds or milliseconds
)

// cutDate returns the date that s begins with as a header would spell it, or "". One with no offset is in UTC.
func cutDate(s string) string {
	if m := isoDate.FindStringSubmatch(s); m != nil {
		return m[1] + "T" + m[2] + cmp.Or(m[3], "+00") + ":" + cmp.Or(m[4], "00")
	}
	if date := httpDate.FindString(s); date != "" {
		return date + " GMT"
	}
	return unixTime.FindString(s)
}

var (
	// One part of "1m30s", "1 hour and 5 minutes" or "(10) seconds", and what follows it.
	spanPart = regexp.MustCompile(`^(?:,? (?:and )?)?(\d+(?:\.\d+)?)\)? ?(?i:(ns|[uµμ]s|ms|[smhd])|(millisecond|sec|second|min|minute|hr|hour|day)s?)($|[^\pL-].*)`)
	// A number that counts nothing else, as it does in "after 3 attempts".
	bareNumber = regexp.MustCompile(`^(\d+(?:\.\d+)?)(?:$|[.:](?:\s|$)|[,;)\]}\r\n]| [^a-zA-Z0-9]| [\w-]+[=:])`)
	// As .NET writes a span. Any other hour may be a time of day.
	clockSpan = regexp.MustCompile(`^00:(\d\d):(\d\d(?:\.\d+)?)`)

	spanUnits = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond,
		"ms": time.Millisecond, "millisecond": time.Millisecond, "s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute, "h": time.Hour, "hr": time.Hour, "hour": time.Hour,
		"d": 24 * time.Hour, "day": 24 * time.Hour,
	}
)

package breaker

import (
	"cmp"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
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
		unit := "s"
		if m[2] >= 0 {
			unit = "ms"
		}
		rest := statement[m[1]:min(m[1]+longestHint, len(statement))]
		if t, ok := parseDate(rest); ok {
			date = max(date, time.Until(t))
		} else {
			span = max(span, parseSpan(rest, unit))
		}
	}
	return span, date
}

var (
	isoDate  = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d(?:\.\d+)?) ?(?:([+-]\d\d):?(\d\d))?`)
	httpDate = regexp.MustCompile(`^[A-Z][a-z]{2}, \d\d [A-Z][a-z]{2} \d{4} \d\d:\d\d:\d\d`)
	// Nobody asks for a wait of thirty years, so this is a Unix time, perhaps in milliseconds.
	unixTime = regexp.MustCompile(`^(\d{10})(?:\d{3})?\b`)
)

// parseDate parses the date that s begins with. One with no offset is in UTC.
func parseDate(s string) (time.Time, bool) {
	if m := isoDate.FindStringSubmatch(s); m != nil {
		t, err := time.Parse(time.DateTime+" -0700", m[1]+" "+m[2]+" "+cmp.Or(m[3]+m[4], "+0000"))
		return t, err == nil
	}
	if m := unixTime.FindStringSubmatch(s); m != nil {
		seconds, err := strconv.ParseInt(m[1], 10, 64)
		return time.Unix(seconds, 0), err == nil
	}
	t, err := time.Parse("Mon, 02 Jan 2006 15:04:05", httpDate.FindString(s))
	return t, err == nil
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

// parseSpan parses the span that s begins with, or returns zero.
func parseSpan(s, bareUnit string) time.Duration {
	s = clockSpan.ReplaceAllString(s, "${1}m${2}s")
	if m := bareNumber.FindStringSubmatch(s); m != nil && !spanPart.MatchString(s) {
		s = m[1] + bareUnit
	}
	var total float64
	for m := spanPart.FindStringSubmatch(s); m != nil; m = spanPart.FindStringSubmatch(m[4]) {
		n, _ := strconv.ParseFloat(m[1], 64) // it has matched as a number
		total += n * float64(spanUnits[strings.ToLower(m[2]+m[3])])
	}
	return time.Duration(min(math.Round(total), float64(longestSpan)))
}

// longestSpan keeps a hint from overflowing.
const longestSpan = 100 * 365 * 24 * time.Hour

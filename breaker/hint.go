package breaker

import (
	"cmp"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// longestHint stands for any hint that does not fit in a Duration.
const longestHint time.Duration = math.MaxInt64

// hintLeads are the words before a hint, by the unit of a bare number after them.
// "Retrying in" is left out: it tells a client's plan.
var hintLeads = newPhrasebook(map[string][]string{
	"s": {
		"retry after|in|at",
		"retry ~ request|operation|again after|in",
		"try ~ again after|in|at",
		"rate|limit|quota|window will? be? reset after|in|at|on",
		"resets after|in|at|on",
		"expected available in",
		"retry-after|retry_after|retryafter|retryafterseconds|retry_after_seconds|retrydelay|retry_delay : seconds?",
		"retry delay",
		"x-ratelimit-reset|ratelimit-reset",
		"exceeded|limited|throttled|blocked until",
		"please|must wait for? at? least?",
		"^ wait at? least?",
	},
	"ms": {"retry-after-ms|x-ms-retry-after-ms|retry_after_ms|retryafterms|retryafterinms"},
})

// textHints gathers the longest hints of a message.
type textHints struct{ span, date time.Duration }

func (h *textHints) collect(s statement) {
	hintLeads.find(s, func(unit string, end int) {
		if end == len(s) || s[end].text == quotedClass {
			return
		}
		if d, isDate := parseHint(s[end].source, unit); isDate {
			h.date = max(h.date, d)
		} else {
			h.span = max(h.span, d)
		}
	})
}

// best prefers a span to a date, which depends on two clocks agreeing.
func (h *textHints) best() time.Duration { return cmp.Or(h.span, h.date) }

var (
	isoDate   = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d(?:\.\d+)?) ?(?:([+-]\d\d):?(\d\d))?`)
	httpDate  = regexp.MustCompile(`^[A-Z][a-z]{2}, \d\d [A-Z][a-z]{2} \d{4} \d\d:\d\d:\d\d`)
	clockSpan = regexp.MustCompile(`^(\d\d):(\d\d):(\d\d(?:\.\d+)?)(?:$|[^\w ]| [^A-Z+-])`) // as .NET writes it
	// One part of "1m30s", "1 hour and 5 minutes" or "'10' seconds".
	spanPart = regexp.MustCompile(`^(?:,? (?:and )?)?(\d+(?:\.\d+)?)['"]? ?([a-zA-Zµμ]+)`)
	// A number that counts nothing else, as it does in "after 3 attempts".
	bareNumber = regexp.MustCompile(`^(\d+(?:\.\d+)?)(?:$|[.:](?:\s|$)|[,;)\]}'"\\\r\n]| [^a-zA-Z0-9]| [\w-]+[=:])`)
)

// parseHint parses the span, date or Unix time that s begins with. It returns
// zero for anything else, and for the past.
func parseHint(s, bareUnit string) (d time.Duration, isDate bool) {
	const longestText = 96
	s = strings.TrimSpace(s[:min(len(s), longestText)])
	if t, ok := parseHintDate(s); ok {
		return max(time.Until(t), 0), true
	}
	if d, ok := parseHintSpan(s); ok {
		return d, false
	}
	m := bareNumber.FindStringSubmatch(s)
	if m == nil {
		return 0, false
	}
	// Nobody asks for a wait of thirty years: it is a Unix time.
	switch n, _ := strconv.ParseFloat(m[1], 64); {
	case n >= 1e9 && n < 1e11:
		return max(time.Until(time.UnixMilli(int64(n*1000))), 0), true
	case n >= 1e12 && n < 1e14:
		return max(time.Until(time.UnixMilli(int64(n))), 0), true
	}
	return spanOf(m[1], bareUnit), false
}

// parseHintDate takes a date with no offset to be in UTC.
func parseHintDate(s string) (time.Time, bool) {
	if m := isoDate.FindStringSubmatch(s); m != nil {
		t, err := time.Parse(time.DateTime+" -0700", m[1]+" "+m[2]+" "+cmp.Or(m[3]+m[4], "+0000"))
		return t, err == nil
	}
	t, err := time.Parse("Mon, 02 Jan 2006 15:04:05", httpDate.FindString(s))
	return t, err == nil
}

func parseHintSpan(s string) (total time.Duration, ok bool) {
	if m := clockSpan.FindStringSubmatch(s); m != nil && m[1] == "00" { // any other hour may be a time of day
		return spanOf(m[2], "m") + spanOf(m[3], "s"), true
	}
	for m := spanPart.FindStringSubmatch(s); m != nil; m = spanPart.FindStringSubmatch(s) {
		unit, known := spanUnits[strings.ToLower(m[2])]
		if !known {
			break
		}
		total += min(spanOf(m[1], unit), longestHint-total)
		s, ok = s[len(m[0]):], true
	}
	// If the word goes on, it is a name.
	return total, ok && wordLength("_"+s) == 1
}

var spanUnits = map[string]string{
	"ns": "ns", "us": "us", "µs": "us", "μs": "us",
	"ms": "ms", "millisecond": "ms", "milliseconds": "ms",
	"s": "s", "sec": "s", "secs": "s", "second": "s", "seconds": "s",
	"m": "m", "min": "m", "mins": "m", "minute": "m", "minutes": "m",
	"h": "h", "hr": "h", "hrs": "h", "hour": "h", "hours": "h",
	"d": "d", "day": "d", "days": "d",
}

// spanOf takes a well-formed number, so the only error is an overflow.
func spanOf(number, unit string) time.Duration {
	times := time.Duration(1)
	if unit == "d" {
		unit, times = "h", 24
	}
	d, err := time.ParseDuration(number + unit)
	if err != nil || d > longestHint/times {
		return longestHint
	}
	return d * times
}

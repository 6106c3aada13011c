package breaker

import (
	"cmp"
	"regexp"
	"strings"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
)

// Placeholders stand for the parts of a message that are not matched as text.
const (
	valuePlaceholder   = "‹value›"   // what a user may have written
	pathPlaceholder    = "‹path›"    // a URL, an image reference, or anything else with a slash
	causePlaceholder   = "‹cause›"   // the message of an error that has been classified already
	refusalPlaceholder = "‹refusal›" // the same, for a RefusedError or an API server's refusal
)

var (
	apiServerText = regexp.MustCompile(`Too many requests, please try again later\.|` +
		`the server has received too many requests and has asked us to try again later`)
	webhookText = regexp.MustCompile(`(admission|failed calling) webhook `)
)

// readText returns what a message says. Its statements are weighed apart, as each
// may be a different failure, but a hint often comes on another line than the refusal.
func readText(text string) finding {
	var f finding
	if !hasKeyword(text) {
		return f
	}
	var span, date time.Duration
	if f.local = strings.Contains(text, refusedPrefix); f.local {
		text = flattenedRefusal.ReplaceAllLiteralString(text, " "+refusalPlaceholder+" ")
	}
	text = hideValues(text)
	if !webhookText.MatchString(text) {
		f.kubernetes = apiServerText.MatchString(text)
		text = apiServerText.ReplaceAllString(text, causePlaceholder)
	}
	for _, statement := range splitStatements(text) {
		words := normalize(statement)
		f.remote = f.remote || saysThrottled(words)
		if s, d := findHints(statement); (s > 0 || d > 0) && !otherCauses.MatchString(words) {
			span, date = max(span, s), max(date, d)
		}
	}
	// A date depends on two clocks agreeing, so a span is better.
	f.hint = cmp.Or(span, date)
	return f
}

// flattenedRefusal matches a RefusedError's message, also if it was quoted again.
var flattenedRefusal = regexp.MustCompile(refusedPrefix + `(?:"(?:[^"\\]|\\.)*"|\\+"[^"\\]*\\+")?`)

// splitStatements returns the lines of a message, and the members of a flattened
// aggregate such as "[a, b]". A JSON body stays whole, and so does a line that ends
// in a colon with the next.
func splitStatements(text string) []string {
	var statements []string
	start, braces, lists := 0, 0, 0
	var last rune // that is not a space
	for i, c := range text {
		switch {
		case c == '{':
			braces++
		case c == '}' && braces > 0:
			braces--
		case c == '[':
			lists++
		case c == ']' && lists > 0:
			lists--
		case braces == 0 && (c == ';' || c == ',' && lists > 0 || c == '\n' && last != ':'):
			statements, start = append(statements, text[start:i]), i+1
		}
		if c > ' ' {
			last = c
		}
	}
	return append(statements, text[start:])
}

// wordOrMark matches a word, or else one mark of punctuation. A name is one word, with
// its dots, dashes and colons, so that no phrase can match a part of it.
var wordOrMark = regexp.MustCompile(`(` + wordEdge + `(?:` + wordInside + `*` + wordEdge + `)?)|[^\s=]`)

// normalize returns a statement as the patterns in wording.go expect it: in lower
// case, with a space between words, and a colon for any punctuation and at both ends.
// `Get: Code=SlowDown (try later)` becomes `: get: code ‹code›: try later: `.
func normalize(statement string) string {
	words := []byte(":")
	for _, m := range wordOrMark.FindAllStringSubmatchIndex(statement, -1) {
		word, afterPunctuation := statement[m[0]:m[1]], words[len(words)-1] == ':'
		lower := strings.ToLower(word)
		switch isPunctuation := m[2] < 0 || word == "-"; {
		case isPunctuation && afterPunctuation:
		case isPunctuation:
			words = append(words, ':')
		case httplimit.IsOtherCauseCode(word):
			words = append(words, " ‹othercode›"...)
		// Kubernetes names have no capitals and no underscores, and codes do.
		case (word != lower || strings.Contains(word, "_")) && httplimit.IsThrottleCode(word),
			// A registry's code is a valid name, so it counts only where a code stands.
			word == "toomanyrequests" && (standsAsCode(statement[:m[0]]) || strings.HasPrefix(statement[m[1]:], ":")):
			words = append(words, " ‹code›"...)
		default:
			words = append(words, " "+lower...)
		}
	}
	return limitSetting.ReplaceAllString(strings.TrimSuffix(string(words), ":")+": ", " "+valuePlaceholder+"$1")
}

func standsAsCode(before string) bool {
	trimmed := strings.TrimRight(before, " \t\n(=")
	return before == "" || strings.HasSuffix(trimmed, ":") || strings.HasSuffix(trimmed, "code")
}

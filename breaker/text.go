package breaker

import (
	"strconv"
	"strings"
	"time"
)

// Marks stand in a message for the parts that need no reading.
const (
	judgedMark  = "‹judged›"
	refusalMark = "‹refusal›"
)

// readText reports whether a message tells of an upstream's refusal, and any
// hint in it. Statements are weighed apart, as each may be a different failure,
// but a hint often comes on another line than the refusal.
func readText(text string) (remote, kubernetes bool, hint time.Duration) {
	var hints textHints
	for s := range splitStatements(text) {
		pro, con := weigh(s)
		if pro > con {
			own := isAPIServers(s)
			remote, kubernetes = remote || !own, kubernetes || own
		}
		if con < firm {
			hints.collect(s)
		}
	}
	return remote, kubernetes, hints.best()
}

// isAPIServers reports whether all that tells of throttling in s is in the words of
// a Kubernetes API server or of client-go, and is not about a webhook.
func isAPIServers(s statement) bool {
	own := !relaysWebhook(s[0].source[:min(len(s[0].source), 1<<10)])
	wording.find(s, func(e strength, end int) {
		text := s[max(end-3, 0)].source
		own = own && (e < 0 || strings.HasPrefix(text, "Too many requests, please try again later.") ||
			strings.HasPrefix(text, "too many requests and has asked us to try again later"))
	})
	return own
}

func relaysWebhook(text string) bool {
	return strings.Contains(text, `admission webhook "`) || strings.Contains(text, "failed calling webhook")
}

// saysNotLoad reports whether a message gives another reason for its 429.
func saysNotLoad(text string) bool {
	const opening = 1 << 10 // the reason comes early
	for s := range splitStatements(text[:min(len(text), opening)]) {
		if _, con := weigh(s); con == firm {
			return true
		}
	}
	return false
}

// cutRefusals replaces each flattened [RefusedError] with a mark, and returns
// the first one's upstream.
func cutRefusals(text string) (rest, upstream string, found bool) {
	var b strings.Builder
	for {
		before, after, ok := strings.Cut(text, refusedPrefix)
		if !ok {
			break
		}
		end := 0
		if escapes := len(after) - len(strings.TrimLeft(after, `\`)); strings.HasPrefix(after[escapes:], `"`) {
			end = min(closingQuote(after, escapes)+1, len(after))
		}
		if !found {
			upstream, found = unquoteAll(after[:end]), true
		}
		b.WriteString(before)
		b.WriteString(" " + refusalMark + " ")
		text = after[end:]
	}
	if !found {
		return text, "", false
	}
	return b.String() + text, upstream, true
}

// unquoteAll undoes a quoting and any number of escapings on top of it. It
// returns "" for a string that was cut short.
func unquoteAll(s string) string {
	for range maxQuoteDepth * 2 {
		if !strings.HasPrefix(s, `\`) {
			break
		}
		s, _ = strconv.Unquote(`"` + s + `"`)
	}
	s, _ = strconv.Unquote(s)
	return s
}

const clipBytes = 32 << 10

// clipText keeps both ends of a long message: a status comes before a body, and
// a cause comes last. It leaves no part of a word or of a quoted value exposed.
func clipText(text string) string {
	if len(text) <= 2*clipBytes {
		return text
	}
	const space = " \t\n"
	head, tail := text[:clipBytes], text[len(text)-clipBytes:]
	if i := strings.LastIndexAny(head, space); i >= 0 {
		head = head[:i]
	}
	if i := strings.IndexAny(tail, space); i >= 0 {
		tail = tail[len(strings.TrimSuffix(tail[:i], ":")):]
	} else {
		tail = ""
	}
	if countQuotes(head)%2 == 1 {
		head += `"`
	}
	if countQuotes(tail)%2 == 1 {
		tail = ` "` + tail
	}
	return head + "\n" + judgedMark + tail
}

// countQuotes counts the double quotes that are not escaped.
func countQuotes(s string) (n int) {
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case '"':
			n++
		}
	}
	return n
}

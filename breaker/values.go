package breaker

import (
	"regexp"
	"strings"
)

const (
	separators = `\s"'(),;<=>\[\]{}*\\|^` + "`"
	wordInside = `[^` + separators + `]`
	wordEdge   = `[^` + separators + `:.!?]`

	// Fields whose value, if it is in quotes, is what a server said. The second kind
	// are also plain English, so they count only before a colon or an equals sign.
	answerFields = `error|err|errors|rawerror|failed|response|body|returned|stderr|cause|oauth2|` +
		`(error|status|http|response)?_?(code|status)|reason|retry[\w-]*|(and|quota) limit`
	messageFields = `(error_?)?(message|msg|description)|desc|details?|(__)?type|title|standby`
)

var (
	// A quote after a letter is an apostrophe. One that is never closed has been cut short.
	quoted = regexp.MustCompile(`\B"(?:[^"\\]|\\(?s:.))*"?|\\"(?s:.*?)(?:\\"|$)|\B'(?:[^'\n]|'\b)*'?|` + "\\B`[^`\n]*`?")
	// These match the text before a quote.
	beforeAnswer   = regexp.MustCompile(`(?i)(^|[^\w./-])(` + answerFields + `|after|(` + messageFields + `) ?[:=])[\s:=\[({]*$`)
	beforeRejected = regexp.MustCompile(`(?i)(invalid|unknown|unsupported|unrecognized) (code|reason|status|message|type)\W*$`)
	fieldName      = regexp.MustCompile(`(?i)^(` + answerFields + `|` + messageFields + `)$`)
	unescape       = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, "\n", `\r`, " ", `\t`, " ", `\u003c`, "<", `\u003e`, ">")

	pathText = regexp.MustCompile(wordInside + `*://(?:[^\s"<>{}\\]*` + wordEdge + `)?|` + wordInside + `*/(?:[^\s"<>{}\\\]]*` + wordEdge + `)?`)
	// "StatusCode:429", as %+v prints it. An image and its tag have no capital there.
	printedField = regexp.MustCompile(`((?:^|[\s{(\[,])(?:[A-Z][\w-]*|statusCode|seconds):)`)
	// Kubernetes repeats an invalid object without quotes, and go-containerregistry
	// ends each of its complaints with the reference.
	repeatedInput = regexp.MustCompile(`value: [^\s{]*\{.*\}|` +
		`(parse reference:|URI authorities:|characters +‹value› :|in length:|URL scheme \(|‹path›\W+saw:)(?s:.*)`)
)

// hideValues replaces what a user may have written with placeholders: paths, quoted
// values and repeated input. That is what keeps a tenant from faking a refusal.
func hideValues(text string) string {
	const maxDepth = 4 // of messages quoted within messages
	text = pathText.ReplaceAllStringFunc(hideQuoted(text, maxDepth), func(p string) string {
		if strings.HasPrefix(p, "HTTP/") {
			return "HTTP"
		}
		return pathPlaceholder
	})
	return repeatedInput.ReplaceAllString(printedField.ReplaceAllString(text, "$1 "), valuePlaceholder)
}

// hideQuoted keeps of the quoted strings only the names of known fields and, in
// parentheses, the answers of a server.
func hideQuoted(text string, depth int) string {
	const longestField = 40
	var b strings.Builder
	end := 0
	for _, m := range quoted.FindAllStringIndex(text, -1) {
		b.WriteString(unescape.Replace(text[end:m[0]]))
		end = m[1]
		before := b.String()[max(b.Len()-longestField, 0):]
		s := strings.TrimPrefix(text[m[0]:end], `\`)
		inner := strings.TrimRight(strings.TrimSuffix(s[1:], s[:1]), `\`)
		switch {
		case strings.HasPrefix(strings.TrimLeft(text[end:], " "), ":") && fieldName.MatchString(inner):
			b.WriteString(inner + " ")
		case depth > 0 && beforeAnswer.MatchString(before) && !beforeRejected.MatchString(before):
			b.WriteString("(" + hideQuoted(unescape.Replace(inner), depth-1) + ")")
		case strings.Contains(inner, "://"):
			b.WriteString(" " + pathPlaceholder + " ")
		default:
			b.WriteString(" " + valuePlaceholder + " ")
		}
	}
	return b.String() + unescape.Replace(text[end:])
}

const clipBytes = 16 << 10

// clipText keeps both ends of a long message: a status comes before a body, and a
// cause comes last. A word or a quoted value that it cuts does not become another.
func clipText(text string) string {
	if len(text) <= 2*clipBytes {
		return text
	}
	head, tail := text[:clipBytes], text[len(text)-clipBytes:]
	return head + "…" + missingQuote(head) + "\n" + missingQuote(tail) + "…" + tail
}

// missingQuote returns a quote if s has an odd number of them, and otherwise "".
func missingQuote(s string) string {
	return strings.Repeat(`"`, (strings.Count(s, `"`)-strings.Count(s, `\"`))%2)
}

package breaker

import (
	"iter"
	"slices"
	"strings"

	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
)

// A textWord is a run of text between spaces or punctuation. A name stays in one
// piece, with its dots, dashes, slashes and colons, so no phrase can match a part
// of it. That, and not reading quoted values, is what keeps a tenant out.
type textWord struct {
	text   string // in lower case, or one of the classes below
	source string // the message from this word on, as written
	before wordGap
}

// Classes of words. No real word has angle brackets.
const (
	quotedClass    = "<quoted>"
	pathClass      = "<path>"      // a URL, an image reference, or anything else with a slash
	codeClass      = "<code>"      // an error code for throttling
	otherCodeClass = "<othercode>" // an error code for a 429 that fewer requests would not cure
)

// A wordGap is the strongest punctuation between two words.
type wordGap uint8

const (
	spaceGap wordGap = iota
	equalsGap
	pauseGap // a comma, a bracket, a full stop
	colonGap
	statementGap
)

// A statement is the words of a line, or of one member of a flattened aggregate.
type statement []textWord

func (s statement) startsClause(i int) bool { return s[i].before >= pauseGap }
func (s statement) endsClause(i int) bool   { return i+1 == len(s) || s.startsClause(i+1) }

// maxQuoteDepth bounds how far messages quoted within messages are followed.
const maxQuoteDepth = 4

func splitStatements(text string) iter.Seq[statement] {
	return func(yield func(statement) bool) {
		l := wordLexer{words: make([]textWord, 0, len(text)/6+1), gap: statementGap}
		l.scan(text, 0)
		start := 0
		for i := range l.words {
			if i+1 == len(l.words) || l.words[i+1].before == statementGap {
				if !yield(l.words[start : i+1]) {
					return
				}
				start = i + 1
			}
		}
	}
}

type wordLexer struct {
	words  []textWord
	gap    wordGap // since the last word
	braces int     // open ones: a JSON body is one statement, however it is laid out
	lists  int     // open square brackets, where a comma parts an aggregate's members
	echo   bool    // past "value:", where braces hold the user's object
	muted  bool    // past a parser's complaint, where the rest is its input, unquoted
}

func (l *wordLexer) scan(s string, depth int) {
	unclosed := "" // kinds of quote that are known to have no end
	for i := 0; i < len(s); {
		c := s[i]
		switch {
		case c == '\\':
			i += l.escape(s[i:])
		case isQuote(c) && !strings.Contains(unclosed, s[i:i+1]) && (i == 0 || !isAlnum(s[i-1])):
			end := closingQuote(s, i)
			if end == len(s) && c != '"' {
				unclosed += s[i : i+1] // an apostrophe after all
				continue
			}
			l.quoted(s[i:], end-i, depth)
			i = end + 1
		case isWordByte(c) && c != ':' && c != '.' && c != '!' && c != '?':
			n := wordLength(s[i:])
			l.word(s[i:], n)
			i += n
		default:
			l.punctuation(c)
			i++
		}
	}
}

// escape passes over what quoting made of a newline or another odd character.
func (l *wordLexer) escape(s string) int {
	switch {
	case strings.HasPrefix(s, `\n`):
		l.punctuation('\n')
		return 2
	case strings.HasPrefix(s, `\t`), strings.HasPrefix(s, `\r`):
		return 2
	case strings.HasPrefix(s, `\u00`):
		l.punctuation('<')
		return len(`\u003c`)
	}
	return 1
}

// echoLeads end the errors of go-containerregistry that go on to repeat a reference.
var echoLeads = [][2]string{
	{"parse", "reference"}, {"uri", "authorities"}, {"characters", quotedClass}, {"in", "length"},
	{"url", "scheme"}, {pathClass, "saw"},
}

func (l *wordLexer) punctuation(c byte) {
	if c == ':' || c == '(' {
		l.muted = l.muted || slices.Contains(echoLeads, [2]string{l.last(2), l.last(1)})
	}
	gap := pauseGap
	switch c {
	case ' ', '\t', '\r', '"', '\'', '`':
		gap = spaceGap
	case '=':
		gap = equalsGap
	case ':':
		gap = colonGap
		l.echo = l.echo || l.last(1) == "value"
	case '{':
		l.braces++
	case '}':
		l.braces = max(l.braces-1, 0)
	case '[':
		l.lists++
	case ']':
		l.lists = max(l.lists-1, 0)
	case '\n', ';', ',':
		// A line that ends in a colon goes on in the next.
		if l.braces == 0 && (c != ',' || l.lists > 0) && (c != '\n' || l.gap != colonGap) {
			gap, l.echo = statementGap, false
		}
	}
	l.gap = max(l.gap, gap)
}

// word adds the first n bytes of s.
func (l *wordLexer) word(s string, n int) {
	raw := s[:n]
	lower := strings.ToLower(raw)
	switch {
	case raw == "-":
		l.punctuation('-')
	case strings.Contains(raw, "/") && !strings.HasPrefix(raw, "HTTP/"):
		l.emit(pathClass, s)
	case httplimit.IsOtherCauseCode(raw):
		l.emit(otherCodeClass, s)
	case (raw != lower || strings.Contains(raw, "_")) && httplimit.IsThrottleCode(raw):
		// Kubernetes names have no capitals and no underscores.
		l.emit(codeClass, s)
	case raw == "toomanyrequests" && (l.gap == colonGap || len(l.words) == 0 || strings.HasPrefix(s[n:], ":") || l.last(1) == "code"):
		// A registry's code is a valid name, so it counts only where a code stands.
		l.emit(codeClass, s)
	default:
		l.emit(lower, s)
	}
}

// quoted adds the string that s begins with, whose closing quote is at end.
func (l *wordLexer) quoted(s string, end, depth int) {
	inner := strings.TrimRight(s[1:end], `\`)
	after := s[min(end+1, len(s)):]
	switch {
	case l.braces > 0 && strings.HasPrefix(strings.TrimLeft(after, " "), ":"):
		l.emit(strings.ToLower(strings.Trim(inner, "<>")), s) // a JSON key
	case depth < maxQuoteDepth && l.awaitsAnswer(s[0]):
		outer := *l
		l.scan(s[1:end], depth+1)
		l.braces, l.lists = outer.braces, outer.lists
		l.gap = max(l.gap, pauseGap)
		if len(l.words) == len(outer.words)+1 {
			l.words[len(l.words)-1].source = s[1:] // a unit may follow the quote
		}
	case strings.Contains(inner, "://"):
		l.emit(pathClass, s)
	default:
		l.emit(quotedClass, s)
	}
}

// awaitsAnswer reports whether a quote opening here holds what a server said.
// Any other quote may hold what a user wrote.
func (l *wordLexer) awaitsAnswer(quote byte) bool {
	previous := l.last(2)
	rejected := slices.Contains([]string{"invalid", "unknown", "unsupported", "unrecognized"}, previous)
	switch l.last(1) {
	case "error", "err", "errors", "rawerror", "failed", "response", "body", "returned", "stderr", "cause", "oauth2":
		return true
	case "code", "errorcode", "error_code", "reason", "status", "retry-after", "retry_after", "retryafter", "retrydelay":
		return !rejected
	case "message", "msg", "errormessage", "error_message", "error_description", "desc", "detail", "details":
		return !rejected && l.gap != spaceGap
	case "type", "__type", "title", "description":
		return l.braces > 0
	case "limit": // Google names the quota
		return previous == "and" || previous == "quota"
	case "after": // Azure quotes the seconds
		return quote == '\''
	}
	return false
}

func (l *wordLexer) emit(text, source string) {
	if l.muted || l.echo && l.braces > 0 {
		text = quotedClass
	}
	l.words = append(l.words, textWord{text: text, source: source, before: l.gap})
	l.gap = spaceGap
}

// last returns the nth word from the end.
func (l *wordLexer) last(n int) string {
	if n > len(l.words) {
		return ""
	}
	return l.words[len(l.words)-n].text
}

// wordLength measures the word that s begins with. It is at least 1.
func wordLength(s string) int {
	n, path, url := 1, s[0] == '/', false
	for ; n < len(s); n++ {
		c := s[n]
		if c == ':' && isFieldName(s[:n]) {
			return n
		}
		if c == '/' {
			path, url = true, url || s[n-1] == ':'
		}
		inPath := path && strings.IndexByte("=,;()[*'", c) >= 0 || url && c == ']'
		apostrophe := c == '\'' && n+1 < len(s) && isAlnum(s[n+1])
		if !isWordByte(c) && !inPath && !apostrophe {
			break
		}
	}
	return 1 + len(strings.TrimRight(s[1:n], ":.!?,;)]'"))
}

// isFieldName tells "StatusCode:429", as %+v prints it, from an image and its
// tag, whose repository has no capitals.
func isFieldName(s string) bool {
	return slices.Contains([]string{
		"Code", "ErrorCode", "Status", "StatusCode", "statusCode", "HTTPStatusCode",
		"Reason", "Message", "RetryAfter", "Retry-After", "seconds",
	}, s)
}

// closingQuote returns the index of the quote that ends the one at s[open], or
// len(s). Each round of quoting doubles the backslashes before a quote and adds
// one, which tells a string's own end from the quotes nested in it.
func closingQuote(s string, open int) int {
	quote := s[open]
	level := open - len(strings.TrimRight(s[:open], `\`))
	escapes := 0
	for i := open + 1; i < len(s); i++ {
		apostrophe := quote == '\'' && i+1 < len(s) && isAlnum(s[i+1])
		if s[i] == quote && escapes%(2*level+2) == level && !apostrophe {
			return i
		}
		if escapes++; s[i] != '\\' {
			escapes = 0
		}
	}
	return len(s)
}

func isQuote(c byte) bool { return c == '"' || c == '\'' || c == '`' }

func isAlnum(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

func isWordByte(c byte) bool {
	return isAlnum(c) || c >= 0x80 || strings.IndexByte("-_./:@%+#&?!~$", c) >= 0
}

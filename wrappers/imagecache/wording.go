package imagecache

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Registry clients share no error types, and callers flatten them, so a failure
// is told by its text. The patterns match whole words, in lower case.
var (
	outageWording = wording(
		statusOf(`5\d\d`),
		`internal server error|bad gateway|service unavailable|gateway time-?out`,
		`connection (refused|reset|timed out)|broken pipe|unexpected eof|(i/o|handshake) timeout`,
		`no such host|host not found|no route to host|network is unreachable|connect permission denied`,
	)
	deniedWording = wording(
		statusOf(`40[134]|410`), `40[134]$`,
		`unauthori[sz]ed|unauthenticated|forbidden|denied|not authori[sz]ed|insufficient_scope`,
		`(permission|access)_?denied|\w*(accessdenied|notfound|expiredtoken|unrecognizedclient)exception`,
		`(authentication|authorization) (required|failed)|no basic auth credentials`,
		`(invalid|incorrect|bad) (credentials|token|username|username/password)`,
		`not[ _]?found|does not exist|no such (image|manifest|repository|tag)|was deleted or has expired`,
		`(manifest|name|blob)[ _]unknown|tag_unknown|unknown (manifest|repository|blob|tag=\S*)`,
	)

	errorCode = regexp.MustCompile(`"code": ?"(\w+)"`) // in a registry's raw answer
)

func wording(phrases ...string) *regexp.Regexp {
	return regexp.MustCompile(`(^| )(` + strings.Join(phrases, "|") + `)( |$)`)
}

func statusOf(codes string) string {
	return `(^|(status|statuscode|code|http|error|response|returned) )(` + codes + `)`
}

// maxTextBytes is how much is read at each end of a message. A status comes
// before a body, and a cause comes last.
const maxTextBytes = 4 << 10

// readKind tells a denial and an outage by the text of an error about an image.
//
// Tenants choose image names. A reference or a URL is one word that matches
// nothing, but a client may print a part such as the tag "forbidden" alone. That
// never counts in quotes, and without them only if no outage explains the error.
func readKind(text, image string) kind {
	if len(text) > 2*maxTextBytes {
		// The dashes spoil the words that were cut in two.
		text = text[:maxTextBytes] + "- -" + text[len(text)-maxTextBytes:]
	}
	text = errorCode.ReplaceAllString(strings.ToLower(text), " $1 ")
	var misleading []string
	for part := range strings.FieldsFuncSeq(strings.ToLower(image), func(r rune) bool { return strings.ContainsRune("/:@", r) }) {
		text = strings.ReplaceAll(text, `"`+part+`"`, " - ")
		if w := words(part); matchKind(w) == denied {
			misleading = append(misleading, w...)
		}
	}
	if rest := slices.DeleteFunc(words(text), func(w string) bool { return slices.Contains(misleading, w) }); matchKind(rest) == outage {
		return outage
	}
	return matchKind(words(text))
}

// matchKind lets a denial win, since with mirrors one text can tell of both.
func matchKind(words []string) kind {
	text := strings.Join(words, " ")
	rest := outageWording.ReplaceAllLiteralString(text, " - ")
	switch {
	case deniedWording.MatchString(rest):
		return denied
	case rest != text:
		return outage
	}
	return unknown
}

func words(text string) []string {
	var all []string
	for w := range strings.FieldsFuncSeq(text, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`",;()[]{}<>`, r) }) {
		if w = strings.TrimRight(w, ":."); w != "" {
			all = append(all, w)
		}
	}
	return all
}

// Package redact takes credentials out of text that is going into a log or an error.
package redact

import (
	"regexp"
	"strings"
)

// Text returns text with stars in place of each user:password before an @, and of each URL's query,
// which may hold a signature. It keeps an image's tag before a digest, and the query of a link
// that a sentence points to, unless that looks like a secret.
func Text(text string) string {
	if strings.Contains(text, "@") {
		text = hideUserinfo(text)
	}
	if strings.Contains(text, "?") {
		text = withQuery.ReplaceAllStringFunc(text, hideQuery)
	}
	return text
}

// userinfo runs to the last @ of its word, since a password as people type it may hold any character.
var userinfo = regexp.MustCompile(strings.Join([]string{
	`(//)(?:[^/\s:]*:\S*|[^/\s]*)@`,    // in a URL
	`[^\s,;=:"'(/]+:(?:/?[^/\s]\S*)?@`, // user:password@host
	`(^|[\s,;=]):\S*@`,                 // :token@host
}, "|"))

var digest = regexp.MustCompile(`@sha\d+:[[:xdigit:]]`)

func hideUserinfo(text string) string {
	const stars = "$1$2***@"
	var safe strings.Builder
	from := 0
	// The @ of a digest ends no userinfo, so the text between digests is read by itself.
	for _, at := range digest.FindAllStringIndex(text, -1) {
		safe.WriteString(userinfo.ReplaceAllString(text[from:at[0]], stars))
		safe.WriteString("@")
		from = at[0] + 1
	}
	safe.WriteString(userinfo.ReplaceAllString(text[from:], stars))
	return safe.String()
}

var (
	// withQuery matches a word with a question mark inside it, and any plain word before that.
	withQuery = regexp.MustCompile(`(?:\w+:? )?[^\s?]*\?[^\s"]+`)
	parameter = regexp.MustCompile(`(?:^|\?)[\w.%-]+=`)
	link      = regexp.MustCompile(`^\w+:? https?://`)
	request   = regexp.MustCompile(`(?i)^(?:get|head|put|post|patch|delete):? `)
	secret    = regexp.MustCompile(`(?i)auth|credential|key|pass|secret|sig|token`)
)

func hideQuery(match string) string {
	before, query, _ := strings.Cut(match, "?")
	if !strings.Contains(before, "://") && !parameter.MatchString(query) {
		return match // a question, or a regular expression
	}
	if link.MatchString(before) && !request.MatchString(before) && !secret.MatchString(query) {
		return match // the reader needs the query to follow the link
	}
	return before + "?***"
}

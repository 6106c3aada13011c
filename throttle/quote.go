package throttle

import (
	"fmt"
	"regexp"
)

var (
	userinfo = regexp.MustCompile(`(//)\S*@|(^|[\s,;=])[^\s,;=:]*:\S*@`)
	query    = regexp.MustCompile(`\?[\w.-]+=\S*`)
)

// quote shows the start of a user's text, as text, without a URL's credentials.
func quote(text string) string {
	const most = 200
	text = userinfo.ReplaceAllString(text[:min(len(text), maxText)], "$1$2***@")
	text = query.ReplaceAllString(text, "?***")
	if len(text) > most {
		return fmt.Sprintf("%q...", text[:most])
	}
	return fmt.Sprintf("%q", text)
}

package httplimit

import (
	"net/http"
	"net/url"
	"regexp"
)

var bearerRealm = regexp.MustCompile(`(?i)\bbearer\s(?:.*?[\s,])??realm="?([^",\s]+)`)

// Realm returns the URL from which a registry's 401 tells its client to get a token, or nil.
func Realm(h http.Header) *url.URL {
	for _, challenge := range h["Www-Authenticate"] {
		match := bearerRealm.FindStringSubmatch(challenge)
		if match == nil {
			continue
		}
		if realm, err := url.Parse(match[1]); err == nil {
			return realm
		}
	}
	return nil
}

// Package names tidies and compares the names that users choose.
package names

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
)

// MaxLength is the longest name kept whole, in bytes: that of a DNS name and
// a port.
const MaxLength = 259

// Clean makes a name fit for a log, a label and an error. A URL is cut down to
// its host, since the rest may hold credentials. Any other name with user:password@
// or a query, or that is too long or not UTF-8, is cut, and kept distinct by a
// hash. Clean leaves its own output alone.
func Clean(name string) string {
	if strings.Contains(name, "://") {
		u, err := url.Parse(name)
		if err != nil || u.Host == "" {
			return hashed("url", name)
		}
		name = u.Host
	}
	safe := name
	if i := strings.LastIndex(safe, "@"); i >= 0 && strings.Contains(safe[:i], ":") {
		safe = safe[i+1:]
	}
	if safe, _, _ = strings.Cut(safe, "?"); safe != name || len(name) > MaxLength || !utf8.ValidString(name) {
		return hashed(strings.ToValidUTF8(safe[:min(len(safe), 64)], "_"), name)
	}
	return name
}

// Upstream returns the one name under which an upstream is known, however a caller
// or an option spelled it. A name with no dot or port is not a host, and keeps its case.
func Upstream(name string) string {
	name = cmp.Or(Clean(name), defaults.Upstream)
	if strings.ContainsAny(name, ".:") {
		return Host(name)
	}
	return name
}

// Host gives the spellings of one host the same name. Docker Hub has several
// hosts for one quota.
func Host(host string) string {
	host = strings.ToLower(strings.TrimSuffix(strings.TrimSuffix(host, ":443"), ":80"))
	if slices.Contains(dockerHub, host) {
		return dockerHub[0]
	}
	return host
}

var dockerHub = []string{"docker.io", "index.docker.io", "registry-1.docker.io"}

// Spellings returns the hosts that have the given name, for a pattern to match any of them.
func Spellings(name string) []string {
	if name == dockerHub[0] {
		return dockerHub
	}
	return []string{name}
}

func hashed(prefix, name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s~%x", prefix, sum[:8])
}

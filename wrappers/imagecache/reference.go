package imagecache

import (
	_ "crypto/sha512" // a digest is valid only if its algorithm is linked in
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/distribution/reference"
	"github.com/maypok86/otter/v2"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
)

// maxReferenceBytes is more than the longest host, path, tag and digest together.
const maxReferenceBytes = 1024

// ref is a valid image reference.
type ref struct {
	image    string // the canonical spelling: host, path, and either a tag or a digest
	upstream string // the host, named as wrappers.Transport would
}

// parseCached is parse, for a spelling that may have been seen before.
func parseCached(seen *otter.Cache[string, ref], image string) (ref, error) {
	if len(image) > maxReferenceBytes {
		return ref{}, fmt.Errorf("invalid image reference: it has %d bytes, and the limit is %d", len(image), maxReferenceBytes)
	}
	if r, ok := seen.GetIfPresent(image); ok {
		return r, nil
	}
	image = strings.Clone(image) // it may be a slice of a large document
	r, err := parse(image)
	if err == nil {
		seen.Set(image, r)
	}
	return r, err
}

func parse(image string) (ref, error) {
	named, err := reference.ParseDockerRef(foldHost(image))
	if err != nil {
		return ref{}, malformed(image, err)
	}
	// The grammar also takes first parts that clients would not agree are hosts.
	host := reference.Domain(named)
	if !isHost(host) || len(host) > names.MaxLength {
		return ref{}, malformed(image, errors.New("it does not begin with a valid host"))
	}
	return ref{image: named.String(), upstream: names.Host(host)}, nil
}

// foldHost gives the spellings of one host the same form.
func foldHost(image string) string {
	first, rest, ok := strings.Cut(image, "/")
	host := strings.ToLower(first)
	if !ok || !isHost(host) || len(host) != len(first) { // a few non-ASCII letters fold to ASCII
		return image
	}
	if host == "registry-1.docker.io" {
		host = "docker.io"
	}
	return host + "/" + rest
}

func isHost(s string) bool { return s == "localhost" || strings.ContainsAny(s, ".:") }

// harmless matches text with no room for userinfo, a query or a pull secret.
var harmless = regexp.MustCompile(`^[\w./: -]*(@sha\d+:[[:xdigit:]]*)?$`)

// malformed repeats the input only if that is safe. So may the parser's error.
func malformed(image string, reason error) error {
	if harmless.MatchString(image) {
		return fmt.Errorf("invalid image reference %q: %w", image, reason)
	}
	return errors.New("invalid image reference (not shown, as it may hold credentials): want [HOST/]PATH[:TAG][@DIGEST]")
}

// isDigest reports whether a canonical reference has a digest, and so no tag.
func isDigest(image string) bool { return strings.Contains(image, "@") }

// withDigest returns a canonical reference with a digest in place of its tag.
func withDigest(tagged, digest string) (string, bool) {
	if len(digest) > maxReferenceBytes {
		return "", false
	}
	r, err := parse(tagged + "@" + digest)
	return r.image, err == nil
}

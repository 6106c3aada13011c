package imagecache

import (
	"crypto/sha256"
	_ "crypto/sha512" // a digest is valid only if its algorithm is linked in
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/distribution/reference"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
)

const (
	maxReferenceBytes = 1024    // more than the longest host, path, tag and digest together
	maxSecretBytes    = 1 << 20 // the most that a Kubernetes Secret can hold
)

// query is the arguments of a lookup, checked and in canonical form.
type query struct {
	key
	upstream   string // the host, named as wrappers.Transport would
	jitter     byte   // from a hash of the image
	secret     []byte
	credential credential
}

func (c *Cache[T]) newQuery(image string, secret []byte) (_ query, err error) {
	if len(secret) > maxSecretBytes {
		return query{}, fmt.Errorf("the pull secret has %d bytes, and the limit is %d", len(secret), maxSecretBytes)
	}
	q, ok := c.parsed.GetIfPresent(image)
	if !ok {
		image = strings.Clone(image) // it may be a slice of a large document
		if q, err = parse(image); err != nil {
			return query{}, err
		}
		c.parsed.Set(image, q)
	}
	q.secret, q.credential = secret, sha256.Sum256(secret)
	if !c.shared {
		q.owner = q.credential
	}
	// The resolver follows a tag or checks a secret. A shared digest needs neither.
	q.resolves = c.resolve != nil && (!c.shared || !isDigest(q.image))
	return q, nil
}

// ownKey is the key of the calls that are made for q's secret alone.
func (q query) ownKey() key { return key{q.image, q.credential, q.resolves} }

// parse returns a query with no secret.
func parse(image string) (query, error) {
	if len(image) > maxReferenceBytes {
		return query{}, fmt.Errorf("invalid image reference: it has %d bytes, and the limit is %d", len(image), maxReferenceBytes)
	}
	named, err := reference.ParseDockerRef(image)
	switch {
	case err == nil:
		canonical, host := named.String(), names.Clean(names.Host(reference.Domain(named)))
		return query{key: key{image: canonical}, upstream: host, jitter: sha256.Sum256([]byte(canonical))[0]}, nil
	case harmless.MatchString(image): // the parser's error may repeat the input too
		return query{}, fmt.Errorf("invalid image reference %q: %w", image, err)
	}
	return query{}, errors.New("invalid image reference (not shown, as it may hold credentials): want [HOST/]PATH[:TAG][@DIGEST]")
}

// harmless matches text with no room for userinfo, a query or a pull secret.
var harmless = regexp.MustCompile(`^[\w./: -]*(@sha\d+:[[:xdigit:]]*)?$`)

// isDigest reports whether a canonical reference has a digest, and so no tag.
func isDigest(image string) bool { return strings.Contains(image, "@") }

// Package identity says whether two HTTP requests are the same, and whether they have the same credential.
// It keeps only hashes, so nothing that it returns can reveal a secret.
package identity

import (
	"cmp"
	"hash/maphash"
	"net/http"
	"strings"
)

// An ID is 128 bits of two hashes, whose seeds are random and never leave the process.
// It is wide enough to key a cache, where a collision would give a caller another's answer.
type ID [2]uint64

// Request is the identity of a request. Its body is no part of it.
type Request struct {
	// ID covers the method, the URL and every header but dates and the ids of traces and requests.
	ID ID
	// Target covers only the method and the URL. A client's own retry has the same one, even if it is signed again.
	Target uint64
	// Credential covers the URL's user and the headers that may say who is asking.
	Credential uint64
}

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

type target struct {
	method, scheme, host, hostHeader, opaque, path, rawPath, query string
}

type field struct {
	name, value string
	index       int // among the values of one header
}

// Of returns the identity of a request, which must have a URL.
func Of(req *http.Request) Request {
	u := req.URL
	t := target{cmp.Or(req.Method, http.MethodGet), u.Scheme, u.Host, cmp.Or(req.Host, u.Host), u.Opaque, u.Path, u.RawPath, u.RawQuery}
	r := Request{ID: Hash(t)}
	r.Target = r.ID[0]
	if u.User != nil {
		r.add(field{value: u.User.String()}, true)
	}
	for name, values := range req.Header {
		role := roleOf(name)
		if role == ignored {
			continue
		}
		for i, value := range values {
			r.add(field{name, value, i}, role == credential)
		}
	}
	return r
}

// add sums the hashes, so that the order in which a map gives the headers does not matter.
func (r *Request) add(f field, isCredential bool) {
	h := Hash(f)
	r.ID[0] += h[0]
	r.ID[1] += h[1]
	if isCredential {
		r.Credential += h[0]
	}
}

// Hash returns the ID of any value, for what has to be recognised but must not be kept.
func Hash[T comparable](v T) ID {
	return ID{maphash.Comparable(seeds[0], v), maphash.Comparable(seeds[1], v)}
}

type role int

const (
	ordinary role = iota
	ignored
	credential
)

// credentialWords are parts of the names of headers that hold a credential. No list of whole names is complete.
var credentialWords = [...]string{"auth", "key", "token", "secret", "cookie", "user"}

func roleOf(name string) role {
	switch http.CanonicalHeaderKey(name) {
	case "Date", "X-Amz-Date", "X-Ms-Date",
		"Traceparent", "Tracestate", "B3", "X-B3-Traceid", "X-B3-Spanid", "X-B3-Parentspanid", "X-B3-Sampled", "X-Amzn-Trace-Id", "X-Cloud-Trace-Context",
		"X-Request-Id", "X-Correlation-Id", "X-Ms-Client-Request-Id", "Amz-Sdk-Invocation-Id", "Amz-Sdk-Request":
		return ignored
	case "Authorization":
		return credential
	case "Accept", "Accept-Encoding", "Content-Type", "User-Agent", "Idempotency-Key", "X-Idempotency-Key":
		return ordinary // the last three have a credential's words in their names, and hold none
	}
	name = strings.ToLower(name)
	for _, word := range credentialWords {
		if strings.Contains(name, word) {
			return credential
		}
	}
	return ordinary
}

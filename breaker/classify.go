package breaker

import "regexp"

// Classify reports whether err says that an upstream is rate limiting the
// caller, and how long the upstream asked it to wait (the hint).
//
// It looks at every error in the tree, Kubernetes aggregates and docker's error
// lists included. Types come first: a Kubernetes status, and the status codes,
// error codes and response headers that SDKs expose as methods or fields, which
// are read as wrappers.Transport reads a response. Then comes the text, in the
// wording of OCI registries, AWS, Azure, Google, GitHub, GitLab, Vault, ACME, gRPC
// and plain HTTP.
//
// These are not throttling: a client's own limiter, a quota on things rather
// than on calls, an unpaid bill, an eviction blocked by a disruption budget, and
// a watch cache that is starting.
//
// Names, image references, URLs and quoted values give neither
// a signal nor a hint. Nor does a reference that go-containerregistry could not
// parse. Other text that an error repeats without quotes cannot be told from the
// upstream's own words, so format what users wrote with %q.
//
// Of several members' hints, the longest is reported. A hint that is a date
// counts from now, and is zero once past. [Signal.Mixed] needs the members of a
// join, which %v discards. Errors wrapped as "%w: %w" are one failure and its
// cause, and are not mixed. Nor is a throttle to which the AWS SDK has joined its
// own "retry quota exceeded".
//
// The work is linear and bounded. Classify visits 10,000 errors, and counts any
// further ones as ordinary failures. It reads the first and last 16 KiB of a
// message, and about 512 KiB in all. It does not ask for the message of an error
// that holds a cycle or more than 256 others, since that call might never
// return; the errors inside are still read.
func Classify(err error) Signal {
	return Classifier{}.Classify(err)
}

// Classifier is [Classify] with additions for upstreams that it does not know.
// The zero value adds nothing. It is safe for concurrent use if Match is.
//
// Neither addition is shown a [RefusedError], so a loose one cannot turn it into
// an upstream's refusal.
type Classifier struct {
	// Match is asked about each error in the tree, the outermost last. A
	// Throttled answer wins over the built-in rules, and so does its hint if it
	// has one. Any other answer leaves the error to them.
	Match func(error) Signal
	// Patterns mark an error as throttled when one matches its message, with what
	// its wrappers added. They see names and quoted values, so make them specific.
	Patterns []*regexp.Regexp
}

// Classify is like the function [Classify], with c's additions.
func (c Classifier) Classify(err error) Signal {
	if err == nil {
		return Signal{}
	}
	w := treeWalk{Classifier: c}
	root := w.visit(err)
	w.read(&root)
	return Signal{
		Throttled:  root.throttled(),
		RetryAfter: root.hint,
		Local:      root.local && !root.fromServer(),
		Kubernetes: root.kubernetes && !root.remote && !root.local,
		Mixed:      root.mixed && root.throttled(),
	}
}

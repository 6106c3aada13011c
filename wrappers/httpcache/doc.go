// Package httpcache makes fewer calls to a rate-limited API. A [Cache] is an [net/http.RoundTripper]
// with wrappers.Transport inside it.
//
// By default a caller gets what the upstream would have given. The cache only revalidates
// answers that have an ETag or a Last-Modified, and remembers a container registry's challenge
// and tokens. With reuse set for an upstream, identical GETs and HEADs also share one answer for
// that long, and one request while it is in flight.
//
// A Cache guarantees that:
//
//   - An answer goes only to requests with the same method, URL and headers, whichever of
//     them holds the credential. Only the ids of traces and requests may differ.
//   - No answer is older than reuse, or predates a write to its host through the cache.
//     None is served because the upstream has failed.
//   - An answer that says no-store is neither stored nor shared, and Set-Cookie never is.
//   - A body reaches its caller as it arrives, whatever its size.
//   - Memory is bounded, and requests are kept only as hashes.
package httpcache

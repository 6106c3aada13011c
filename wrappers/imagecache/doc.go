// Package imagecache caches what a function reads from a container registry,
// by tag as well as by digest.
//
// A [Cache] guarantees that:
//
//   - Spellings of one reference share an entry. When the tag lifetime is over,
//     a tag is asked about again, and so is a secret's right to a digest.
//   - Concurrent lookups of one image make one fetch, which no caller can cancel.
//   - A value is served only to a pull secret that the registry has accepted for
//     it, unless [WithSharedCredentials] is given. Secrets share no errors.
//   - While the registry throttles or is down, the last good value is served, up
//     to the stale limit. "Unauthorized" and "not found" are always returned.
//   - Every call goes through the breaker of the registry's host.
//   - Memory is bounded, and pull secrets are kept only as SHA-256 hashes.
package imagecache

// Package breaker decides whether an upstream is refusing work.
//
// [Classify] tells a rate-limit error from any other, whichever client library
// made it and however it was wrapped or flattened. [Breaker] stops work after
// such errors, and sends probes until one is served. Each works without the other.
package breaker

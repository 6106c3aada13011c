// Package upstream is the policy for one upstream: when a key may start, and whether a refusal counts
// against the key, its tenant or the whole upstream. Package engine defines the terms.
//
// What is learned from refusals is in scope.go and blame.go. What the user or the service declares
// is in ceiling.go and quota.go. What replicas tell each other is in shared.go.
//
// Nothing here sleeps, locks or reads the clock. The engine holds its lock and passes the time in.
// A time to wait for may be in the past, and the zero time means no wait.
package upstream

// Package throttle holds the options and the state that the library's wrappers
// share. A process makes one [Throttle] with [New], and passes it to package
// wrappers, or guards single calls with [Throttle.Do].
//
// The throttle decides when a reconcile starts. Once it has started, it runs as it
// would without the library. An upstream is a name, such as a registry's host, with a
// circuit breaker and a learned rate. A refusal is its 429, or an answer that means the same.
// A tenant is by default a key's namespace. For work that goes through a Throttle:
//
//  1. No key is lost. A refused or held key runs again without a new event.
//  2. MaxConcurrent, Pause, QPS and the limits in [Options.Upstreams] are respected.
//  3. Until an upstream refuses, and with no limit set, nothing changes.
//  4. A learned rate fails no call. A call fails unsent only if its upstream is known to
//     refuse it, or its deadline is too near to wait for a limit in [Options.Upstreams].
//  5. A returned 429 requeues the key and is not logged as an error. One that lasts is logged once.
//  6. A bad key or a bad tenant backs off alone. While keys that were never refused
//     wait, one starts at least every 5 seconds, unless a declared limit forbids it.
//  7. Every wait ends at shutdown, nothing is left running, and memory is bounded.
package throttle

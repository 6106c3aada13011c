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
//  2. The limits that you set hold, for every key and every call.
//  3. Until an upstream refuses, and with nothing set, nothing changes.
//  4. Pacing fails no call. One fails unsent only if its upstream is known to refuse it,
//     or its deadline cannot cover a limit in [Options.Upstreams].
//  5. A returned 429 requeues the key and is not logged as an error. One that lasts is logged once.
//  6. A key or tenant that keeps being refused backs off alone. New and changed objects get
//     every other turn at a limited upstream.
//  7. Every wait ends at shutdown, nothing is left running, and memory is bounded.
package throttle

// Package throttle holds the options and the state that the library's wrappers
// share. A process makes one [Throttle] with [New], and passes it to package
// wrappers, or guards single calls with [Throttle.Do].
//
// The throttle decides when a reconcile starts. Once it has started, it runs as it
// would without the library. An upstream is a name, such as a registry's host, with a
// circuit breaker and a learned rate. For work that goes through a Throttle:
//
//  1. No key is lost. A refused or held key runs again without a new event.
//  2. The cap, the pause, the global rate and the ceilings hold.
//  3. Until an upstream refuses, and with no limit set, nothing changes.
//  4. Pacing fails no call. Only an upstream that is known to refuse does.
//  5. A returned 429 is a wait and no error line. One that lasts is logged once.
//  6. A bad key or a bad tenant backs off alone. While keys that were never refused
//     wait, one starts at least every 5 seconds, unless a declared limit forbids it.
//  7. Every wait ends at shutdown, nothing is left running, and memory is bounded.
package throttle

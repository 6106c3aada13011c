// Package throttle holds the options and the state that the library's wrappers
// share. A process makes one [Throttle] with [New], and passes it to package
// wrappers, or guards single calls with [Throttle.Do].
//
// An upstream is a name, such as a registry's host, with a circuit breaker and
// a learned rate. A refusal is blamed on the smallest scope that explains it: the
// key, its tenant, or the whole upstream. For work that goes through a Throttle:
//
//  1. Nothing is lost. A key that is held back runs later without a new event.
//  2. No call jumps the gate. An event does not get a call past a cooldown.
//  3. The cap holds. Only running work has a slot, a panic returns it, and
//     controllers take turns for it.
//  4. Healthy work is untouched. Results, ordinary errors, backoff, priorities
//     and context pass through.
//  5. A 429 is a wait, not a failure. It is counted and retried, with no error
//     line and no change to the key's backoff.
//  6. Recovery is gradual: one probe at a time, then a ramp.
//  7. A few keys cannot stall the rest. One that is refused while others are
//     served backs off alone, and so does a tenant.
//  8. Every wait ends on cancellation or shutdown, and nothing is left running.
//  9. Memory is bounded by the keys now waiting.
//  10. Nobody starves behind another tenant, a higher priority or a long reconcile.
//  11. It aims to do no harm: work that the upstream would serve takes at most 1.5
//     times as long as without the library, plus five seconds. The README lists
//     where it misses that.
package throttle

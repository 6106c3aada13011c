// Package engine decides which work starts and when, and what becomes of a key once it
// has run. Package holdqueue keeps the waiting keys in order, and package upstream says
// when a call may go. This package joins them to workers, contexts and the clock.
//
// The model:
//
//   - A gate holds the waiting keys of one workqueue ([Queue]) or one reconciler ([Inline]).
//   - An [Attempt] is one run of a key. It holds a slot of the cap, it is the work's
//     context, and it collects permits and refusals.
//   - A [Call] is one guarded call, from Do, Transport or the cache. Guards only add
//     refusals to the attempt. When the attempt ends, the function fate turns those and
//     the result into what happens to the key.
//   - An orphan is a refusal of a call that had no attempt's context. Every attempt that was
//     running at the time may have made that call.
//   - A host is an upstream, with whatever waits for it here.
//
// The invariants:
//
//   - A key is in exactly one place: its gate, a worker, or the caller's own queue.
//   - A slot is held only by an attempt that has started and not ended.
//   - Every permit is closed once, when its attempt ends.
//   - One mutex guards everything, and no user's code runs under it.
//   - One function, dispatch, starts whatever may start, so a key takes its slot, its tokens
//     and a probe together or not at all. What cannot start sets an alarm and costs nothing
//     until that rings, or until its host says that a wait has got shorter.
package engine

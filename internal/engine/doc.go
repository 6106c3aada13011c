// Package engine decides when a reconcile starts, and then leaves it alone.
//
// It has the keys, their lines and timers, the cap, and the goroutines that wait. Package upstream has
// the policy. docs/how-it-works.md defines attempt, upstream, refusal, turn, tenant and guard. The code
// also uses these words:
//
//   - A gate is the engine's side of one wrapped workqueue or reconciler.
//   - A host is the engine's record of one upstream, whether or not its name is a host name.
//   - A visit is one attempt's use of one upstream, for which it has a permit.
//   - A hold is the reason why a key cannot start yet.
//   - A line has the keys that wait for a turn at an upstream. They have no worker, and are not in the workqueue.
//     A call waits in place, which blocks its goroutine.
//   - A slot is one of the --throttle-max-concurrent attempts that may run at once.
//
// A key goes through these steps, and [Attempt] has the table of its states:
//
//  1. A worker takes it from the user's workqueue and calls [Gate.Start] (gate.go).
//  2. If an upstream that it is expected to call (expect.go, guess.go) has no turn for it (hold.go), it waits
//     without a worker (park.go, line.go), and is added to the workqueue again when its turn comes.
//  3. The worker waits for the pause, the global rate and a slot (start.go).
//  4. The attempt runs. Guards report its calls (call.go), and a few of those wait (turn.go).
//  5. At its end, a key that was refused backs off and comes back (result.go, gate.go).
//
// One mutex guards everything here and in package upstream. No code of the user's runs under it:
// callbacks, log lines and adds to a workqueue are put off until it is released.
package engine

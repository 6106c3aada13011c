// Package engine decides when a reconcile starts, and then leaves it alone.
//
// An attempt is one run of a key, and a visit is its use of one upstream. A host is an upstream of any
// name, with what waits for it. A turn is the right to start at an upstream, and a line holds what waits
// for one. A ceiling is a limit that the user has set. The way of a key is:
//
//  1. A worker takes it from the user's workqueue and calls [Gate.Start] (gate.go).
//  2. If an upstream that it is expected to call (expect.go) is not free (hold.go), it waits without
//     a worker (park.go, line.go, order.go), and is added to the workqueue again when its turn comes.
//  3. The worker waits for the pause, the global rate and a slot (start.go).
//  4. The attempt runs. Guards report its calls (call.go), and a few of those wait (turn.go).
//  5. At its end, a key that was refused backs off and comes back (result.go, history.go).
//
// Package upstream holds the policy. One mutex guards everything here and there. No code of the user's
// runs under it: callbacks, log lines and adds to a workqueue are put off until it is released.
package engine

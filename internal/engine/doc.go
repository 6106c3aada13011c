// Package engine decides which work starts, and when. It composes the accounts
// of package pacing with one breaker for each upstream.
//
// One mutex guards everything, one function (dispatch) starts whatever may
// start, and one timer calls it again when the next wait is over. So a start
// takes its slot, its turns and its probe together or not at all, and an engine
// with nothing waiting has nothing running.
//
// The terms:
//
//   - An item is one run of a key. A call is one request to an upstream.
//   - A gate holds the waiting keys of one controller, in lines by upstream.
//     [Queue] feeds one from a workqueue, and [Door] from calls to Reconcile.
//   - An [Admission] is the permission to run. Nested guards find it in the
//     context and share it.
//   - A visit is an admission's dealings with one upstream. It ends in one
//     verdict, however many calls it made.
package engine

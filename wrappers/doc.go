// Package wrappers puts controllers, workqueues and HTTP clients under a
// [throttle.Throttle].
//
//   - [Manager] is the one to use with controller-runtime: it covers every controller.
//   - [Controller] is for one controller at a time.
//   - [Reconciler] is for a controller whose options are out of reach.
//   - [Queue] is for plain client-go, and [ItemContext] gives each of its items a context.
//   - [Transport] adds to any of them: it tells hosts apart, and reads headers.
//
// They are adapters with no policy of their own. With a nil Throttle they pass
// everything through.
package wrappers

// Package pacing decides when work may start.
//
//   - [Pause] spaces out the items of one pool of workers.
//   - [Rate] is a limit that you know.
//   - [Pacer] is a limit that nobody told you, learned from refusals.
//
// A turn is the right to start one piece of work.
//
// The types only do the bookkeeping. They never sleep or start a goroutine, and they
// compute their state from the time passed in, so a caller can ask several of
// them with ReadyAt and then Take from all or from none. None is safe for
// concurrent use: guard them with the lock that makes that decision atomic.
package pacing

// Package leak cancels the context of a finished reconcile if that is asked for, and finds the
// controllers whose contexts outlive their reconciles.
//
// controller-runtime cancels a reconcile's context only when the manager stops. A goroutine that a
// reconcile starts, and that waits for that context, therefore stays for ever with all that it holds.
//
// To find that, a sample of the contexts is followed through weak pointers (sample.go), counted now
// and then (watch.go), and the counts are judged (growth.go). What is seen is the context itself: a
// goroutine that keeps only its Done channel is not counted, though cancelling ends it too.
package leak

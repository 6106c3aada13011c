// Package leak cancels the context of a finished reconcile if that is asked for, and finds the
// controllers whose contexts outlive their reconciles.
//
// controller-runtime cancels a reconcile's context only when the manager stops. A goroutine that a
// reconcile starts, and that waits for that context, therefore stays for ever with all that it holds.
package leak

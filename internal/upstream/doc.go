// Package upstream is the policy for one upstream: when a key may start, when a call may be sent, and
// whether a refusal counts against the key, its tenant or the whole upstream.
//
// A key goes through these calls, and so does a call that belongs to no reconcile:
//
//	Arrive, TurnAt    a key has come: when may it start?                      admit.go
//	Join, Await       it waits in line, until Leave                           admit.go
//	Admit             it starts, and gets a Permit                            admit.go
//	Permit.Request    before each call: send it, wait, or hold it back?       request.go
//	Permit.Answer     after each call                                         permit.go
//	Permit.End        the attempt is over                                     end.go
//	Permit.Retry      it has to run again: the History of its next attempt    history.go
//
// There are three kinds of limit:
//
//   - What is learned from refusals: scope.go has the breaker and the rate, and blame.go who answers for a refusal.
//     Another replica's arrives through shared.go. Urgent keys skip these.
//   - What the service announces: a Retry-After (history.go) and quotas (quota.go, spent.go).
//   - What the user declares: declared.go, with seats.go, reserve.go and spacing.go. Nothing skips these.
//
// Nothing here sleeps, locks or reads the clock. The engine holds its lock and passes the time in.
// A method whose name ends in At is a query, and changes nothing. The time that it returns may be in
// the past, and the zero time means no wait.
package upstream

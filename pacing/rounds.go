package pacing

import (
	"math"
	"time"
)

// rounds recognises limits that are not a rate. A round is a run of work and the
// long closure that ends it. Rounds that serve the same number of calls mean a
// quota for each window of time: it is best spent early, and probes are wasted
// until the next window. Rounds that differ mean a lockout for going too fast.
type rounds struct {
	opened   Mark      // when this round began
	blocked  Mark      // when the present closure began; zero if there is none
	refusing time.Time // until when that is known to have lasted

	// From the rounds before.
	quota   float64       // calls served in the last
	period  time.Duration // a lower bound on the window's length
	due     time.Time     // and so on the next reopening
	regular bool          // whether the last two served the same
}

func (r *rounds) shut() bool { return !r.blocked.at.IsZero() }

// lost returns how many turns the closure is known to have lasted.
func (r *rounds) lost(turn float64) float64 { return r.refusing.Sub(r.blocked.at).Seconds() / turn }

// long reports whether the closure has lasted longer than a rate would explain.
func (r *rounds) long(turn float64) bool {
	return r.lost(turn) > max(3, 1/turn)
}

// repeats reports whether this round has served about what the last one did.
func (r *rounds) repeats(now Mark) bool {
	return now.items-r.opened.items >= 3 && math.Abs(now.calls-r.opened.calls-r.quota) <= r.quota/4
}

// patience returns the wait before the next probe. It is a share of the time
// already waited, which is the most that a late probe can lose.
func (r *rounds) patience(now Mark, turn float64) time.Duration {
	age := now.at.Sub(r.blocked.at)
	switch {
	case r.repeats(now) && (r.regular && age > 0 || r.long(turn)):
		return max(r.due.Sub(now.at), now.at.Sub(r.due)/3, r.period/30)
	case now.items > r.opened.items && age > r.blocked.at.Sub(r.opened.at):
		return age / 4 // a short run and a long closure look like a spent quota
	}
	return age / 20
}

// reopen ends a closure. If the rounds show what kind of limit this is, it returns
// the pace and the horizon to go on with.
func (r *rounds) reopen(now Mark, turn float64) (pace, horizon float64) {
	repeats := r.repeats(now)
	foreseen := repeats && !now.at.Before(r.due)
	if !r.long(turn) && !foreseen {
		r.blocked = Mark{}
		return 0, 0
	}
	period, shut := r.refusing.Sub(r.opened.at), r.refusing
	if foreseen && shut.Before(r.due) {
		// No probe failed near the reopening, so try a little sooner next time.
		period, shut = r.period-r.period/50, r.due
	} else if foreseen {
		period = max(period, r.period)
	}
	calls, items := now.calls-r.opened.calls, now.items-r.opened.items
	run, lost := r.blocked.since(r.opened), r.lost(turn)
	switch {
	case repeats:
		// Not flat out, or every worker would be refused at the end of the quota.
		spend := max(period.Seconds()/min(max(items/8, 1), 8), run.seconds)
		pace, horizon = calls/spend, max(items, minHorizon)
	case r.quota > 0 && items > 4 && run.seconds > 0 && lost > maxHorizon:
		pace, horizon = 0.9*calls/run.seconds, min(4*items, 2*lost)
	}
	*r = rounds{opened: now, quota: calls, period: period, due: shut.Add(period), regular: repeats}
	return pace, horizon
}

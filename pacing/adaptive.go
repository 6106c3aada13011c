package pacing

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/law"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

const (
	// lull is how long a token has to go unused for that time to count as idle.
	lull = time.Second
	// longestSearchGap is the longest time between calls that is taken for a backoff.
	longestSearchGap = 10 * time.Minute
)

// Adaptive learns the rate that an upstream allows. It has no limit until the
// first refusal, and lets go again once refusals have stopped for long.
//
// A refusal shows the upstream exhausted, so the calls that it served between two
// refusals, over the time between them, are its limit. After each cut the rate stays
// just under that estimate for a while, and then climbs ever faster until it meets the
// limit again. Refusals that go on however far the rate falls are tolerated.
//
// Around every call, use ReadyAt, Take and Served, and Finished for each item.
// After a refusal call Refused, and then Cut with its result. With a circuit
// breaker, call Blocked for each cooldown instead, and Reopened when it closes.
type Adaptive struct {
	// MinQPS is the lowest rate learned, in calls a second.
	MinQPS float64

	law          law.Law
	latest       law.Mark  // the call that a report is taken to be about
	started      time.Time // when that call did
	sinceRefusal int       // calls started
	excused      int       // items to go until the latest excuse is forgotten

	_ []struct{} // an Adaptive has never been comparable
}

// Mark identifies a refusal to [Adaptive.Cut].
type Mark struct{ call law.Mark }

// QPS returns the present rate in calls a second, or zero if there is no limit.
func (a *Adaptive) QPS(now time.Time) float64 {
	if !a.law.Limited() {
		return 0
	}
	return max(a.law.QPS(now), a.MinQPS)
}

// ReadyAt returns the time of the next call, which may be in the past.
func (a *Adaptive) ReadyAt() time.Time { return a.law.ReadyAt() }

// Take counts the start of a call. One taken early is a debt that delays the next.
func (a *Adaptive) Take(now time.Time) {
	a.law.SetMinQPS(now, a.MinQPS)
	a.sinceRefusal++
	if !a.searching() && !a.started.IsZero() && now.Sub(times.Later(a.started, a.ReadyAt())) > lull {
		a.law.Idle(a.started, now)
	}
	a.latest = a.law.Take(now, false)
	a.started = now
}

// Refund undoes a Take for a call that was not made.
func (a *Adaptive) Refund(now time.Time) { a.law.Refund(now, a.latest) }

// Served counts a call that the upstream answered.
func (a *Adaptive) Served(started time.Time) {
	if !started.Before(a.started) {
		a.law.Served(started, a.latest)
	}
}

// Finished counts an item that made some calls in some time, and met no refusal.
func (a *Adaptive) Finished(calls int, took time.Duration) {
	a.law.Finished(calls)
	a.excused = max(a.excused-1, 0)
}

// Refused learns nothing yet, since the fault may be the key's. Pass the result to Cut
// once it is known not to be. again says that the same key was also the last one
// refused, and then the next call need not wait.
func (a *Adaptive) Refused(now time.Time, again bool) Mark {
	if again {
		a.Refund(now)
	}
	return a.mark(now)
}

func (a *Adaptive) mark(now time.Time) Mark {
	if a.started.IsZero() {
		return Mark{a.law.Mark(now)}
	}
	return Mark{a.latest}
}

// Cut learns from a refusal, unless a cut since then has already answered for it:
// workers that fail together count once. It reports whether it did.
func (a *Adaptive) Cut(now time.Time, refusal Mark) bool {
	a.law.SetMinQPS(now, a.MinQPS)
	a.sinceRefusal = 0
	lesson := a.law.Refused(now, refusal.call, false)
	if lesson == law.Noted && !a.law.Limited() {
		a.law.Pause(now, now)
		a.law.Resume(now) // there may be no breaker to stop a run of refusals
		return true
	}
	return lesson == law.Cut
}

// Blocked records a refusal that began a breaker's cooldown, with its hint or zero.
// It returns how long to wait, at the least, before a probe is worth sending.
func (a *Adaptive) Blocked(now time.Time, hint time.Duration) time.Duration {
	a.Cut(now, a.mark(now))
	a.law.Pause(now, now.Add(hint))
	if hint > 0 {
		return 0
	}
	return max(a.ReadyAt().Sub(now), 0)
}

// Reopened records that the probe begun at the given time was served. The cooldown
// had ended at due.
func (a *Adaptive) Reopened(now, due, started time.Time) { a.law.Resume(now) }

// Relax lifts the limit if the rate has far outgrown it, or if it has gone untested
// for long. Call it from time to time.
func (a *Adaptive) Relax(now time.Time) {
	if !a.searching() || now.Sub(a.started) > longestSearchGap {
		a.law.Relax(now)
	}
}

// searching reports whether refusals come close together and nothing is measured yet. The time
// between calls is then the caller's backoff, and neither idleness nor calm.
func (a *Adaptive) searching() bool {
	const few = 4
	return a.law.Limited() && !a.law.Measured() && a.sinceRefusal <= few
}

// Reset forgets what has been learned.
func (a *Adaptive) Reset() { a.law.Lift() }

// Estimate returns the limit as estimated or guessed, in calls a second, and about
// how long the rate takes to climb back to it. Both are zero if there is no limit.
//
// Deprecated: Use [Adaptive.QPS].
func (a *Adaptive) Estimate() (qps float64, climb time.Duration) { return a.law.Estimate() }

// Measured reports whether the rate rests on an estimate, and not on a guess.
//
// Deprecated: Nothing that a caller does depends on it.
func (a *Adaptive) Measured() bool { return a.law.Measured() }

// Credit is told of items that were served before anything was being counted.
//
// Deprecated: It is not needed, since what came before the first refusal was a burst
// and says nothing of the limit.
func (a *Adaptive) Credit(now, since time.Time, items int) {}

// Excuse records a refusal that seems to be a key's own fault. If that key is served
// after all, pass the result to Cut.
//
// Deprecated: Use [Adaptive.Refund], and do not call Cut.
func (a *Adaptive) Excuse(now time.Time, again bool) Mark {
	const remembered = 72 // items
	a.excused = remembered
	a.Refund(now)
	return a.mark(now)
}

// Wary reports whether a refusal has lately been excused.
//
// Deprecated: Nothing that a caller does depends on it.
func (a *Adaptive) Wary() bool { return a.excused > 0 }

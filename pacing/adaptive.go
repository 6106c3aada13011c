package pacing

import (
	"cmp"
	"math"
	"time"
)

// The law counts in items, so that it behaves the same at any rate. An item is
// the calls that one piece of work makes, and a turn is the time that the limit
// gives one item.
const (
	// margin is how far under the estimate the rate resumes.
	margin = 0.025
	// The horizon is the number of items after which the rate is back at the
	// estimate. It is as long as the estimate deserves.
	minHorizon, maxHorizon = 2.5, 36.0
	// firstGuess, in items a second, is where a climb starts with no estimate.
	firstGuess = 3.0

	// stepTime is the least time between steps of the climb, so that at thousands
	// of items a second it does not outrun the answers. Slow items lengthen it.
	stepTime = 100 * time.Millisecond
	// lull is how long a turn has to go unused for that time to count as idle.
	lull = time.Second
	// catchUp is how much of a late timer's lateness is made up for.
	catchUp = 10 * time.Millisecond
)

// Adaptive learns the rate that an upstream allows. It has no limit until the
// first refusal, and lets go again once refusals have stopped for long.
//
// The law has two parts. A refusal shows the upstream exhausted, so the calls that
// it served between two refusals, over the time between them, are its limit: the
// estimate. After each cut the rate then follows
//
//	estimate × (1 − margin + margin × (items served ÷ horizon)³)
//
// which stays near the estimate for about a horizon, and then climbs ever faster
// until it meets the limit again. The horizon grows when estimates agree, and
// shrinks when they do not. Refusals that go on however far the rate falls are
// put up with.
//
// Around every call, use ReadyAt, Take and Served, and Finished for each item.
// After a refusal call Refused, and then Cut with its result. With a circuit
// breaker, call Blocked for each cooldown instead, and Reopened when it closes.
type Adaptive struct {
	// MinQPS is the lowest rate learned, in calls a second.
	MinQPS float64

	estimate float64 // calls a second; zero while there is no limit
	evidence sample  // behind the estimate; zero while that is only a guess
	horizon  float64
	steps    float64   // items served since the climb began
	climb    time.Time // when it began
	dear     bool      // whether the last closure cost many turns
	size     float64   // calls in an item, on average
	lag      float64   // and the seconds that it takes
	burst    float64   // calls served before the first refusal

	next    time.Time     // the next turn
	skipped time.Duration // how far a lone refusal put it off, which an excuse makes idle time
	strikes int           // refusals since an item was served
	excuses int           // how many of those were repeats of an excused one
	doubts  float64       // recent refusals that have taught nothing; each item served wears it down
	wary    float64       // the item count up to which a refusal may well be a key's fault

	total        Mark
	anchor, last Mark // the refusal that the estimate counts from, and the latest one
	trail        trail
	noise        noise
	rounds       rounds
}

// Mark is a reading of an [Adaptive]'s running totals, taken at a refusal.
type Mark struct {
	at           time.Time
	calls, items float64
	idle         time.Duration
	cuts         int
}

// sample is the calls served in some time.
type sample struct{ calls, seconds float64 }

func (m Mark) since(start Mark) sample {
	return sample{m.calls - start.calls, (m.at.Sub(start.at) - (m.idle - start.idle)).Seconds()}
}

func (a *Adaptive) mark(now time.Time) Mark {
	m := a.total
	m.at = now
	return m
}

// QPS returns the present rate in calls a second, or zero if there is no limit.
func (a *Adaptive) QPS(now time.Time) float64 {
	if a.estimate == 0 {
		return 0
	}
	x := max(min(a.steps, now.Sub(a.climb).Seconds()/a.step()), 0) / a.horizon
	return max(a.estimate*(1-margin+margin*x*x*x), a.MinQPS)
}

// step returns the least seconds between steps of the climb.
func (a *Adaptive) step() float64 { return max(stepTime.Seconds(), 0.4*a.lag) }

// Measured reports whether the rate rests on an estimate, and not on a guess.
func (a *Adaptive) Measured() bool { return a.evidence.calls > 0 }

// gap returns the time for some calls at the present rate.
func (a *Adaptive) gap(now time.Time, calls float64) time.Duration {
	if a.estimate == 0 {
		return 0
	}
	return duration(calls / a.QPS(now))
}

func (a *Adaptive) item() float64 { return max(a.size, 1) }

// turn returns the seconds that the estimate gives one item.
func (a *Adaptive) turn() float64 { return a.item() / a.estimate }

// ReadyAt returns the time of the next call, which may be in the past.
func (a *Adaptive) ReadyAt() time.Time {
	if a.estimate == 0 {
		return time.Time{}
	}
	return a.next
}

// Take counts the start of a call. One taken early is a debt that delays the next.
func (a *Adaptive) Take(now time.Time) {
	// Time in which nobody wanted to call says nothing of the limit.
	// During a closure it is the breaker that keeps calls away.
	if unused := now.Sub(a.next); a.estimate == 0 && (unused > lull || a.rounds.opened.at.IsZero()) {
		a.rounds = rounds{opened: a.mark(now)}
	} else if unused > lull && !a.rounds.shut() {
		a.total.idle += unused
	}
	if a.estimate > 0 {
		a.trail.add(a.mark(now), a.steps)
	}
	a.next = later(a.next, now.Add(-catchUp)).Add(a.gap(now, 1))
}

// Refund undoes a Take for a call that was not made.
func (a *Adaptive) Refund(now time.Time) {
	a.next = later(a.next.Add(-a.gap(now, 1)), now)
}

// Served counts a call that the upstream answered.
func (a *Adaptive) Served(started time.Time) {
	a.total.calls++
	// It was paid for before the refusal. But slow items have to stand in for the
	// many that will still be under way at the next one.
	if started.Before(a.anchor.at) && a.lag < max(lull.Seconds(), 4*a.turn()) {
		a.anchor.calls++
	}
}

// Finished counts an item that made some calls in some time, and met no refusal.
func (a *Adaptive) Finished(calls int, took time.Duration) {
	a.total.items++
	a.steps++
	a.noise.served()
	a.strikes, a.excuses, a.doubts = 0, 0, max(a.doubts-0.25, 0)
	a.size += (float64(calls) - a.size) / min(a.total.items, 8)
	a.lag += (took.Seconds() - a.lag) / min(a.total.items, 8)
}

// Credit counts items of one call each that were served before anything was being
// counted. It helps the first guess, and does nothing once there is a limit.
func (a *Adaptive) Credit(now, since time.Time, items int) {
	if a.estimate == 0 {
		a.rounds, a.next = rounds{opened: a.mark(since)}, now
		a.total.calls += float64(items)
		a.total.items += float64(items)
	}
}

// Refused puts off the next call, to let the upstream recover, and learns nothing
// yet: the fault may be the key's. Pass the result to Cut once it is known not to
// be. again says that the same key was also the last one refused.
func (a *Adaptive) Refused(now time.Time, again bool) Mark {
	if a.noise.explains() {
		return Mark{cuts: -1} // which Cut ignores
	}
	a.strikes++
	a.last = a.mark(now)
	if a.doubts++; a.doubts > 4 && a.Measured() { // too many for a few bad keys
		a.Cut(now, a.last)
		a.wary, again = 0, false
	}
	if again || a.Wary() && a.strikes == 1 {
		a.Refund(now) // another key will settle it sooner than a wait would
		return a.last
	}
	turns := 0.5
	if a.Measured() {
		turns = 2
	}
	skip := a.gap(now, turns*a.item())
	a.next, a.skipped = later(a.next, now.Add(skip)), 0
	if a.strikes == 1 { // after two in a row the wait was needed, whoever is excused later
		a.skipped = skip
	}
	return a.last
}

// Excuse records a refusal that seems to be a key's own fault. If that key is served
// after all, pass the result to Cut. again says that nothing has been served since
// the key was last refused.
func (a *Adaptive) Excuse(now time.Time, again bool) Mark {
	a.wary = a.total.items + 2*maxHorizon
	a.total.idle += a.skipped
	a.skipped = 0
	switch a.strikes++; {
	case a.strikes == 1 || !a.Measured():
		a.Refund(now)
	case again:
		// The keys may be blameless, and each be spending what the next needs. Leave
		// more room each time, and keep the limit.
		a.excuses++
		a.next = later(a.next, now.Add(duration(float64(min(a.excuses, 16))*a.turn())))
		a.steps, a.climb = 0, now
	}
	return a.mark(now)
}

// Wary reports whether a refusal has lately been excused.
func (a *Adaptive) Wary() bool { return a.total.items < a.wary }

// Cut learns from a refusal, unless a cut since then has already answered for it:
// workers that fail together count once. It reports whether it did.
func (a *Adaptive) Cut(now time.Time, refusal Mark) bool {
	if refusal.cuts != a.total.cuts {
		return false
	}
	if a.estimate == 0 {
		if a.rounds.opened.at.IsZero() {
			a.rounds.opened = refusal
		}
		// What came before was a burst, so the limit is only some part of its rate.
		run := refusal.since(a.rounds.opened)
		a.burst = run.calls
		a.estimate, a.horizon = max(firstGuess, run.calls/max(run.seconds, 1)/6), minHorizon
	} else {
		a.measure(refusal)
	}
	if a.anchor = refusal; a.last.at.After(refusal.at) && a.last.items == refusal.items {
		a.anchor = a.last
	}
	a.total.cuts++
	a.steps, a.climb, a.trail, a.skipped, a.doubts = 0, now, nil, 0, 0
	return true
}

// measure revises the estimate and the horizon.
func (a *Adaptive) measure(refusal Mark) {
	s := refusal.since(a.anchor)
	binding := (refusal.idle - a.anchor.idle).Seconds() < s.seconds // or a lower rate changed nothing
	// If more than a few items followed a long wait, the wait was not what it
	// took to earn them.
	if run := refusal.at.Sub(a.climb).Seconds(); refusal.items-a.anchor.items >= 3 && run > 0 {
		s.seconds = min(s.seconds, run*4/3)
	}
	if s.calls <= 0 || s.seconds <= 0 {
		return
	}
	a.noise.check(refusal, s.calls/s.seconds)
	a.burst = cmp.Or(a.burst, min(s.calls/2, 8*a.item())) // a start in an outage did not show it, and part of this was refill
	s.calls += a.item()                                   // the refused item used up most of its share
	if proven := a.trail.refill(refusal, a.burst+a.item()); proven > 1.1*s.calls/s.seconds {
		s.seconds = s.calls / proven
	}
	reached := a.QPS(refusal.at)

	if expected := a.estimate * s.seconds; math.Abs(s.calls-expected) <= a.item()+expected/4 {
		s = sample{s.calls + a.evidence.calls*3/4, s.seconds + a.evidence.seconds*3/4}
		a.horizon = min(a.horizon*4, max(a.horizon, maxHorizon))
	} else {
		a.horizon = min(a.horizon, maxHorizon) / 3
	}
	a.horizon = max(min(a.horizon, 4*s.calls/a.item()), minHorizon)
	estimate, restored := max(min(s.calls/s.seconds, 0.9*reached), a.MinQPS), false
	if a.Measured() && binding {
		estimate, restored = a.noise.revise(refusal, a.estimate, estimate)
	}
	if a.estimate, a.evidence = estimate, s; restored {
		a.horizon, a.evidence = minHorizon, sample{}
	}
}

// Blocked records a refusal that began a breaker's cooldown, with its hint or zero.
// Only the first before Reopened cuts the rate. It returns how long to wait, at the
// least, before a probe is worth sending.
func (a *Adaptive) Blocked(now time.Time, hint time.Duration) time.Duration {
	r := &a.rounds
	if !r.shut() {
		if !a.noise.explains() {
			a.Cut(now, a.mark(now))
		}
		r.blocked = a.mark(now)
	}
	partly := a.total.calls > a.anchor.calls
	a.anchor, r.refusing = a.mark(now), now.Add(hint)
	age := now.Sub(r.blocked.at)
	switch {
	case partly && age > 0 && !r.regular:
		return age / 3 // the probe spent what had been saved up, and needed more
	case hint > 0:
		return 0
	}
	turn := duration(a.turn())
	return max(r.patience(a.anchor, a.turn()), min(turn+age, duration(4*a.turn())))
}

// Reopened records that the probe begun at the given time was served. The cooldown
// had ended at due.
func (a *Adaptive) Reopened(now, due, started time.Time) {
	r := &a.rounds
	if !r.shut() {
		return
	}
	if unused := started.Sub(due); unused > lull {
		a.total.idle += unused
	}
	lost := r.lost(a.turn())
	switch dear := lost > 3; {
	case !a.Measured():
		a.estimate = max(a.estimate, firstGuess*a.item())
	case dear && (!a.dear || lost > maxHorizon): // an outage, which proves nothing
		a.horizon, a.dear = min(a.horizon, 2*minHorizon), true
	default: // the dearer trips are, the rarer they have to be
		a.horizon, a.dear = max(a.horizon, 2*lost), dear
	}
	if pace, horizon := r.reopen(a.mark(started), a.turn()); pace > 0 {
		a.estimate, a.horizon, a.evidence = max(pace, a.MinQPS), horizon, sample{}
	}
	a.steps, a.climb = 0, now
}

// Relax lifts the limit if the rate has far outgrown it, or if it has gone untested
// for long. Call it from time to time.
func (a *Adaptive) Relax(now time.Time) {
	if a.estimate == 0 || a.rounds.shut() {
		return
	}
	calm := now.Sub(a.climb)
	outgrown := calm > time.Minute && a.QPS(now) > 50*a.estimate
	if outgrown || calm > max(5*time.Minute, duration(10*max(a.horizon, maxHorizon)*a.turn())) {
		a.Reset()
	}
}

// Reset forgets what has been learned.
func (a *Adaptive) Reset() {
	*a = Adaptive{MinQPS: a.MinQPS, total: Mark{cuts: a.total.cuts + 1}}
}

// Estimate returns the limit as estimated or guessed, in calls a second, and about
// how long the rate takes to climb back to it. Both are zero if there is no limit.
func (a *Adaptive) Estimate() (qps float64, climb time.Duration) {
	if a.estimate == 0 {
		return 0, 0
	}
	return a.estimate, duration(a.horizon * max(a.turn(), a.step()))
}

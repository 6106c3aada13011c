// Package law learns the rate that an upstream allows, from the calls that start
// and the calls that are refused. It reads no clock, and knows nothing of keys.
//
// It has four rules:
//
//   - Measure (window.go). A refusal shows that the upstream has nothing left. So the
//     calls served between two refusals, over the time between them, are a rate that it
//     can keep up.
//   - Climb (estimate.go). After each cut the rate stays at that estimate for a horizon,
//     and then rises ever faster until it meets the limit again.
//   - Tell noise from a limit (noise.go). A limit never refuses calls that are sent at a
//     rate it has kept up. If they are refused all the same, that share of refusals is
//     noise, and it is tolerated.
//   - Try again at once (trial.go). A limit never serves a call that comes straight after
//     a refusal. If that is served all the same, the rate has fallen for nothing.
//
// The law counts in items, so that it behaves alike at any rate. An item is the calls
// that one piece of work makes.
package law

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

const (
	// firstGuess, in items a second, is where a climb starts with no estimate.
	firstGuess = 4
	// minStep is the least time that a step of the climb takes, so that at thousands
	// of items a second it does not outrun the answers. Slow answers lengthen it.
	minStep = 100 * time.Millisecond
	// maxSize is the most calls that count as one item, and sizeMemory the number of items
	// that their average size covers.
	maxSize, sizeMemory = 10, 8
	// burst is the number of items that may go at once after a lull.
	burst = 2
	// maxRest is the most items' time that is left free after a refusal.
	maxRest = 8
	// restedItems is the items' time after which no upstream is still in debt from a refusal.
	restedItems = 6
	// longHold, in items, is a breaker's hold after which the estimate deserves no long horizon.
	longHold = 12
	// doubtBoost is the factor by which an estimate rises when it turns out to be unfounded.
	doubtBoost = 1.5
	// A guess is dropped after shortCalm with no refusal. A measured rate is dropped after
	// longCalm, or after the time of untested items if that is longer.
	shortCalm, longCalm, untested = time.Minute, 5 * time.Minute, 10 * maxHorizon
)

// Law is the learned rate of one upstream or tenant. The zero value has no limit.
// Use ReadyAt and Take for every call, and then Served, Refused or Refund.
type Law struct {
	minQPS float64

	estimate estimate
	window   window
	noise    noise
	trials   trials

	size float64       // calls in an item, on average
	lag  time.Duration // from the start of a call to its refusal, on average

	calls int       // started so far
	last  time.Time // when the latest of them did
	next  time.Time // when the next may start
	steps float64   // items started since the climb began
	began time.Time // when it began

	cut     int       // the last call that started before the latest rest
	refused time.Time // when the latest refusal came
	run     int       // rests in a row that ended in a refusal
	extra   float64   // items' time that a rest has lately needed beyond one
}

// Mark identifies a call to the law.
type Mark struct {
	at    time.Time
	call  int
	idle  time.Duration // the law's total when it started
	safe  bool          // whether it was sent at a rate that the upstream has kept up
	soon  bool          // whether it came too soon after a refusal for a limit to serve it
	trial bool          // whether it took no token
}

// Limited reports whether there is a rate.
func (l *Law) Limited() bool { return l.estimate.qps > 0 }

// Measured reports whether the rate rests on a measurement, and not on a guess.
func (l *Law) Measured() bool { return l.estimate.measured() }

// WellFounded reports whether the measurement covers more calls than a run of luck would.
func (l *Law) WellFounded() bool { return l.estimate.wellFounded(l.item()) }

// Noise returns the share of calls that is refused at any rate.
func (l *Law) Noise() float64 { return l.noise.share() }

// QPS returns the present rate in calls a second, or zero if there is no limit.
func (l *Law) QPS(now time.Time) float64 {
	switch {
	case !l.Limited():
		return 0
	case l.calls < l.noise.testUntil:
		return max(l.noise.safeQPS, l.minQPS)
	}
	return max(l.estimate.qps*l.estimate.multiple(l.progress(now)), l.minQPS)
}

// Estimate returns the limit as estimated or guessed, in calls a second, and about
// how long the rate stays near it. Both are zero if there is no limit.
func (l *Law) Estimate() (qps float64, horizon time.Duration) {
	e := l.estimate
	if e.qps == 0 {
		return 0, 0
	}
	return e.qps, times.Seconds(max(e.horizon, minHorizon) * max(l.item()/e.qps, l.step().Seconds()))
}

// ReadyAt returns the time of the next call, which may be in the past.
func (l *Law) ReadyAt() time.Time {
	if !l.Limited() || l.trials.due {
		return time.Time{}
	}
	return l.next
}

// SetMinQPS sets the lowest rate learned, in calls a second.
func (l *Law) SetMinQPS(now time.Time, qps float64) {
	raised := qps > max(l.minQPS, l.QPS(now))
	l.minQPS = qps
	if raised {
		l.next = times.Sooner(l.next, now.Add(l.gap(now, 1)))
	}
}

// progress returns the steps that the climb has gone.
func (l *Law) progress(now time.Time) float64 {
	return max(min(l.steps, float64(now.Sub(l.began))/float64(l.step())), 0)
}

func (l *Law) step() time.Duration { return max(minStep, l.lag/2) }

func (l *Law) item() float64 { return max(l.size, 1) }

// gap returns the time that some calls take at the present rate.
func (l *Law) gap(now time.Time, calls float64) time.Duration {
	if !l.Limited() {
		return 0
	}
	return times.Seconds(calls / l.QPS(now))
}

// Take counts the start of a call. With steady set, a refusal would waste much work, so a
// well-measured rate does not climb.
func (l *Law) Take(now time.Time, steady bool) Mark {
	trial := l.trials.due && now.Before(l.next) && l.soon(now)
	l.trials.due = false
	if trial {
		return l.takeTrial(now)
	}
	if steady && l.estimate.evidence.calls >= trusted && l.Noise() < 2*lightNoise {
		l.steps = 0
	}
	qps, gap := l.QPS(now), l.gap(now, 1)
	switch {
	case l.calls < l.noise.testUntil:
		l.restart(now)
	case now.Sub(l.next) < max(gap, times.CatchUp): // a rate that holds nothing back is not put to the test
		l.steps = min(l.steps, l.progress(now)+1) + 1/l.item()
	}
	l.calls++
	m := l.Mark(now)
	m.safe = l.noise.take(l.safe(now, qps))
	m.soon = l.soon(now)
	l.last = now
	credit := max(l.gap(now, (burst-1)*l.item()), times.CatchUp)
	l.next = times.Later(l.next, now.Add(-credit)).Add(gap)
	return m
}

// safe reports whether a call that starts now, at the given rate, is one that a limit would serve.
func (l *Law) safe(now time.Time, qps float64) bool {
	n := &l.noise
	if l.run > 0 && n.best*now.Sub(l.last).Seconds() >= restedItems*l.item() {
		return qps > 0
	}
	// Just after a refusal the upstream may be in debt, or busy with calls from before.
	settled := float64(l.calls-l.cut) > l.item() && now.Sub(l.refused) > l.lag || l.Noise() > 0
	return settled && qps > 0 && qps <= max(n.safeQPS, min(n.best, l.estimate.qps))
}

// Mark returns a mark for a call that started at the given time with no Take.
func (l *Law) Mark(started time.Time) Mark {
	return Mark{at: started, call: l.calls, idle: l.window.idle}
}

// Served counts a call that shows that its item is served.
func (l *Law) Served(now time.Time, m Mark) {
	l.window.serve(m)
	l.trials.serve()
	if m.soon {
		l.disprove(now)
	}
	// Light noise cannot have made a well-founded estimate fall far.
	if l.noise.confirm(m) && (l.Noise() >= lightNoise || !l.WellFounded()) {
		l.Doubt(now)
	}
}

// Finished counts an item that made some calls and was not refused.
func (l *Law) Finished(calls int) {
	size := min(float64(calls), maxSize)
	if l.size == 0 {
		l.size = size
		if l.estimate.qps == firstGuess { // it was made before the size was known
			l.estimate.qps *= l.item()
		}
	}
	l.size += (size - l.size) / sizeMemory
}

// Refund counts a call that says nothing of the limit, because it was not made or somebody
// else answers for its refusal, and gives its token back.
func (l *Law) Refund(now time.Time, m Mark) {
	l.window.lose(m)
	l.noise.discard(m)
	if !m.trial {
		l.next = times.Later(l.next.Add(-l.gap(now, 1)), now)
	}
}

// Lesson is what the law made of a refusal.
type Lesson int

// The lessons.
const (
	Noise Lesson = iota // it is within what the upstream refuses at any rate
	Noted               // it may be a limit, and has not changed the estimate
	Cut                 // it has changed the estimate
)

// Refused learns from a refusal. partial says that the call stands for a whole item, which may
// have been served in part.
func (l *Law) Refused(now time.Time, m Mark, partial bool) Lesson {
	l.refused = now
	l.trials.refuse(m)
	l.lag += (now.Sub(m.at) - l.lag) / 2
	switch {
	case l.noise.explains(m, l.calls):
		l.window.lose(m)
		return Noise
	case m.call <= l.cut && l.Limited(): // workers that fail together count once
		l.window.straggle(m, l.step())
		return Noted
	case l.window.slack(m):
		l.window.open(m)
		return Noted
	}
	lesson := Noted
	if s, ok := l.window.close(m, l.item(), l.step()); ok {
		if partial {
			s.wasted = waste * float64(s.refusals)
		}
		l.review(s)
		before := l.estimate
		l.estimate = l.estimate.revise(now, s, climb{l.QPS(now), l.progress(now)}, l.item(), l.Noise())
		l.estimate.qps = max(l.estimate.qps, l.minQPS)
		l.noise.test(l.estimate, before, s, l.item(), l.calls)
		lesson = Cut
	}
	if l.Limited() {
		l.rest(now, m)
		l.trials.due = !m.soon && l.trials.wanted() && l.soon(now)
	}
	return lesson
}

// rest leaves the upstream time to recover, and begins a new climb. Some upstreams charge for
// a refusal, so the rest doubles while it proves too short, and the next starts out longer.
func (l *Law) rest(now time.Time, m Mark) {
	// A longer rest fades once it is not needed. If as many rests in a row as outage end in a
	// refusal, no rest would have been long enough, so the next need not start out longer.
	const fading, outage = 0.8, 4
	if float64(m.call-l.cut) > l.item() {
		if l.run > 0 && l.run < outage && l.Measured() {
			l.extra = min(2*l.extra+1, maxRest)
		} else {
			l.extra *= fading
		}
		l.run = 0
	} else {
		l.run = min(l.run+1, outage)
	}
	l.cut = l.calls
	l.restart(now)
	items := min((1+l.extra)*float64(int(1)<<l.run), maxRest)
	l.next = times.Later(l.next, now.Add(times.Seconds(items*l.item()/l.estimate.qps)))
}

func (l *Law) restart(now time.Time) {
	l.steps = 0
	l.began = now
}

// Pause says that a breaker holds all calls until the given time. They resume on a climb, from
// the estimate or else from a guess.
func (l *Law) Pause(now, until time.Time) {
	if !l.Limited() {
		l.estimate = estimate{qps: max(firstGuess*l.item(), l.minQPS)}
		l.cut = l.calls
	}
	// A long hold shows that the upstream has changed, or that its limit is no rate.
	if l.window.pause(now, until) > l.gap(now, longHold*l.item()) {
		l.estimate.horizon = min(l.estimate.horizon, minHorizon)
	}
	l.noise.pause()
	l.restart(until)
}

// Resume says that the breaker has closed.
func (l *Law) Resume(now time.Time) {
	l.window.resume(now)
	l.noise.pauses = 0
	l.next = times.Later(l.next, now)
	l.restart(now)
}

// Presume says that of the calls under way when a breaker opened, some were served after all,
// within the given time. With nothing measured yet, that is a better guess than any other.
func (l *Law) Presume(served, refused int, took time.Duration) {
	if l.Limited() && !l.Measured() {
		l.estimate.qps = max(l.estimate.qps, float64(served)/max(took, minStep).Seconds()/2)
		l.noise.presume(float64(served), float64(refused), l.item(), l.calls)
	}
}

// Doubt says that the latest refusals had another cause than a limit. The estimate becomes a
// guess, which is soon left behind.
func (l *Law) Doubt(now time.Time) {
	l.window.open(Mark{})
	if l.Limited() {
		l.estimate = l.estimate.guess(l.estimate.qps * doubtBoost)
		l.run, l.extra = 0, 0
		l.restart(now)
		l.next = times.Sooner(l.next, now.Add(l.gap(now, 1)))
	}
}

// Relax lifts the limit if it has gone untested for long. Call it from time to time.
func (l *Law) Relax(now time.Time) {
	calm := now.Sub(l.began)
	guess := !l.Measured() || l.estimate.multiple(l.progress(now)) > outgrown
	if l.Limited() && (guess && calm > shortCalm && now.After(l.next) ||
		calm > max(longCalm, times.Seconds(untested*l.item()/l.estimate.qps))) {
		l.Lift()
	}
	if !l.Limited() && now.Sub(l.refused) > longCalm {
		l.noise = noise{}
		l.trials = trials{}
	}
}

// Lift forgets the rate.
func (l *Law) Lift() {
	l.estimate = estimate{}
	l.trials.due = false
	l.trials.servedQPS = 0
	l.window = window{idle: l.window.idle}
	l.noise.safeQPS, l.noise.best, l.noise.testUntil = 0, 0, 0
	l.next = time.Time{}
	l.run, l.extra = 0, 0
}

// Package law learns the rate that an upstream allows, from the calls that start
// and the calls that are refused. It reads no clock, and knows nothing of keys or
// breakers.
//
// It has three rules, one to a file:
//
//   - Measure (estimate.go). A refusal shows that the upstream has nothing left. So
//     the calls served between two refusals, over the time between them, are its limit.
//   - Climb (law.go). After each cut the rate stays just under the estimate for a
//     horizon, and then rises ever faster until it meets the limit again.
//   - Test a fall (noise.go). If the estimate keeps falling, a few calls go at half
//     of it. A limit serves them all. Refusals among them are noise: the fall is
//     undone, and that share of refusals is tolerated.
//
// Horizons count items, so that the law behaves alike at any rate. An item is the
// calls that one piece of work makes.
package law

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

const (
	// margin is how far under the estimate a climb starts.
	margin = 0.025
	// steepness is the factor by which the climb gains on the margin in each horizon.
	// It is high so that a limit that was lifted is soon left behind.
	steepness = 16
	// outgrown is the multiple of the estimate beyond which the rate means nothing.
	outgrown = 32
	// firstGuess, in items a second, is where a climb starts with no estimate.
	firstGuess = 4
	// minStep is the least time that a step of the climb takes, so that at thousands
	// of items a second it does not outrun the answers. Slow answers lengthen it.
	minStep = 100 * time.Millisecond
	// maxSize is the most calls that count as one item.
	maxSize = 10
	// memory is the number of items that the running averages cover.
	memory = 8
	// The rate is dropped after a calm of this length if it is outgrown, or else of that.
	shortCalm, longCalm = time.Minute, 5 * time.Minute
)

// Law is the learned rate of one upstream or tenant. The zero value has no limit.
// Use ReadyAt and Take for every call, and then Served, Refused or Discard.
type Law struct {
	minQPS float64

	estimate estimate
	noise    noise

	size float64       // calls in an item, on average
	lag  time.Duration // from the start of a call to its refusal, on average

	next                  time.Time // when the next call may start
	steps                 float64   // items started since the climb began
	began                 time.Time // when it began
	pausedAt, pausedUntil time.Time
	paused                bool
	flight                Mark
	survivors, fallen     float64
	refused               time.Time // when the latest refusal came

	calls int           // started so far
	slack time.Duration // so far, in which fewer calls started than the rate allowed

	window window
	cut    int // the last call started before the latest cut
}

// window is the calls since the refusal that the next measurement counts from.
type window struct {
	from           Mark
	lost           float64 // calls that were not served
	slowed, paused time.Duration
	wanted         bool
	refusals       int
	served         int  // items that are known to have been
	held           bool // whether a breaker opened after one of those
}

// Mark is a reading of the law's totals at the start of a call.
type Mark struct {
	at    time.Time
	call  int
	slack time.Duration
}

// QPS returns the present rate in calls a second, or zero if there is no limit.
func (l *Law) QPS(now time.Time) float64 {
	if l.estimate.qps == 0 {
		return 0
	}
	return max(l.estimate.qps*l.estimate.climb(l.progress(now)), l.minQPS)
}

// Limited reports whether there is a rate.
func (l *Law) Limited() bool { return l.estimate.qps > 0 }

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
	if l.estimate.qps == 0 {
		return 0
	}
	return times.Seconds(calls / l.QPS(now))
}

// Estimate returns the limit as estimated or guessed, in calls a second, and about
// how long the rate takes to climb back to it. Both are zero if there is no limit.
func (l *Law) Estimate() (qps float64, horizon time.Duration) {
	e := l.estimate
	if e.qps == 0 {
		return 0, 0
	}
	return e.qps, times.Seconds(max(e.horizon, minHorizon) * max(l.item()/e.qps, l.step().Seconds()))
}

// Measured reports whether the rate rests on a measurement, and not on a guess.
func (l *Law) Measured() bool { return l.estimate.measured() }

// Noise returns the share of calls that may well be refused at any rate.
func (l *Law) Noise() float64 {
	if l.calls <= l.noise.trial.last && l.calls > 0 {
		return max(l.noise.share(), 0.4)
	}
	return l.noise.share()
}

// ReadyAt returns the time of the next call, which may be in the past.
func (l *Law) ReadyAt() time.Time {
	if l.estimate.qps == 0 {
		return time.Time{}
	}
	return l.next
}

// Take counts the start of a call. With steady set, a refusal would waste much
// work, so a well-measured rate does not climb.
func (l *Law) Take(now time.Time, steady bool) Mark {
	l.calls++
	m := l.Mark(now)
	if steady && l.estimate.evidence.calls >= trusted && l.noise.share() == 0 {
		l.steps = 0
	}
	gap := l.gap(now, 1)
	if slow := l.noise.take(l.calls); slow > 0 {
		slowGap := max(gap, times.Seconds(1/max(slow, l.minQPS)))
		l.window.slowed += slowGap - gap
		gap = slowGap
		l.restart(now)
	} else if now.Sub(l.next) < max(gap, times.CatchUp) { // a rate that holds nothing back is not tested
		l.steps = min(l.steps, l.progress(now)+1) + 1/l.item()
	}
	l.next = times.Later(l.next, now.Add(-times.CatchUp)).Add(gap)
	return m
}

// Mark returns a mark for a call that started at the given time with no Take.
func (l *Law) Mark(started time.Time) Mark {
	return Mark{at: started, call: l.calls, slack: l.slack}
}

// Idle says that nobody had a call to make from the given time until now.
func (l *Law) Idle(since, now time.Time) {
	l.slack += max(now.Sub(times.Later(since, l.next)), 0)
}

// Wanted says that the time since the last refusal was spent waiting, and not idle.
func (l *Law) Wanted() { l.window.wanted = true }

// Served counts a call that shows that its item is served.
func (l *Law) Served(now time.Time, m Mark) {
	if l.noise.settle(m.call) {
		l.Doubt(now)
	}
	if m.at.After(l.pausedAt) && m.call > l.window.from.call {
		l.window.served++
	} else if !m.at.After(l.pausedAt) && !m.at.Before(l.flight.at) && !l.Measured() && l.Limited() {
		// It was under way beside the calls that opened the breaker, so the upstream is not as
		// empty as they made it look.
		l.survivors++
		l.estimate.qps = max(l.estimate.qps, l.survivors/now.Sub(l.flight.at).Seconds()*flightShare)
		if l.survivors >= 3 && 3*l.survivors >= l.fallen {
			l.noise.presume(l.survivors, l.fallen, l.item(), l.calls)
		}
	}
}

var flightShare = 0.5

// Finished counts an item that made some calls and was not refused.
func (l *Law) Finished(calls int) {
	if l.size == 0 {
		l.size = min(float64(calls), maxSize)
		if !l.Measured() && l.estimate.qps == firstGuess {
			l.estimate.qps *= l.item()
		}
	}
	l.size += (min(float64(calls), maxSize) - l.size) / memory
}

// Discard counts a call that says nothing of the limit, because it was not made or
// somebody else answers for its refusal.
func (l *Law) Discard(m Mark) {
	l.noise.trial.discarded |= l.noise.trial.bit(m.call) &^ l.noise.trial.refused
	if m.call > l.window.from.call {
		l.window.lost++
	}
}

// Refund discards a call that was not made, and gives its token back.
func (l *Law) Refund(now time.Time, m Mark) {
	l.Discard(m)
	l.next = times.Later(l.next.Add(-l.gap(now, 1)), now)
}

// Lesson is what the law made of a refusal.
type Lesson int

// The lessons.
const (
	Noise Lesson = iota // it is within what the upstream refuses at any rate
	Noted               // it may be a limit, and changed nothing yet
	Cut                 // it cut the rate
)

// Refused learns from a refusal.
func (l *Law) Refused(now time.Time, m Mark) Lesson {
	l.refused = now
	l.lag += (now.Sub(m.at) - l.lag) / 2
	if l.noise.explains(m.call, l.calls) && !l.noise.stale(l.calls) {
		l.Discard(m)
		return Noise
	}
	if !m.at.After(l.pausedAt) {
		l.fallen++
	}
	w, e := &l.window, l.estimate
	s := l.since(m)
	straggler := m.call <= l.cut && l.Limited() // workers that fail together cut once
	lull := !w.wanted && s.slack > s.seconds/5 && !straggler
	if w.from.at.IsZero() || lull || w.served == 0 && (straggler || l.paused && !w.wanted) && m.call > w.from.call {
		*w = window{from: m}
		if lull {
			l.restart(now)
		}
		return Noted
	}
	l.Discard(m)
	if straggler {
		return Noted
	}
	w.refusals++
	noise, elapsed := l.noise.share(), s.seconds
	if w.wanted {
		s.slack = 0
	}
	if !w.held && !w.wanted {
		s.slack += w.paused.Seconds()
	}
	s.slack += w.slowed.Seconds()
	s = s.busy(e.qps * (1 - noise))
	enough := s.calls >= fewItems*l.item() && s.seconds >= 2*l.step().Seconds() || (w.held || w.wanted) && w.refusals >= manyRefusals && s.calls > 0
	if !enough {
		if !l.Limited() {
			return Noted
		}
		l.lower(now)
		return Noted
	}
	sending := l.QPS(now)
	if !l.Limited() {
		sending = (s.calls + w.lost) / s.seconds
	}
	served := s.calls
	s.calls += wasted * min(float64(w.refusals), served)
	*w = window{from: m}
	l.estimate = e.revise(s, l.progress(now), l.item(), noise)
	if l.estimate.measured() {
		l.noise.watch(l.estimate, e, sending, served, elapsed, l.item(), l.calls)
	}
	return l.lower(now)
}

var manyRefusals, wasted = 6, 0.5

// lower begins a climb from the estimate, and leaves the upstream an item's time to recover.
func (l *Law) lower(now time.Time) Lesson {
	skips := skip
	if !l.Measured() {
		skips = skip0
	}
	l.estimate.qps = max(l.estimate.qps, l.minQPS)
	l.cut = l.calls
	l.restart(now)
	l.next = times.Later(l.next, now.Add(l.gap(now, l.item()*skips)))
	return Cut
}

var skip, skip0 = 2.0, 1.5

// since returns what was served from the anchor up to a refused call.
func (l *Law) since(m Mark) sample {
	return sample{
		calls:   max(float64(m.call-l.window.from.call-1)-l.window.lost, 0),
		seconds: max(m.at.Sub(l.window.from.at).Seconds(), 0),
		slack:   max(m.slack-l.window.from.slack, 0).Seconds(),
	}
}

func (l *Law) restart(now time.Time) {
	l.steps = 0
	l.began = now
}

// Pause says that all calls are held for now. They resume on a climb, from the
// estimate or else from a guess.
func (l *Law) Pause(now, until time.Time, first Mark, refused int) {
	l.noise.abandon()
	if !l.paused {
		l.paused, l.pausedAt, l.flight, l.survivors = true, now, first, 0
		l.fallen = float64(refused)
		l.window.held = l.window.served > 0 && l.Limited()
		if !l.window.held {
			l.window.served = 0
		}
	}
	if !l.Limited() {
		l.estimate = estimate{qps: max(firstGuess*l.item(), l.minQPS)}
		l.cut = l.calls
	}
	// A long hold shows that the upstream has changed, or that its limit is no rate.
	if until.Sub(l.pausedAt) > l.gap(now, longHold*l.item()) {
		l.estimate.horizon = min(l.estimate.horizon, minHorizon)
	}
	l.pausedUntil = until
	l.restart(until)
}

// Resume says that a pause is over.
func (l *Law) Resume(now time.Time) {
	if l.paused {
		took := max(times.Sooner(now, l.pausedUntil).Sub(times.Later(l.window.from.at, l.pausedAt)), 0)
		if now.Before(l.pausedUntil) {
			l.window.slowed += took
		} else {
			l.window.paused += took
		}
	}
	l.paused = false
	l.restart(now)
}

// Doubt undoes the latest fall of the estimate, which had another cause than a limit.
func (l *Law) Doubt(now time.Time) {
	if l.estimate.qps > 0 {
		l.estimate = estimate{qps: max(l.estimate.qps, l.noise.peak, l.noise.undo)}
		l.window = window{}
		l.restart(now)
		l.next = times.Sooner(l.next, now.Add(l.gap(now, 1)))
	}
}

// Relax lifts the limit if the rate has far outgrown it, or if it has gone untested
// for long. Call it from time to time.
func (l *Law) Relax(now time.Time) {
	calm := now.Sub(l.began)
	if l.estimate.qps > 0 && (calm > shortCalm && (!l.estimate.measured() || l.estimate.climb(l.progress(now)) > outgrown) && now.Sub(l.next) > 0 ||
		calm > max(longCalm, times.Seconds(untested*l.item()/l.estimate.qps))) {
		l.Lift()
	}
	if l.estimate.qps == 0 && now.Sub(l.refused) > longCalm {
		l.noise = noise{}
	}
}

// Lift forgets the rate.
func (l *Law) Lift() {
	l.noise.abandon()
	l.noise.peak, l.noise.undo = 0, 0
	l.estimate, l.window, l.next = estimate{}, window{}, time.Time{}
	l.Resume(l.began)
}

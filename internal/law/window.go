package law

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

const (
	// fewItems is the least that a measurement rests on, unless manyRefusals come first and
	// open a breaker again. Then the limit is far under the rate.
	fewItems, manyRefusals = 4, 6
	// maxIdle is the share of a window that may be idle. Low demand is no evidence of a limit.
	maxIdle = 0.2
)

// sample is the calls served in some time.
type sample struct {
	calls, seconds float64
	refusals       int
	// wasted is what the refused items are taken to have used.
	wasted float64
	// padding is time before those seconds, in which the upstream may or may not have saved up.
	padding float64
}

func (s sample) rate() float64 { return s.calls / s.seconds }

// safe returns a rate that the upstream has surely kept up. One call may have been saved up before.
func (s sample) safe() float64 { return max(s.calls-1, s.calls/2) / (s.seconds + s.padding) }

// window is the calls since the refusal that the next measurement counts from. It counts starts,
// so it need not wait for slow work: a call is taken to be served until it is known not to be.
type window struct {
	from     Mark
	first    time.Time // when the first of the calls that were refused with it started
	lost     int       // calls that were not served
	refusals int       // those of them that may be a limit's doing
	served   int       // items that are known to have been served

	cooldown time.Duration // that passed before the first of those
	relapsed bool          // whether a breaker has opened since
	wanted   bool          // whether the idle time was spent waiting to call

	// These outlast a window.
	idle                  time.Duration // so far, in which nobody had a call to make
	pausedAt, pausedUntil time.Time     // the breaker's hold, while there is one
}

// Idle says that nobody had a call to make from the given time until now.
func (l *Law) Idle(since, now time.Time) {
	idle := max(now.Sub(times.Later(since, l.next)), 0)
	l.window.idle += idle
	if idle > shortCalm+l.gap(now, fewItems*l.item()) { // the upstream may have changed meanwhile
		l.estimate = l.estimate.guess(l.estimate.qps)
	}
}

// Wanted says that the time since the last refusal was spent waiting to call, and not idle.
func (l *Law) Wanted() { l.window.wanted = true }

func (w *window) open(from Mark) {
	*w = window{from: from, first: from.at, idle: w.idle, pausedAt: w.pausedAt, pausedUntil: w.pausedUntil}
}

func (w *window) serve(m Mark) {
	if m.call > w.from.call {
		w.served++
	}
}

func (w *window) lose(m Mark) {
	if m.call > w.from.call {
		w.lost++
	}
}

// straggle takes the refusal of a call that was under way at the last one. The window begins
// after such a burst. But at thousands of calls a second some are always under way, so a burst
// lasts for two steps at most.
func (w *window) straggle(m Mark, step time.Duration) {
	if first := w.first; w.served == 0 && m.call > w.from.call && (first.IsZero() || m.at.Sub(first) < 2*step) {
		w.open(m)
		w.first = times.Sooner(first, m.at)
	} else {
		w.lose(m)
	}
}

// slack reports whether a burst or a lull came before a refused call, so that there is nothing
// to measure.
func (w *window) slack(m Mark) bool {
	return w.from.at.IsZero() || !w.wanted && float64(m.idle-w.from.idle) > maxIdle*float64(m.at.Sub(w.from.at))
}

// close takes a refusal. If the window has enough to go by, it returns that and begins anew.
func (w *window) close(m Mark, item float64, step time.Duration) (s sample, ok bool) {
	if !w.pausedAt.IsZero() && !w.relapsed && !w.wanted { // a refused probe
		w.open(m)
		return s, false
	}
	s = sample{calls: float64(m.call - w.from.call - 1 - w.lost), seconds: m.at.Sub(w.from.at).Seconds()}
	w.lose(m)
	w.refusals++
	s.refusals = w.refusals
	stuck := w.relapsed || w.wanted || w.refusals >= 2*manyRefusals // the last if there is no breaker
	if !stuck {
		s.padding = w.cooldown.Seconds()
		s.seconds -= s.padding
	}
	// Calls that start together would pass for a rate, so the window has to last a while too.
	if s.seconds < 2*step.Seconds() || s.calls < fewItems*item && !(stuck && w.refusals >= manyRefusals && s.calls > 0) {
		return s, false
	}
	w.open(m)
	return s, true
}

// pause returns how long the breaker's hold will have lasted.
func (w *window) pause(now, until time.Time) time.Duration {
	if w.pausedAt.IsZero() {
		w.pausedAt = now
		w.relapsed = w.served > 0 && w.cooldown > 0 || w.relapsed
	}
	w.pausedUntil = until
	return until.Sub(w.pausedAt)
}

func (w *window) resume(now time.Time) {
	if !w.pausedAt.IsZero() {
		w.cooldown += max(times.Sooner(now, w.pausedUntil).Sub(times.Later(w.from.at, w.pausedAt)), 1)
		w.pausedAt = time.Time{}
	}
}

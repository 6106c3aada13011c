package pacing

import (
	"math"
	"time"
)

type rounds struct {
	opened   Mark
	blocked  Mark
	refusing time.Time

	quota   float64
	period  time.Duration
	due     time.Time
	regular bool
}

func (r *rounds) long(turn float64) bool {
	return r.refusing.Sub(r.blocked.at).Seconds() > max(3*turn, 1)
}

func (r *rounds) repeats(now Mark) bool {
	return now.items-r.opened.items >= fewest && math.Abs(now.calls-r.opened.calls-r.quota) <= 0.25*r.quota
}

func (r *rounds) patience(now Mark, turn float64) time.Duration {
	age := now.at.Sub(r.blocked.at)
	switch {
	case r.repeats(now) && (r.regular && age > 0 || r.long(turn)):
		return max(r.due.Sub(now.at), now.at.Sub(r.due)/3, r.period/30)
	case now.items > r.opened.items && age > r.blocked.at.Sub(r.opened.at):
		return time.Duration(float64(age) * share)
	}
	return age / 20
}

func (r *rounds) reopen(now Mark, turn float64) (limit, horizon float64) {
	repeats := r.repeats(now)
	foreseen := repeats && !now.at.Before(r.due)
	if !r.long(turn) && !foreseen {
		r.blocked = Mark{}
		return 0, 0
	}
	calls, items := now.calls-r.opened.calls, now.items-r.opened.items
	period, shut := r.refusing.Sub(r.opened.at), r.refusing
	if foreseen && shut.Before(r.due) {
		period, shut = r.period-r.period/50, r.due
	} else if foreseen {
		period = max(period, r.period)
	}
	run := r.blocked.since(r.opened)
	switch {
	case repeats:
		limit, horizon = max(8*calls/period.Seconds(), firstGuess), max(items, minHorizon)
	case r.quota > 0 && items > 4 && run.seconds > 0:
		limit, horizon = 0.9*calls/run.seconds, max(4*items, maxHorizon)
	}
	*r = rounds{opened: now, quota: calls, period: period, due: shut.Add(period), regular: repeats}
	return limit, horizon
}

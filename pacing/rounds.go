package pacing

import (
	"math"
	"time"
)

type rounds struct {
	opened   Mark
	blocked  Mark
	refusing time.Time

	quota  float64
	period time.Duration
	due    time.Time
}

func (r *rounds) long(turn float64) bool {
	return r.refusing.Sub(r.blocked.at).Seconds() > max(3*turn, 1)
}

func (r *rounds) repeats(now Mark) bool {
	return r.quota > 0 && math.Abs(now.calls-r.opened.calls-r.quota) <= 0.25*r.quota
}

func (r *rounds) patience(now Mark, turn float64) time.Duration {
	age := now.at.Sub(r.blocked.at)
	switch {
	case r.long(turn) && r.repeats(now):
		return max(r.due.Sub(now.at), now.at.Sub(r.due)/3, r.period/30)
	case now.items > r.opened.items && age > r.blocked.at.Sub(r.opened.at):
		return age / 5
	}
	return age / 20
}

func (r *rounds) reopen(now Mark, turn float64) (limit, horizon float64) {
	if !r.long(turn) {
		r.blocked = Mark{}
		return 0, 0
	}
	calls, items := now.calls-r.opened.calls, now.items-r.opened.items
	period := r.refusing.Sub(r.opened.at)
	run := r.blocked.since(r.opened)
	switch {
	case r.repeats(now):
		limit, horizon = max(8*calls/period.Seconds(), firstGuess), max(items, minHorizon)
	case r.quota > 0 && items > 4 && run.seconds > 0:
		limit, horizon = 0.9*calls/run.seconds, max(4*items, maxHorizon)
	}
	*r = rounds{opened: now, quota: calls, period: period, due: r.refusing.Add(period)}
	return limit, horizon
}

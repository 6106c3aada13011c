package pacing

import (
	"math"
	"time"
)

var (
	firstGuess = 2.0
	margin     = 0.05
	minHorizon = 2.0
	maxHorizon = 30.0
	stepTime   = 200 * time.Millisecond
	lull       = time.Second
	catchUp    = 10 * time.Millisecond
)

// Adaptive learns the rate that an upstream allows.
type Adaptive struct {
	Min float64

	limit   float64
	horizon float64
	steps   float64
	climb   time.Time
	next    time.Time

	total  Mark
	anchor Mark
	pool   sample
	rounds rounds
}

// Mark is a moment at which the upstream refused.
type Mark struct {
	at           time.Time
	calls, items float64
	idle         time.Duration
	cycle        int
}

type sample struct{ calls, seconds float64 }

func (m Mark) since(start Mark) sample {
	return sample{m.calls - start.calls, (m.at.Sub(start.at) - (m.idle - start.idle)).Seconds()}
}

func (a *Adaptive) QPS(now time.Time) float64 {
	if a.limit == 0 {
		return 0
	}
	x := max(min(a.steps, float64(now.Sub(a.climb))/float64(stepTime)), 0) / a.horizon
	return max(a.limit*(1-margin+margin*x*x*x), a.Min)
}

func (a *Adaptive) gap(now time.Time) time.Duration {
	if a.limit == 0 {
		return 0
	}
	return duration(1 / a.QPS(now))
}

func (a *Adaptive) cost() float64 { return max(a.total.calls/max(a.total.items, 1), 1) }

func (a *Adaptive) ReadyAt() time.Time {
	if a.limit == 0 {
		return time.Time{}
	}
	return a.next
}

func (a *Adaptive) Take(now time.Time) {
	if unused := now.Sub(a.next); unused > lull {
		if a.limit == 0 {
			a.rounds = rounds{opened: a.Mark(now)}
		} else {
			a.total.idle += unused
		}
	}
	a.next = later(a.next, now.Add(-catchUp)).Add(a.gap(now))
}

func (a *Adaptive) Refund(now time.Time) { a.next = a.next.Add(-a.gap(now)) }

func (a *Adaptive) Served(started time.Time) {
	a.total.calls++
	if started.Before(a.anchor.at) {
		a.anchor.calls++
	}
}

func (a *Adaptive) Finished() {
	a.total.items++
	a.steps++
}

func (a *Adaptive) Credit(now, since time.Time, items int) {
	if a.limit == 0 {
		a.rounds = rounds{opened: a.Mark(since)}
		a.total.calls += float64(items)
		a.total.items += float64(items)
		a.next = now
	}
}

func (a *Adaptive) Mark(now time.Time) Mark {
	m := a.total
	m.at = now
	return m
}

func (a *Adaptive) Refused(now time.Time) Mark {
	a.next = later(a.next, now.Add(time.Duration(1.5*a.cost()*float64(a.gap(now)))))
	return a.Mark(now)
}

func (a *Adaptive) Cut(now time.Time, m Mark) bool {
	if m.cycle != a.total.cycle {
		return false
	}
	if a.limit == 0 {
		run := m.since(a.rounds.opened)
		a.limit = max(firstGuess, run.calls/max(run.seconds, 1)/4)
		a.horizon, a.pool = minHorizon, sample{}
	} else if s := m.since(a.anchor); s.calls > 0 && s.seconds > 0 {
		s.calls += a.cost() / 2
		expected := a.limit * s.seconds
		if math.Abs(s.calls-expected) <= a.cost()+0.15*expected {
			a.horizon = min(a.horizon*2.5, max(a.horizon, maxHorizon))
			s = sample{s.calls + a.pool.calls/2, s.seconds + a.pool.seconds/2}
		} else {
			a.horizon = max(min(a.horizon, maxHorizon)/2.5, minHorizon)
		}
		a.pool = s
		a.limit = max(min(s.calls/s.seconds, a.QPS(m.at)), a.Min)
	}
	a.total.cycle++
	a.anchor, a.steps, a.climb = m, 0, now
	return true
}

// Blocked records.
func (a *Adaptive) Blocked(now time.Time, hint time.Duration) time.Duration {
	if a.rounds.blocked.at.IsZero() {
		a.Cut(now, a.Mark(now))
		a.rounds.blocked = a.Mark(now)
	}
	a.anchor = a.Mark(now)
	a.rounds.refusing = now.Add(hint)
	if hint > 0 {
		return 0
	}
	return a.rounds.patience(a.Mark(now), a.cost()/a.limit)
}

func (a *Adaptive) Hold(until time.Time) { a.next = later(a.next, until) }

func (a *Adaptive) Reopened(now, started time.Time) {
	if a.rounds.blocked.at.IsZero() {
		return
	}
	if limit, horizon := a.rounds.reopen(a.Mark(started), a.cost()/a.limit); limit > 0 {
		a.limit, a.horizon, a.pool = max(limit, a.Min), horizon, sample{}
	}
	a.steps, a.climb = 0, now
}

func (a *Adaptive) Relax(now time.Time) {
	if a.limit == 0 || !a.rounds.blocked.at.IsZero() {
		return
	}
	calm := now.Sub(a.climb)
	outgrown := calm > time.Minute && a.QPS(now) > 50*a.limit
	if outgrown || calm > max(5*time.Minute, duration(10*max(a.horizon, maxHorizon)*a.cost()/a.limit)) {
		*a = Adaptive{Min: a.Min, total: Mark{cycle: a.total.cycle + 1}}
	}
}

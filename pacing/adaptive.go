package pacing

import (
	"math"
	"time"
)

const (
	stepTime = 200 * time.Millisecond
	lull     = time.Second
	catchUp  = 10 * time.Millisecond
)

type Adaptive struct {
	Min float64

	limit   float64
	horizon float64
	steps   float64
	climb   time.Time
	next    time.Time
	size    float64
	strikes int
	excused bool

	total        Mark
	anchor, last Mark
	pool         sample
	rounds       rounds
}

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

func (a *Adaptive) progress(now time.Time) float64 {
	return max(min(a.steps, float64(now.Sub(a.climb))/float64(stepTime)), 0) / a.horizon
}

func (a *Adaptive) curve(x float64) float64 {
	return max(a.limit*(1-margin+margin*math.Pow(x, power)), a.Min)
}

func (a *Adaptive) QPS(now time.Time) float64 {
	if a.limit == 0 {
		return 0
	}
	return a.curve(a.progress(now))
}

func (a *Adaptive) gap(now time.Time) time.Duration {
	if a.limit == 0 {
		return 0
	}
	return duration(1 / a.QPS(now))
}

func (a *Adaptive) cost() float64 { return max(a.size, 1) }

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

func (a *Adaptive) Refund(now time.Time) { a.next = later(a.next.Add(-a.gap(now)), now) }

func (a *Adaptive) Served(started time.Time) {
	a.total.calls++
	if started.Before(a.anchor.at) {
		a.anchor.calls++
	}
}

func (a *Adaptive) Finished(calls int) {
	a.total.items++
	a.steps++
	a.strikes = 0
	a.size += (float64(calls) - a.size) / min(a.total.items, 8)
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
	a.last = a.Mark(now)
	skip := skip1
	if a.strikes++; a.strikes > 1 {
		skip = skip2
	}
	if a.excused && a.strikes == 1 || a.pool.calls == 0 && skip0 < 0.1 {
		a.Refund(now)
		return a.last
	} else if a.pool.calls == 0 {
		skip = skip0
	}
	a.next = later(a.next, now.Add(time.Duration(skip*a.cost()*float64(a.gap(now)))))
	return a.Mark(now)
}

func (a *Adaptive) Excused() bool  { return a.excused }
func (a *Adaptive) Excuse()        { a.excused = true }
func (a *Adaptive) Measured() bool { return a.pool.calls > 0 }

func (a *Adaptive) Cut(now time.Time, m Mark) bool {
	if m.cycle != a.total.cycle {
		return false
	}
	if a.limit == 0 {
		run := m.since(a.rounds.opened)
		a.limit = max(firstGuess, run.calls/max(run.seconds, 1)*firstShare)
		a.horizon, a.pool = minHorizon, sample{}
	} else if s := m.since(a.anchor); s.calls > 0 && s.seconds > 0 {
		if run := m.at.Sub(a.climb).Seconds(); m.items-a.anchor.items >= few && run > 0 {
			s.seconds = min(s.seconds, run*stretch)
		}
		x := a.progress(m.at)
		reached := a.curve(x)
		s.calls += a.cost() * bonus
		expected := a.limit * s.seconds
		if math.Abs(s.calls-expected) <= a.cost()+tol*expected {
			a.horizon = min(a.horizon*grow, max(a.horizon, maxHorizon))
			s.calls *= math.Pow(min(max(reached*s.seconds/s.calls, 1), 4), back2)
			s = sample{s.calls + a.pool.calls*keep, s.seconds + a.pool.seconds*keep}
		} else if s.calls < expected {
			a.horizon = max(min(a.horizon, maxHorizon)/shrinkDown, midHorizon)
		} else {
			a.horizon = max(min(a.horizon, maxHorizon)/shrink, midHorizon)
			s.calls *= math.Pow(min(max(reached*s.seconds/s.calls, 1), 4), back)
		}
		a.pool = s
		a.limit = max(min(s.calls/s.seconds, reached*cutTo), a.Min, a.limit/deepest)
	}
	a.total.cycle++
	a.excused = false
	if a.last.at.After(m.at) && a.last.items == m.items {
		m = a.last
	}
	a.anchor, a.steps, a.climb = m, 0, now
	a.next = later(a.next, m.at.Add(duration(rest*a.cost()/a.limit)))
	return true
}

func (a *Adaptive) Blocked(now time.Time, hint time.Duration) time.Duration {
	if a.rounds.blocked.at.IsZero() {
		a.Cut(now, a.Mark(now))
		a.rounds.blocked = a.Mark(now)
	}
	partial := a.total.calls > a.anchor.calls
	a.anchor = a.Mark(now)
	a.rounds.refusing = now.Add(hint)
	turn := a.cost() / a.limit
	age := now.Sub(a.rounds.blocked.at)
	if partial && age > 0 && !a.rounds.regular {
		return time.Duration(float64(age) * partialShare)
	}
	if hint > 0 {
		return 0
	}
	return max(a.rounds.patience(a.Mark(now), turn), min(duration(turn*firstProbe)+age, duration(turn*probeTurns)))
}

func (a *Adaptive) Hold(until time.Time) { a.next = later(a.next, until) }

func (a *Adaptive) Reopened(now, started time.Time) {
	if a.rounds.blocked.at.IsZero() {
		return
	}
	turn := a.cost() / a.limit
	lost := a.rounds.refusing.Sub(a.rounds.blocked.at).Seconds() / turn
	if a.pool.calls > 0 {
		a.horizon = max(a.horizon, min(lost*costH, 2*maxHorizon))
	}
	if limit, horizon := a.rounds.reopen(a.Mark(started), turn); limit > 0 {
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
		a.Reset()
	}
}

func (m Mark) Stale(a *Adaptive) bool { return m.cycle != a.total.cycle }

// Plan returns what has been learned, for other replicas to follow from start.
func (a *Adaptive) Plan(start time.Time) Plan {
	if a.limit == 0 {
		return Plan{Start: start}
	}
	return Plan{QPS: a.limit, Start: start, Climb: duration(a.horizon * max(a.cost()/a.limit, stepTime.Seconds()))}
}

// Reset forgets what has been learned.
func (a *Adaptive) Reset() {
	*a = Adaptive{Min: a.Min, total: Mark{cycle: a.total.cycle + 1}}
}

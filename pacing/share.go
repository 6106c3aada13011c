package pacing

import (
	"math"
	"math/rand/v2"
	"time"
)

// Plan is a rate that any number of replicas can follow without knowing of each
// other. It starts just under QPS, is back at QPS after Climb, and then grows
// ever faster, so the share of a replica that has gone returns by itself.
type Plan struct {
	// QPS is the rate of each replica.
	QPS   float64
	Start time.Time
	Climb time.Duration
}

const (
	shortestClimb = 5 * time.Second
	// outgrown is the number of climbs after which a plan limits nothing.
	outgrown = 5
)

func (p Plan) at(t time.Time) float64 {
	x := min(max(float64(t.Sub(p.Start))/float64(p.Climb), 0), 2*outgrown)
	return p.QPS * (0.9 + 0.1*(math.Pow(8, x)-1)/7)
}

// walk follows the plan from a time until it has given the turns or reached the
// end, and returns where it stopped and the turns given.
func (p Plan) walk(from, end time.Time, turns float64) (time.Time, float64) {
	t, given := later(from, p.Start), 0.0
	for t.Before(end) {
		step := end.Sub(t)
		if t.Sub(p.Start)/p.Climb < 2*outgrown {
			step = min(step, p.Climb/16)
		}
		qps := p.at(t.Add(step / 2))
		if given+qps*step.Seconds() >= turns {
			return t.Add(duration((turns - given) / qps)), turns
		}
		t, given = t.Add(step), given+qps*step.Seconds()
	}
	return t, given
}

// Share is one replica's part in a [Plan].
type Share struct {
	// MaxWait bounds the wait for a turn, whatever a plan says. Zero means no bound.
	MaxWait time.Duration

	plan    Plan
	refused time.Time // the refusal that led to the plan
	next    time.Time
}

// Follow starts on a plan that was made after a refusal at the given time. A
// replica keeps its place in the rotation, or takes a random one, so that
// replicas do not move in step.
func (s *Share) Follow(now, refused time.Time, p Plan) {
	var owed float64
	if s.Active(now) {
		_, owed = s.plan.walk(now, s.next, math.Inf(1))
	}
	if owed == 0 {
		owed = rand.Float64()
	}
	p.Climb = max(p.Climb, shortestClimb)
	s.plan, s.refused = p, refused
	s.advance(now, now, owed)
}

func (s *Share) advance(now, from time.Time, turns float64) {
	wait := s.MaxWait
	if wait == 0 {
		wait = forever
	}
	s.next, _ = s.plan.walk(from, now.Add(wait), turns)
}

// Revise returns the plan to follow from start on, after a refusal now. The
// upstream was exhausted then and at the last refusal, so what the old plan
// allowed in between, on average, is each replica's share of the limit.
func (s *Share) Revise(now, start time.Time) Plan {
	old := s.plan
	_, turns := old.walk(old.Start, now, math.Inf(1))
	average := turns / now.Sub(s.refused).Seconds()
	p := Plan{QPS: old.QPS / 8, Start: start, Climb: old.Climb * 2 / 3}
	if average > p.QPS {
		p.QPS = min(average, 4*old.QPS)
	}
	// A refusal when it was expected confirms the rate, so it is tested less often.
	if x := float64(now.Sub(old.Start)) / float64(old.Climb); x > 0.7 && x < 2.2 {
		p.Climb = min(old.Climb*3/2, duration(maxHorizon/p.QPS))
	}
	return p
}

// Covers reports whether work begun at the given time ran under the plan.
func (s *Share) Covers(started time.Time) bool { return !started.Before(s.plan.Start) }

// Active reports whether a plan is being followed and has not been outgrown.
func (s *Share) Active(now time.Time) bool {
	return s.plan.QPS > 0 && now.Sub(s.plan.Start)/outgrown < s.plan.Climb
}

// QPS returns the present rate, or zero if there is no limit.
func (s *Share) QPS(now time.Time) float64 {
	if !s.Active(now) {
		return 0
	}
	return s.plan.at(now)
}

// ReadyAt returns the time of the next turn, which may be in the past.
func (s *Share) ReadyAt() time.Time { return s.next }

// Take uses the next turn. One taken early is a debt that delays later turns.
func (s *Share) Take(now time.Time) {
	if s.Active(now) {
		s.advance(now, later(s.next, now.Add(-catchUp)), 1)
	}
}

// Refund gives back a turn that was taken and not used.
func (s *Share) Refund(now time.Time) {
	if s.Active(now) {
		s.next = later(s.next.Add(-duration(1/s.plan.at(now))), s.plan.Start)
	}
}

// Plan returns the plan being followed.
func (s *Share) Plan() Plan { return s.plan }

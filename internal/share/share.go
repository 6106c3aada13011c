// Package share paces one replica by a plan that the replicas have agreed on through a
// Lease. It only keeps accounts, and its zero values hold nothing back.
package share

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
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
	// margin is how far under its rate a plan starts.
	margin        = 0.025
	shortestClimb = 4 * time.Second
	longestClimb  = 36 // tokens
	// outgrown is the number of climbs after which a plan limits nothing.
	outgrown = 5
	// shelfLife is how long a plan is kept by a replica with nothing to send.
	shelfLife = 10 * time.Minute
	// lull is how long a token has to go unused for the plan to stand still.
	lull = time.Second
)

// gap returns the time that some tokens take at a rate.
func gap(tokens, qps float64) time.Duration { return times.Seconds(tokens / qps) }

// climbs returns how far the plan has got.
func (p Plan) climbs(t time.Time) float64 {
	return min(max(float64(t.Sub(p.Start))/float64(p.Climb), 0), 2*outgrown)
}

func (p Plan) at(t time.Time) float64 {
	return p.QPS * (1 - margin + margin*(math.Pow(8, p.climbs(t))-1)/7)
}

// walk follows the plan from a time until it has given the tokens or reached the
// end, and returns where it stopped and the tokens given.
func (p Plan) walk(from, end time.Time, tokens float64) (time.Time, float64) {
	t, given := times.Later(from, p.Start), 0.0
	for t.Before(end) {
		step := end.Sub(t)
		if p.climbs(t) < 2*outgrown {
			step = min(step, p.Climb/16)
		}
		qps := p.at(t.Add(step / 2))
		if given+qps*step.Seconds() >= tokens {
			return t.Add(gap(tokens-given, qps)), tokens
		}
		t, given = t.Add(step), given+qps*step.Seconds()
	}
	return t, given
}

// Share is one replica's part in a [Plan]. The plan stands still for a replica
// that has nothing to send, so a standby takes over at the rate that it heard.
type Share struct {
	maxWait time.Duration // for a call, whatever a plan says; zero means no bound
	plan    Plan
	refused time.Time // the refusal that led to the plan
	expires time.Time
	next    time.Time
}

// Follow starts on a plan that was made after a refusal at the given time. A
// replica keeps its place in the rotation, or takes a random one, so that
// replicas do not move in step.
func (s *Share) Follow(now, refused time.Time, p Plan, random *rand.Rand) {
	var owed float64
	if s.Active(now) {
		_, owed = s.plan.walk(now, s.next, math.Inf(1))
	}
	if owed == 0 {
		owed = random.Float64()
	}
	p.Climb = min(max(p.Climb, shortestClimb), times.Forever/outgrown)
	s.plan, s.refused, s.expires = p, refused, p.Start.Add(max(shelfLife, outgrown*p.Climb))
	s.advance(now, now, owed)
}

// Limits are what a replica accepts of a plan.
type Limits struct {
	MaxHold, MaxWait time.Duration // before it starts, and for any call
	MinQPS           float64
}

// Apply returns as much of p as is within the limits.
func (l Limits) Apply(now time.Time, p Plan) Plan {
	if last := now.Add(l.MaxHold); p.Start.After(last) {
		p.Start = last
	}
	p.QPS, p.Climb = max(p.QPS, l.MinQPS), min(p.Climb, max(l.MaxWait, shortestClimb))
	return p
}

// Limit cuts the plan being followed to the limits, and keeps later waits to them.
func (s *Share) Limit(now time.Time, l Limits, random *rand.Rand) {
	tighter := l.MaxWait < s.maxWait
	s.maxWait = l.MaxWait
	if p := l.Apply(now, s.plan); s.Active(now) && (tighter || p != s.plan) {
		s.Follow(now, s.refused, p, random)
	}
}

func (s *Share) advance(now, from time.Time, tokens float64) {
	wait := s.maxWait
	if wait == 0 {
		wait = times.Forever
	}
	s.next, _ = s.plan.walk(from, now.Add(wait), tokens)
}

// clock returns the time on the plan, which stops in a lull.
func (s *Share) clock(now time.Time) time.Time {
	if stop := s.next.Add(lull); now.After(stop) {
		return stop
	}
	return now
}

// Revise returns the plan to follow from start on, after a refusal now. The
// upstream was exhausted then and at the last refusal, so what the old plan
// allowed in between, on average, is each replica's share of the limit.
func (s *Share) Revise(now, start time.Time) Plan {
	old, now := s.plan, s.clock(now)
	_, tokens := old.walk(old.Start, now, math.Inf(1))

	// Replicas bunch up by chance, so a rate that has held for long keeps its weight.
	weight := 2 * (old.Climb - shortestClimb).Seconds()
	qps := (tokens + weight*old.at(old.Start)) / max(now.Sub(s.refused).Seconds()+weight, times.CatchUp.Seconds())
	x := old.climbs(now)
	if x > 1 { // a small bucket overflows while the rate is low, so the average is too
		qps = math.Pow(qps, 0.7) * math.Pow(old.at(now), 0.3)
	}
	p := Plan{QPS: min(max(qps, old.QPS/4), old.QPS*4), Start: start, Climb: old.Climb * 2 / 3}
	// A refusal about when it was expected confirms the rate, which is tested less often.
	if x > 0.15 && x < 2.5 && p.QPS > 0.7*old.QPS {
		p.Climb = min(old.Climb/5*6, gap(longestClimb, p.QPS))
	}
	return p
}

// Plan returns the plan being followed.
func (s *Share) Plan() Plan { return s.plan }

// Active reports whether a plan is being followed, and has been neither outgrown
// nor kept too long.
func (s *Share) Active(now time.Time) bool {
	return now.Before(s.expires) && s.plan.climbs(s.clock(now)) < outgrown
}

// QPS returns the present rate, or zero if there is no limit.
func (s *Share) QPS(now time.Time) float64 {
	if !s.Active(now) {
		return 0
	}
	return s.plan.at(s.clock(now))
}

// ReadyAt returns the time of the next call, which may be in the past.
func (s *Share) ReadyAt() time.Time { return s.next }

// Take counts the start of a call. One taken early is a debt that delays the next.
func (s *Share) Take(now time.Time) {
	if !s.Active(now) {
		return
	}
	idle := now.Sub(s.clock(now))
	s.plan.Start, s.refused = s.plan.Start.Add(idle), s.refused.Add(idle)
	s.advance(now, times.Later(s.next, now.Add(-times.CatchUp)), 1)
}

// Refund undoes a Take for a call that was not made.
func (s *Share) Refund(now time.Time) {
	if s.Active(now) {
		s.next = times.Later(s.next.Add(-gap(1, s.QPS(now))), times.Later(s.plan.Start, now))
	}
}

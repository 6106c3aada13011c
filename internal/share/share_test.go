package share

import (
	"math/rand/v2"
	"testing"
	"time"
)

var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

const (
	qps   = 10
	climb = 10 * time.Second
)

func following(seed uint64) *Share {
	s := &Share{}
	s.Follow(epoch, epoch, Plan{QPS: qps, Start: epoch, Climb: climb}, rand.New(rand.NewPCG(seed, 0)))
	return s
}

// busy takes every token until the given time after the epoch, and returns that time.
func busy(s *Share, d time.Duration) time.Time {
	end := epoch.Add(d)
	for s.Active(s.ReadyAt()) && s.ReadyAt().Before(end) {
		s.Take(s.ReadyAt())
	}
	return end
}

func TestTheRateOverTime(t *testing.T) {
	for _, c := range []struct {
		why        string
		busy, idle time.Duration
		low, high  float64
	}{
		{why: "it starts just under the rate that was refused", low: 9.5, high: 9.9},
		{why: "it is back after one climb", busy: climb, low: 9.99, high: 10.01},
		{why: "it then grows fast, to take up a dead replica's share", busy: 3 * climb, low: 20, high: 40},
		{why: "in the end it limits nothing", busy: 6 * climb},
		{why: "it stands still for a standby", idle: 5 * time.Minute, low: 9.5, high: 9.9},
		{why: "but not for ever", idle: 11 * time.Minute},
	} {
		s := following(1)
		if got := s.QPS(busy(s, c.busy).Add(c.idle)); got < c.low || got > c.high {
			t.Errorf("%s: got %v, want from %v to %v", c.why, got, c.low, c.high)
		}
	}
}

func TestTheGapToTheNextToken(t *testing.T) {
	const token = time.Second / qps
	for _, c := range []struct {
		why    string
		idle   time.Duration
		then   func(*Share, time.Time)
		tokens time.Duration
	}{
		{"a call costs a token", 0, func(s *Share, now time.Time) { s.Take(now) }, 1},
		{"one taken early is a debt", 0, func(s *Share, now time.Time) { s.Take(now); s.Take(now) }, 2},
		{"a refund undoes it", 0, func(s *Share, now time.Time) { s.Take(now); s.Refund(now) }, 0},
		{"a lull saves up no burst and no climb", time.Minute, func(s *Share, now time.Time) { s.Take(now) }, 1},
		{"a new plan keeps the replica's place", 0, func(s *Share, now time.Time) {
			s.Take(now)
			s.Take(now)
			s.Follow(now, now, Plan{QPS: qps, Start: now, Climb: climb}, rand.New(rand.NewPCG(2, 0)))
		}, 2},
	} {
		s := following(1)
		now := s.ReadyAt().Add(c.idle)
		c.then(s, now)
		if got := s.ReadyAt().Sub(now); (got - c.tokens*token).Abs() > token/5 {
			t.Errorf("%s: got %v, want about %v", c.why, got, c.tokens*token)
		}
	}
}

func TestReplicasDoNotMoveInStep(t *testing.T) {
	if a, b := following(1).ReadyAt(), following(2).ReadyAt(); a.Equal(b) {
		t.Errorf("both start at %v", a)
	}
}

func TestRevise(t *testing.T) {
	for _, c := range []struct {
		why       string
		refused   time.Duration
		low, high float64
		slower    bool // whether the next climb is longer
	}{
		{why: "a refusal when it was expected confirms the rate", refused: climb / 2, low: 9.5, high: 10, slower: true},
		{why: "a late one shows room, which is sought sooner next time", refused: 3 * climb, low: 13, high: 25},
		{why: "no refusal raises it more than fourfold", refused: 49 * climb / 10, low: 4 * qps, high: 4 * qps},
	} {
		// The rate is low enough for the climb not to be cut to its longest in tokens.
		const scale = 5
		s := &Share{}
		s.Follow(epoch, epoch, Plan{QPS: qps / scale, Start: epoch, Climb: climb}, rand.New(rand.NewPCG(1, 0)))
		now := busy(s, c.refused)
		p := s.Revise(now, now)
		if got := p.QPS * scale; got < c.low || got > c.high || p.Climb > climb != c.slower {
			t.Errorf("%s: got %v after a climb of %v", c.why, got, p.Climb)
		}
	}
}

func TestLimitsBoundAPlanFromElsewhere(t *testing.T) {
	for _, c := range []struct {
		why    string
		plan   Plan
		limits Limits
	}{
		{"a late start", Plan{QPS: qps, Start: epoch.Add(time.Hour)}, Limits{MaxHold: time.Second, MaxWait: time.Hour}},
		{"a rate under the floor", Plan{QPS: 1e-9, Start: epoch, Climb: time.Hour}, Limits{MaxWait: time.Hour, MinQPS: 1}},
		{"a long gap between calls", Plan{QPS: 1e-9, Start: epoch, Climb: time.Hour}, Limits{MaxWait: time.Second}},
	} {
		s, random := &Share{}, rand.New(rand.NewPCG(1, 0))
		s.Follow(epoch, epoch, c.plan, random)
		s.Limit(epoch, c.limits, random)
		if wait := s.ReadyAt().Sub(epoch); wait > 2*time.Second {
			t.Errorf("%s holds a call for %v", c.why, wait)
		}
	}
}

func TestAShareThatHasExpiredChargesNothing(t *testing.T) {
	s, later := following(1), epoch.Add(time.Hour)
	before := s.ReadyAt()
	if s.Take(later); !s.ReadyAt().Equal(before) || s.Active(later) {
		t.Errorf("the next call is due at %v, and active is %t", s.ReadyAt(), s.Active(later))
	}
}

package law

import "testing"

// safeCalls is a noise and the calls that it is sent, all at a safe rate.
type safeCalls struct {
	noise
	calls int
}

func (s *safeCalls) start() Mark {
	s.calls++
	return Mark{call: s.calls, safe: s.take(true)}
}

func (s *safeCalls) refuse(n int) {
	for range n {
		s.explains(s.start(), s.calls)
	}
}

func (s *safeCalls) serve(n int) {
	for range n {
		s.confirm(s.start())
	}
}

// refuseOneIn refuses the first of every so many calls, for some rounds.
func (s *safeCalls) refuseOneIn(calls, rounds int) {
	for range rounds {
		s.refuse(1)
		s.serve(calls - 1)
	}
}

func TestTheShareOfNoiseFollowsAChange(t *testing.T) {
	var s safeCalls
	s.refuseOneIn(2, 1000)
	s.refuseOneIn(4, 100)
	if share := s.share(); share < 0.2 || share > 0.3 {
		t.Errorf("the share is %.2f, where a quarter is refused", share)
	}
}

func TestLightNoiseIsNotDisprovedForAHeavyShareThatCameBefore(t *testing.T) {
	var s safeCalls
	s.refuseOneIn(2, 50)
	for _, calls := range []int{3, 4, 6, 8, 10} {
		for range 200 / calls {
			if s.refuseOneIn(calls, 1); s.share() < 0.5/float64(calls) {
				t.Fatalf("the share is %.2f, where one call in %d is refused", s.share(), calls)
			}
		}
	}
}

func TestCallsThatWereNotMadeDoNotDisproveNoise(t *testing.T) {
	var s safeCalls
	s.refuseOneIn(2, 20)
	before := s.share()
	for range 100 {
		s.discard(s.start())
	}
	if s.share() != before {
		t.Errorf("the share went from %.2f to %.2f", before, s.share())
	}
}

func TestARefusalCountsAsNoiseOnlyOnceALaterCallIsServed(t *testing.T) {
	var s safeCalls
	earlier := s.start()
	s.refuse(1)
	if s.confirm(earlier); s.share() > 0 {
		t.Error("an earlier call confirmed it")
	}
	if s.serve(1); !s.explains(s.start(), s.calls) {
		t.Error("a later call was served, and the next refusal is not tolerated")
	}
}

func TestARunOfRefusalsThatOpensABreakerCountsForLittle(t *testing.T) {
	for pauses, want := range map[int]float64{0: 10, 1: pausedRefusals, outagePauses: 0} {
		var s safeCalls
		s.refuse(10)
		for range pauses {
			s.pause()
		}
		if s.serve(1); s.refused != want {
			t.Errorf("after %d cooldowns, %v refusals count, want %v", pauses, s.refused, want)
		}
	}
}

func TestAYoungEstimateIsTestedIfThatIsCheapOrItIsFalling(t *testing.T) {
	young := func(qps float64) estimate { return estimate{qps: qps, evidence: sample{calls: 5, seconds: 5 / qps}} }
	for name, c := range map[string]struct {
		now, before estimate
		calls       int
	}{
		"fast":             {young(10), young(10), firstTest},
		"slow":             {young(0.1), young(0.1), 0},
		"slow and falling": {young(0.1), young(0.2), firstTest},
		"well founded":     {founded(10), founded(10), 0},
		"a guess":          {estimate{qps: 10}, young(10), 0},
	} {
		var n noise
		if n.test(c.now, c.before, young(c.now.qps).evidence, 1, 0); n.testUntil != c.calls {
			t.Errorf("%s: it is tested with %d calls, want %d", name, n.testUntil, c.calls)
		}
	}
}

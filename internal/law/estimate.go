package law

import "math"

const (
	// A horizon is the number of items after which a climb is back at the estimate.
	// It runs from minHorizon for a guess to maxHorizon when estimates agree.
	minHorizon, maxHorizon = 3, 48
	// horizonSeconds caps it in time too, or a slow limit that is lifted would be
	// found late. It does not take it under slowHorizon, or refusals would be frequent.
	horizonSeconds, slowHorizon = 30, 12
	// fewItems is the size of a sample that is too small to go by alone.
	fewItems = 4
	// trusted is the number of calls that an estimate has to rest on for long work to
	// stay under it.
	trusted = 16
	// longHold, in items, is a hold after which the estimate no longer deserves a long horizon.
	longHold = 12
	// untested, in items, is how long an estimate is kept with no refusal.
	untested = 10 * maxHorizon
	// tolerance is the share by which two measurements may differ and still agree.
	tolerance = 0.25
	// fading is the weight that earlier evidence keeps at each measurement.
	fading = 0.75
)

// sample is the calls served in some time. For slack seconds of that time, the
// caller sent less than it might have.
type sample struct{ calls, seconds, slack float64 }

func (s sample) plus(t sample) sample {
	return sample{s.calls + t.calls, s.seconds + t.seconds, s.slack + t.slack}
}

func (s sample) times(weight float64) sample {
	return sample{s.calls * weight, s.seconds * weight, s.slack * weight}
}

func (s sample) rate() float64 { return s.calls / s.seconds }

// estimate is what the law believes of the limit.
type estimate struct {
	qps      float64 // where a climb starts; zero if there is no limit
	horizon  float64
	evidence sample // empty for a guess
}

func (e estimate) measured() bool { return e.evidence.calls > 0 }

// climb returns the rate as a multiple of the estimate, after some steps.
func (e estimate) climb(steps float64) float64 {
	const farEnough = 60 // for any rate, and short of an overflow
	if !e.measured() {
		return math.Pow(growth, min(steps, farEnough))
	}
	horizons := min(steps/e.horizon, knee)
	beyond := min(steps-horizons*e.horizon, farEnough)
	return (1 - margin + margin*(math.Pow(steepness, horizons)-1)/(steepness-1)) * math.Pow(tail, beyond)
}

var growth, tail, knee, plausible, deepestCut = 1.3, 1.2, 2.0, 3.0, 8.0

// busy returns the sample without its slack. Low demand and the law's own waits are no evidence
// of a limit, so such time counts only as far as it agrees with the rate expected.
func (s sample) busy(expected float64) sample {
	seconds := s.seconds - s.slack
	if expected > 0 {
		seconds = min(max(s.calls/expected, seconds), s.seconds)
	}
	return sample{calls: s.calls, seconds: seconds, slack: s.slack}
}

func (e estimate) agrees(s sample, item, noise float64) bool {
	expected := e.qps * (1 - noise) * s.seconds
	return e.measured() && math.Abs(s.calls-expected) <= item+tolerance*expected
}

// revise returns the estimate after a measurement. item is the calls in an item, and noise
// the share of calls that is refused at any rate.
func (e estimate) revise(s sample, steps, item, noise float64) estimate {
	measured := s.rate() / (1 - noise)
	switch {
	case measured < e.qps/deepestCut:
		return estimate{qps: e.qps / deepestCut}
	case e.agrees(s, item, noise) && s.slack > item/measured:
		e.horizon *= 2
		e.evidence = e.evidence.times(2)
	case e.measured() && e.climb(steps)*e.qps > late*measured:
		if e.horizon <= 2*minHorizon {
			s.seconds /= math.Pow(e.climb(steps)*e.qps/measured, jump)
			s = s.times(fewItems * item / s.calls)
		}
		e.evidence = s
		e.horizon = min(e.horizon/4, 2*minHorizon)
	case !e.agrees(s, item, noise):
		e.evidence = s
		e.horizon = 2 * minHorizon
	case steps >= e.horizon:
		e.evidence = e.evidence.times(fading).plus(s)
		e.horizon *= 4
	default:
		e.evidence = e.evidence.times(min(fading, 2*s.calls/e.evidence.calls)).plus(s)
		e.horizon *= earlyFactor
	}
	e.qps = e.evidence.rate() / (1 - noise)
	longest := min(max(horizonSeconds*e.qps/item, slowHorizon), maxHorizon, hev*e.evidence.calls/item)
	if noise > 0 {
		longest = min(longest, slowHorizon)
	}
	e.horizon = max(min(e.horizon, longest), minHorizon)
	return e
}

var late, jump, earlyFactor, hev = 2.0, 0.33, 0.75, 1.0

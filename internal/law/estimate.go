package law

import (
	"math"
	"time"
)

// The shape of a climb.
const (
	// A horizon is the number of items for which a climb stays at the estimate. It runs from
	// minHorizon to maxHorizon as measurements agree.
	minHorizon, maxHorizon = 3, 48
	// It is also capped in time, by horizonTime or by horizonAge of the time that the limit has
	// held, so that one that is lifted is not found late. That cap stops at slowHorizon.
	horizonTime, horizonAge, slowHorizon = 30 * time.Second, 1.0 / 5, 14
	// margin is how far under the estimate a climb starts. The climb gains on that by steepness in
	// each horizon, and after knee horizons it grows by tail in each step.
	margin, steepness, knee, tail = 0.025, 16, 2, 1.12
	// growth is the factor by which a guess grows in each step.
	growth = 1.3
	// outgrown is the multiple of the estimate beyond which the rate means nothing.
	outgrown = 32
)

// How a measurement revises the estimate.
const (
	// fading is the weight that earlier measurements keep, and the factor by which the horizon
	// shrinks after a refusal that came early. After any other it grows by horizonGrowth.
	fading, horizonGrowth = 0.75, 3
	// differs is the factor beyond which two rates are not the same within chance.
	differs = 1.15
	// trusted, in calls or items, is the evidence that makes an estimate well founded.
	trusted = 16
	// waste is the share of an item that a refused one is taken to have used, where no guard has
	// counted its requests.
	waste = 0.5
	// maxPadding is the longest cooldown that is measured with the calls after it, as a multiple of
	// their time. After a longer one, nobody knows how much of it they needed.
	maxPadding = 1.5
	// steepestFall is the most that a sample of an item or two divides the estimate by. Its time may
	// have been spent in cooldowns, and would otherwise lead to longer ones.
	steepestFall = 8
	// With more than lightNoise, cooldowns by chance make measurements low. Then one of them takes
	// the rate down to noisyCut of what it was, and no further.
	lightNoise, noisyCut = 0.04, 0.6
	// A climb that reaches a multiple of its measurement has filled the upstream's bucket on the
	// way. The multiple is overshoot at maxHorizon, more at a shorter one, and guessOvershoot
	// for a guess. The next climb then starts up to maxBoost above the measurement.
	overshoot, guessOvershoot, maxBoost = 1.45, 6, 1.25
)

// estimate is what the law believes of the limit.
type estimate struct {
	qps      float64 // where a climb starts; zero if there is no limit
	horizon  float64
	evidence sample    // empty for a guess
	raised   bool      // whether it is a guess that has already been put above its measurement
	since    time.Time // when the limit was first measured
}

// climb is how a climb ended.
type climb struct {
	reached float64 // calls a second
	steps   float64
}

func (e estimate) measured() bool { return e.evidence.calls > 0 }

func (e estimate) wellFounded(item float64) bool { return e.evidence.calls >= trusted*item }

// guess returns an estimate that rests on nothing, and so is soon left behind.
func (e estimate) guess(qps float64) estimate {
	return estimate{qps: qps, raised: e.raised, since: e.since}
}

// multiple returns the rate as a multiple of the estimate, after some steps.
func (e estimate) multiple(steps float64) float64 {
	const farEnough = 60 // for any rate, and short of an overflow
	if !e.measured() {
		return math.Pow(growth, min(steps, farEnough))
	}
	horizons := min(steps/e.horizon, knee)
	beyond := min(steps-horizons*e.horizon, farEnough)
	return (1 - margin + margin*(math.Pow(steepness, horizons)-1)/(steepness-1)) * math.Pow(tail, beyond)
}

// revise returns the estimate after a measurement. item is the calls in an item, and noise the
// share of calls that is refused at any rate.
func (e estimate) revise(now time.Time, s sample, c climb, item, noise float64) estimate {
	if s.padding > maxPadding*s.seconds {
		if e.measured() {
			return e
		}
		return e.guess(s.rate() / 2)
	}
	scant := s.calls < 2*item && s.refusals >= manyRefusals
	s = sample{calls: s.calls + min(s.wasted, s.calls), seconds: s.seconds + s.padding, refusals: s.refusals}
	measured := s.rate() / (1 - noise)
	switch {
	case noise >= lightNoise && measured < noisyCut*e.qps:
		return e.guess(noisyCut * e.qps)
	case s.calls < 2*item && measured < e.qps/steepestFall:
		return e.guess(e.qps / steepestFall)
	case scant:
		return e.guess(measured)
	case !e.measured() && !e.raised && noise == 0 && c.reached > guessOvershoot*measured && s.refusals < manyRefusals/2:
		// The limit lies between the two, so go half way on a logarithmic scale. With noise, a climb
		// goes on past the limit, so the rate that it reached says nothing.
		e.raised = true
		return e.guess(math.Sqrt(measured * min(c.reached, outgrown*measured) / 2))
	}
	boost := e.weigh(s, c, measured, item)
	e.qps = boost * e.evidence.rate() / (1 - noise)
	e.raised = false
	if e.since.IsZero() {
		e.since = now
	}
	longest := max(horizonTime.Seconds(), horizonAge*now.Sub(e.since).Seconds()) * e.qps / item
	if noise > 0 { // then a cut may be by chance, and has to be cheap
		longest = 0
	}
	e.horizon = max(min(e.horizon, max(longest, slowHorizon), maxHorizon, e.evidence.calls/item), minHorizon)
	return e
}

// weigh adds a sample to the evidence and sets the horizon. It returns the multiple of the
// evidence's rate at which the next climb is to start.
func (e *estimate) weigh(s sample, c climb, measured, item float64) (boost float64) {
	boost = 1
	overflowed := c.reached > measured*overshoot*math.Sqrt(maxHorizon/e.horizon) && e.wellFounded(item) ||
		c.reached > 2*measured && measured > differs*e.qps
	switch {
	case !e.measured() || s.rate() < e.evidence.rate()/2:
		e.evidence = s
		e.horizon = s.calls / item / 2
	case overflowed:
		// What the upstream's bucket could not hold was not measured.
		boost = min(math.Sqrt(c.reached/measured/growth), max(measured/e.qps, maxBoost))
		e.evidence = s
		e.horizon = 2 * minHorizon
	default:
		weight := min(fading, max(s.calls, slowHorizon*item)/e.evidence.calls)
		e.evidence = sample{calls: e.evidence.calls*weight + s.calls, seconds: e.evidence.seconds*weight + s.seconds}
		if c.steps >= e.horizon || e.qps > differs*measured {
			e.horizon *= horizonGrowth
		} else {
			e.horizon *= fading
		}
	}
	return boost
}

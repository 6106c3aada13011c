package law

import (
	"testing"
	"time"
)

// founded returns an estimate of a rate that has been measured for long.
func founded(qps float64) estimate {
	return estimate{qps: qps, horizon: maxHorizon, evidence: sample{calls: 200, seconds: 200 / qps}, since: epoch}
}

func TestAGuessIsLeftBehindFarSoonerThanAMeasurement(t *testing.T) {
	if guess, measured := founded(10).guess(10).multiple(10), founded(10).multiple(10); guess < 10 || measured > 1 {
		t.Errorf("after ten steps a guess is at %.2f times its rate, and a measurement at %.2f", guess, measured)
	}
}

func TestADoubtfulSampleMovesTheEstimateOnlySoFar(t *testing.T) {
	const before = 10
	afterCooldown := sample{calls: 8, seconds: 2, padding: 60}
	for name, c := range map[string]struct {
		from     estimate
		sample   sample
		noise    float64
		qps      float64
		measured bool
	}{
		"a long cooldown, after a measurement": {founded(before), afterCooldown, 0, before, true},
		"a long cooldown, after a guess":       {estimate{qps: before}, afterCooldown, 0, afterCooldown.rate() / 2, false},
		"a fall under noise":                   {founded(before), sample{calls: 20, seconds: 20}, 0.2, noisyCut * before, false},
		"a steep fall on one call":             {founded(before), sample{calls: 1, seconds: 100}, 0, float64(before) / steepestFall, false},
		"one call among many refusals":         {founded(before), sample{calls: 1, seconds: 0.5, refusals: manyRefusals}, 0, 2, false},
	} {
		if e := c.from.revise(epoch, c.sample, climb{reached: before}, 1, c.noise); e.qps != c.qps || e.measured() != c.measured {
			t.Errorf("%s: got %+v, want %v a second and measured to be %t", name, e, c.qps, c.measured)
		}
	}
}

func TestAClimbThatFilledTheBucketStartsAgainAboveItsMeasurement(t *testing.T) {
	kept := sample{calls: 100, seconds: 10}
	for reached, above := range map[float64]bool{11: false, 30: true} {
		if e := founded(10).revise(epoch, kept, climb{reached, maxHorizon}, 1, 0); (e.qps > differs*kept.rate()) != above {
			t.Errorf("after a climb to %v, the next starts at %.2f", reached, e.qps)
		}
	}
}

func TestOnlyALimitThatHasHeldForLongWithNoNoiseGetsALongHorizon(t *testing.T) {
	const qps = 0.2
	for name, c := range map[string]struct {
		age   time.Duration
		noise float64
		long  bool
	}{
		"young": {time.Minute, 0, false},
		"old":   {time.Hour, 0, true},
		"noisy": {time.Hour, 0.02, false},
	} {
		kept, ended := sample{calls: 100, seconds: 100 / qps}, climb{qps, maxHorizon}
		e := estimate{}.revise(epoch, kept, ended, 1, 0)
		if e = e.revise(epoch.Add(c.age), kept, ended, 1, c.noise); (e.horizon > slowHorizon) != c.long {
			t.Errorf("%s: the horizon is %v", name, e.horizon)
		}
	}
}

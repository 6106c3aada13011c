package law

import (
	"math"
	"testing"
	"time"
)

// These tests cover how the law turns an estimate into the times of calls.

// pacedAt returns a law that has measured a rate, and has used up its burst at the epoch.
func pacedAt(qps float64) *Law {
	l := &Law{estimate: founded(qps)}
	l.restart(epoch)
	for !l.ReadyAt().After(epoch) {
		l.Take(epoch, false)
	}
	return l
}

func TestWithNoLimitThereIsNoRateWhateverTheMinimum(t *testing.T) {
	var l Law
	l.SetMinQPS(epoch, 5)
	if qps, horizon := l.Estimate(); l.QPS(epoch) != 0 || qps != 0 || horizon != 0 {
		t.Errorf("a rate of %v, and an estimate of %v for %v", l.QPS(epoch), qps, horizon)
	}
}

func TestRaisingTheMinimumShortensTheWaitAtOnce(t *testing.T) {
	l := pacedAt(0.01)
	if l.SetMinQPS(epoch, 1); l.ReadyAt().Sub(epoch) > time.Second {
		t.Errorf("the next call is due in %v", l.ReadyAt().Sub(epoch))
	}
}

func TestACallThatWasNotMadeGivesItsTokenBack(t *testing.T) {
	l := pacedAt(1)
	now := l.ReadyAt()
	if l.Refund(now, l.Take(now, false)); l.ReadyAt().Sub(now) > 10*time.Millisecond {
		t.Errorf("the next call is due in %v", l.ReadyAt().Sub(now))
	}
}

func TestTheClimbBeginsOnlyWhenATestIsOver(t *testing.T) {
	l := pacedAt(1)
	l.noise.safeQPS, l.noise.testUntil = 0.5, l.calls+3*maxHorizon
	for l.calls < l.noise.testUntil {
		l.Take(l.ReadyAt(), false)
	}
	if qps := l.QPS(l.ReadyAt()); qps > 1 {
		t.Errorf("it goes on at %.2f a second, above the estimate", qps)
	}
}

func TestACallAfterALongRestIsSafeAtAnyRate(t *testing.T) {
	for rest, safe := range map[time.Duration]bool{time.Second: false, restedItems * time.Second: true} {
		l := pacedAt(5)
		l.noise.best, l.run = 1, 1
		if m := l.Take(epoch.Add(rest), false); m.safe != safe {
			t.Errorf("after %v, safe is %t", rest, m.safe)
		}
	}
}

func TestTheFirstGuessIsInItemsOnceTheirSizeIsKnown(t *testing.T) {
	const size = 3
	var l Law
	l.Pause(epoch, epoch)
	l.Finished(size)
	if qps, _ := l.Estimate(); qps != firstGuess*size {
		t.Errorf("the guess is %v calls a second", qps)
	}
}

func TestARefusedItemWithNoGuardIsTakenToHaveUsedSomeOfTheLimit(t *testing.T) {
	for partial, want := range map[bool]float64{false: 1, true: 1.1} {
		l := Law{calls: 7}
		l.window.open(callAt(1, 0))
		l.Refused(epoch.Add(5*time.Second), callAt(7, 5*time.Second), partial)
		if qps, _ := l.Estimate(); math.Abs(qps-want) > 1e-9 {
			t.Errorf("partial is %t, and five calls in 5 s are %v a second", partial, qps)
		}
	}
}

func TestARestThatProvedTooShortMakesTheNextOneLonger(t *testing.T) {
	restAfter := func(refusalsInARow int) time.Duration {
		l := pacedAt(1)
		refuse := func() time.Duration {
			now := l.ReadyAt()
			l.rest(now, l.Take(now, false))
			return l.ReadyAt().Sub(now)
		}
		for range refusalsInARow {
			refuse()
		}
		for range 10 {
			l.Take(l.ReadyAt(), false)
		}
		return refuse()
	}
	if once, twice := restAfter(1), restAfter(2); twice < once*3/2 {
		t.Errorf("it rests for %v after one refusal, and for %v after two in a row", once, twice)
	}
}

func TestALongHoldShortensTheHorizonEvenIfItComesInParts(t *testing.T) {
	const part = longHold * time.Second / 2
	for parts, want := range map[int]time.Duration{1: maxHorizon * time.Second, 3: minHorizon * time.Second} {
		l := pacedAt(1)
		for i := range parts {
			now := epoch.Add(time.Duration(i) * part)
			l.Pause(now, now.Add(part))
		}
		if _, horizon := l.Estimate(); horizon != want {
			t.Errorf("after %d cooldowns the horizon is %v, want %v", parts, horizon, want)
		}
	}
}

func TestNoiseIsForgottenAfterALongCalm(t *testing.T) {
	for calm, kept := range map[time.Duration]bool{longCalm / 2: true, 2 * longCalm: false} {
		l := Law{refused: epoch}
		l.noise.assume(0.3, trialWeight, 0, recheckItems)
		if l.Relax(epoch.Add(calm)); (l.Noise() > 0) != kept {
			t.Errorf("after %v the noise is %.2f", calm, l.Noise())
		}
	}
}

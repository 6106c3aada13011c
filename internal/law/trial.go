package law

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

const (
	// A call is too soon for a limit if it follows a refused one by less than this share of
	// the gap between two calls.
	tooSoon = 1.0 / 3
	// outcomeFade is the weight that the earlier outcomes keep at each new one.
	outcomeFade = 0.95
	// Trials begin at trialOdds refusals for each item served. A limit that is being
	// followed gives far fewer. They end when next to nothing is served, as in an outage.
	trialOdds, fewestServed = 0.4, 0.5
	// A trial that is served multiplies the estimate by trialBoost, if it shows more than
	// trialSurprise times the noise that was known. It counts as trialWeight safe calls.
	trialBoost, trialSurprise, trialWeight = 3, 1.2, 12
	// trialGain is the factor by which more calls have to be served after that, for it to stand.
	trialGain = 2
)

// trials detects refusals that do not depend on the rate, so that the law stops slowing down for
// them. If slowing down has not helped, one call goes straight after a refusal, with no token. A
// limit refuses that call too. If it is served, the refusals were noise, or belonged to their keys.
type trials struct {
	served, refused float64   // of late, without the refusals of calls that came too soon
	latest          time.Time // when the latest refused call started
	due             bool      // whether the next call is a trial

	// What a served trial has overruled, until the next measurement. servedQPS is zero if none has.
	servedQPS float64
	estimate  estimate
	noise     noise
}

func (t *trials) serve() {
	t.served = t.served*outcomeFade + 1
	t.refused *= outcomeFade
}

func (t *trials) refuse(m Mark) {
	t.latest = times.Later(t.latest, m.at)
	if !m.soon {
		t.served *= outcomeFade
		t.refused = t.refused*outcomeFade + 1
	}
}

// share returns the share of the recent calls that was refused.
func (t *trials) share() float64 { return t.refused / (t.refused + t.served + 1) }

// wanted reports whether refusals are too common for a limit that is being followed.
func (t *trials) wanted() bool {
	const benefitOfDoubt = 2 // items that are taken to have been served
	return t.served > fewestServed && t.refused > trialOdds*(t.served+benefitOfDoubt)
}

// soon reports whether a limit at the estimate would refuse a call that starts now.
func (l *Law) soon(now time.Time) bool {
	return l.Limited() && now.Sub(l.trials.latest).Seconds() < tooSoon/l.estimate.qps
}

// takeTrial counts the start of a trial. It takes no token, so the next call's time stays as
// it is. If it is refused, that counts with the refusal that it follows.
func (l *Law) takeTrial(now time.Time) Mark {
	l.calls++
	l.cut = l.calls
	m := l.Mark(now)
	m.soon = true
	m.trial = true
	return m
}

// Sent returns the mark of a call that goes now, with a token that was taken earlier. By now a
// limit may be ready to serve it.
func (l *Law) Sent(now time.Time, m Mark) Mark {
	m.soon = m.soon && l.soon(now)
	return m
}

// disprove takes a call that was served too soon after a refusal.
func (l *Law) disprove(now time.Time) {
	if share := l.trials.share(); share > trialSurprise*l.Noise() {
		if t := &l.trials; t.servedQPS == 0 {
			t.servedQPS = l.estimate.qps * (1 - share)
			t.estimate = l.estimate
			t.noise = l.noise
		}
		l.noise.assume(share, trialWeight, l.calls, recheckItems*l.item())
		l.estimate.qps *= trialBoost
		l.Doubt(now)
	}
}

// review takes the first measurement after a trial was served. If going faster has got no more
// calls served, the trial met a limit's next token by luck, and what it overruled is restored.
func (l *Law) review(s sample) {
	t := &l.trials
	if s.rate() < trialGain*t.servedQPS {
		l.estimate = t.estimate
		l.noise = t.noise
		l.noise.pending = 0
		t.refused = 0 // the trial caused those refusals, so they are no reason for another
	}
	t.servedQPS = 0
}

package upstream

import (
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/share"
)

func TestWhenAWitnessMayGo(t *testing.T) {
	const never, late = time.Duration(-1), time.Minute
	waiting, stranger := keyOf("a", 1), keyOf("b", 1)
	newcomer := Caller{Key: 1, Tenant: "a", Since: epoch.Add(time.Second), Queued: true}
	for _, c := range []struct {
		why        string
		retryAfter time.Duration
		cause      cause
		sent       int // witnesses, of which the latest went late
		caller     Caller
		want       time.Duration
	}{
		{why: "a key like the refused ones shows nothing", caller: waiting, want: never},
		{why: "unless calls beside them were served", cause: byChance, caller: waiting, want: witnessDelay},
		{why: "or a probe had just been", cause: byRelapse, caller: waiting, want: witnessDelay},
		{why: "or each may have a Retry-After of its own", retryAfter: time.Minute, caller: waiting, want: witnessDelay},
		{why: "which is worth two witnesses", retryAfter: time.Minute, sent: 2, caller: waiting, want: never},
		{why: "and more if it is long", retryAfter: time.Hour, sent: 2, caller: waiting, want: late + time.Second},
		{why: "none helps against one that was no key's", retryAfter: time.Hour, cause: byCaller, caller: waiting, want: never},
		{why: "another tenant goes however many have gone", sent: 5, caller: stranger, want: witnessDelay},
		{why: "a newcomer waits for the shortest cooldown", caller: newcomer, want: 500 * time.Millisecond},
		{why: "or a few seconds, once many have gone", sent: 5, caller: newcomer, want: newcomerGap},
		{why: "and longer if the upstream asked", retryAfter: time.Hour, sent: 5, caller: newcomer, want: askedNewcomerGap},
	} {
		l := &tripped(c.retryAfter).whole
		l.trip.cause = c.cause
		for range c.sent {
			l.trip.witnesses.Take(epoch.Add(late))
		}
		got := never
		if at := l.witnessAt(epoch, c.caller); !at.IsZero() {
			got = at.Sub(epoch)
		}
		if got != c.want {
			t.Errorf("%s: got %v, want %v", c.why, got, c.want)
		}
	}
}

func TestNewcomersThatGoFreeAreNotHeldWithTheKeysBeforeThem(t *testing.T) {
	l := &tripped(0).whole
	l.freeSince = epoch
	if at := l.witnessAt(epoch, Caller{Key: 1, Tenant: "a", Since: epoch.Add(time.Millisecond), Queued: true}); !at.Equal(epoch) {
		t.Errorf("it may go at %v", at)
	}
}

func TestProbesComeFromTheEndAndFromAnywhereInTurnUnlessARetryAfterHasEnded(t *testing.T) {
	u := tripped(time.Minute)
	for i, want := range []Pick{Last, Random, Last} {
		if got := u.whole.pick(epoch); got != want {
			t.Errorf("pick %d is %v, want %v", i, got, want)
		}
		u.whole.probe(epoch, keyOf("b", 1))
	}
	if sent, strangers := u.whole.trip.witnesses.Sent(), u.whole.trip.strangers.Sent(); sent != 3 || strangers != 3 {
		t.Errorf("%d witnesses and %d strangers were counted", sent, strangers)
	}
	if got := u.whole.pick(epoch.Add(time.Hour)); got != First {
		t.Errorf("after the Retry-After the pick is %v", got)
	}
}

func TestWorkUnderAClosedBreakerIsNoProbe(t *testing.T) {
	l := &newUpstream().whole
	if l.probe(epoch, keyOf("a", 1)); l.trip.probes > 0 {
		t.Error("it was counted as one")
	}
}

func TestAKeyOfARefusedTenantIsTheWorseProbe(t *testing.T) {
	u := tripped(0)
	if a, b := u.Wait(epoch, keyOf("a", 1)).Suspicion, u.Wait(epoch, keyOf("b", 2)).Suspicion; a <= b {
		t.Errorf("the suspicions are %d and %d", a, b)
	}
}

func TestWhyABreakerOpened(t *testing.T) {
	for want, play := range map[cause]func(*limiter){
		byKeys:   func(l *limiter) { l.open(epoch, refusal{}, 0) },
		byCaller: func(l *limiter) { l.open(epoch, refusal{Caller: Caller{Unowned: true}}, time.Minute) },
		byRelapse: func(l *limiter) {
			l.trip.probes = 1
			l.open(epoch, refusal{}, 0)
		},
		byChance: func(l *limiter) {
			l.run.started = epoch
			l.open(epoch, refusal{}, 0)
			l.served(epoch, keyOf("a", 1), Ticket{started: epoch})
		},
	} {
		l := &newUpstream().whole
		if play(l); l.trip.cause != want {
			t.Errorf("got cause %d, want %d", l.trip.cause, want)
		}
	}
}

func TestAWitnessServedPromptlyAfterARelapseRaisesTheRate(t *testing.T) {
	for after, raised := range map[time.Duration]bool{promptly / 2: true, 2 * promptly: false} {
		l := &tripped(time.Minute).whole
		l.trip.cause = byRelapse
		before, _ := l.law.Estimate()
		l.close(epoch.Add(after), keyOf("a", 1), epoch.Add(after))
		if qps, _ := l.law.Estimate(); (qps > before) != raised {
			t.Errorf("after %v, the estimate went from %v to %v", after, before, qps)
		}
	}
}

func TestARefusedWitnessDoesNotLengthenTheCooldown(t *testing.T) {
	u := tripped(0)
	until := u.whole.circuit.Until()
	if u.call(epoch.Add(witnessDelay), keyOf("b", 1), true); !u.whole.circuit.Until().Equal(until) {
		t.Errorf("it ends %v later", u.whole.circuit.Until().Sub(until))
	}
}

func TestANewRunOfRefusalsSuspectsOnlyItsOwnTenants(t *testing.T) {
	u := newUpstream()
	u.call(epoch, keyOf("a", 1), true)
	u.call(epoch, keyOf("b", 2), false)
	u.call(epoch, keyOf("c", 3), true)
	if suspects := u.whole.trip.tenants; len(suspects) != 1 || suspects["c"] != 1 {
		t.Errorf("the suspects are %v", suspects)
	}
}

func TestWhatOpensABreaker(t *testing.T) {
	keyed, hinted := refusal{Caller: keyOf("a", 1)}, refusal{Caller: keyOf("a", 1), retryAfter: time.Minute}
	for _, c := range []struct {
		why      string
		disabled bool
		refusals []refusal
		want     bool
	}{
		{why: "two refusals do not", refusals: []refusal{keyed, keyed}},
		{why: "two with a Retry-After do", refusals: []refusal{hinted, hinted}, want: true},
		{why: "three do", refusals: []refusal{keyed, keyed, keyed}, want: true},
		{why: "unless it is disabled", disabled: true, refusals: []refusal{keyed, keyed, keyed}},
	} {
		u := newUpstream()
		u.config.BreakerDisabled = c.disabled
		for _, r := range c.refusals {
			u.whole.refuse(epoch, r)
		}
		if got := u.State(epoch) == Open; got != c.want {
			t.Errorf("%s: open is %t", c.why, got)
		}
	}
}

func TestTheScopeOfAWaitForTheRate(t *testing.T) {
	for want, arrange := range map[string]func(*limiter){
		"everybody": func(*limiter) {},
		"tenant":    func(l *limiter) { l.refused.add(keyOf("a", 2)) },
		"key":       func(l *limiter) { l.freeSince = epoch },
	} {
		l := &newUpstream().whole
		l.pace()
		arrange(l)
		w := l.rateWait(keyOf("a", 1))
		for scope, until := range map[string]time.Time{"everybody": w.Everybody, "tenant": w.Tenant, "key": w.Key} {
			if until.IsZero() == (scope == want) {
				t.Errorf("a wait for %s is %+v", want, w)
			}
		}
	}
}

func TestTurningOffTheLearnedRateDropsItEverywhere(t *testing.T) {
	u := newUpstream()
	u.Adopt(epoch, News{At: epoch, Plan: share.Plan{Start: epoch, QPS: 5, Climb: time.Minute}})
	u.isolate(epoch, "a").pace()
	u.whole.pace()
	c := u.config
	c.AdaptiveDisabled = true
	u.Configure(epoch, c)
	if _, held := u.Tenant("a"); held || u.QPS(epoch) > 0 {
		t.Errorf("the tenant is held: %t, and the rate is %v", held, u.QPS(epoch))
	}
}

func TestACooldownIsNotALull(t *testing.T) {
	for retryAfter, kept := range map[time.Duration]bool{10 * time.Minute: true, time.Second: false} {
		u := newUpstream()
		for i := range 21 {
			u.measure(i, refusal{})
		}
		now := epoch.Add(20 * time.Second)
		u.whole.permits, u.whole.quietSince = 0, now
		u.whole.open(now, refusal{}, retryAfter)
		if u.whole.enter(now.Add(10 * time.Minute)); u.whole.law.Measured() != kept {
			t.Errorf("ten minutes after a Retry-After of %v, measured is %t", retryAfter, !kept)
		}
	}
}

func TestWithTheLearnedRateOffNoRefusalTeachesOne(t *testing.T) {
	u := newUpstream()
	u.config.AdaptiveDisabled = true
	for i := range 41 {
		u.measure(i, refusal{})
	}
	if u.whole.paced() {
		t.Error("there is a rate")
	}
}

func TestTheWaitOfLongWorkThatWasStoppedIsNotALull(t *testing.T) {
	for _, progress := range []bool{false, true} {
		u := newUpstream()
		for i := range 41 {
			u.measure(i, refusal{progress: progress})
			now := epoch.Add(time.Duration(i) * time.Second)
			u.whole.law.Idle(now, now.Add(time.Second))
		}
		if u.whole.law.Measured() != progress {
			t.Errorf("progress is %t, and measured is %t", progress, !progress)
		}
	}
}

func TestATenantThatIsOnlyPacedIsShownSo(t *testing.T) {
	u := newUpstream()
	u.isolate(epoch, "a").pace()
	if hold, held := u.Tenant("a"); !held || hold.Cause != Rate {
		t.Errorf("held is %t, with %+v", held, hold)
	}
}

func TestAnotherReplicasNewsIsForgottenOnceTheUpstreamIsHealthy(t *testing.T) {
	u := newUpstream()
	u.Adopt(epoch, News{At: epoch, Plan: share.Plan{Start: epoch, QPS: 5, Climb: time.Minute}})
	adopted := u.Adopted()
	if u.Expire(epoch.Add(time.Hour)); !adopted || u.Adopted() {
		t.Errorf("adopted was %t, and is %t", adopted, u.Adopted())
	}
}

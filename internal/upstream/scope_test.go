package upstream_test

import (
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

func TestAServedProbeStartsAClimbFromWhereItWas(t *testing.T) {
	r := newRig(t, config{})
	r.outage(minute, refused)
	equal(r, "the probe is for a key that has not been refused", r.u.WantsUnrefused(), true)
	r.play("S")
	equal(r, "state", r.state(), limited)
	between(r, "rate", r.rate(), 2, 8)
	between(r, "wait", r.wait(keyOf("a")), 100*ms, 500*ms)
}

func TestAProbeNeedNotEndToCloseTheBreaker(t *testing.T) {
	r := newRig(t, config{})
	r.play("RRRRR")
	a := r.startInTurn(keyOf("a"))
	a.EndProbe(r.now)
	equal(r, "before its answer", r.state(), open)
	a.call(get(1), served).EndProbe(r.now)
	equal(r, "after it", r.state(), limited)
}

func TestWhichProbesCloseTheBreaker(t *testing.T) {
	for _, c := range []struct {
		reason string
		probe  func(attempt)
		closes bool
	}{
		{"one whose retry is served", func(a attempt) {
			a.call(get(1), refused)
			a.r.play(".")
			a.call(get(1), served)
		}, true},
		{"not one that is stopped part-way", func(a attempt) { a.call(get(1), served).HeldBack(get(2)) }, false},
		{"nor a call that outlives its attempt", func(a attempt) {
			a.end()
			a.call(get(1), served)
		}, false},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			r.play("RRRRR")
			a := r.startInTurn(keyOf("a"))
			c.probe(a)
			if c.closes {
				a.end()
			} else {
				a.EndProbe(r.now)
			}
			equal(r, "closed", r.state() != open, c.closes)
		})
	}
}

func TestARateLastsOnlyWhileItMakesKeysWait(t *testing.T) {
	r := newRig(t, config{})
	r.play("RRRRRS.")
	equal(r, "after a second", r.state(), limited)
	between(r, "time until it is healthy", r.until(r.u.HealthyAt()), ms, second)
	r.play("SSSS.")
	equal(r, "a second after keys have waited", r.state(), limited)
	equal(r, "paced", r.u.Paced(r.now), true)
	r.play("..")
	equal(r, "when none has for some time", r.state(), healthy)
	equal(r, "paced", r.u.Paced(r.now), false)
	equal(r, "time for 100 keys", r.spread(keyOf("a"), 100), 0)
}

func TestATurnThatMadeNoCallGoesToTheNextKey(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	equal(r, "unused", r.startInTurn(keyOf("a")).end(), true)
	equal(r, "wait", r.wait(keyOf("a")), 0)
	r.sleep(600 * ms)
	r.play("S")
	between(r, "wait for the turn after, which is not put off", r.wait(keyOf("a")), 300*ms, 500*ms)
}

func TestSettingsTurnOffWhatIsLearned(t *testing.T) {
	for _, c := range []struct {
		reason                string
		config                config
		opens, waitsAfterward bool
	}{
		{"by default it opens, and then paces", config{}, true, true},
		{"with no breaker it only paces", config{BreakerDisabled: true}, false, true},
		{"with no adaptive rate it only opens", config{AdaptiveDisabled: true}, true, false},
		{"observing does neither", config{Observe: true}, false, false},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, c.config)
			r.play("RRRRR")
			equal(r, "open", r.u.Open(keyOf("a")), c.opens)
			r.play("S")
			equal(r, "keys wait after a success", r.wait(keyOf("a")) > 0, c.waitsAfterward)
		})
	}
}

func TestNewSettingsReachAnOpenBreaker(t *testing.T) {
	for _, c := range []config{{BreakerDisabled: true, AdaptiveDisabled: true}, {Observe: true}} {
		r := newRig(t, config{})
		r.openTenant("bad")
		r.refusalsToTrip()
		before := r.u.Loosened()
		r.configure(c)
		equal(r, "wait", r.wait(keyOf("bad")), 0)
		equal(r, "call", r.startEarly(keyOf("bad")).try(get(1)), sent)
		equal(r, "the line is told", r.u.Loosened() != before, true)
	}
}

func TestUrgentKeysSkipWhatIsLearned(t *testing.T) {
	r := newRig(t, config{})
	r.openTenant("bad")
	r.refusalsToTrip()
	equal(r, "wait", r.wait(urgent(keyOf("bad"))), 0)
	equal(r, "a call with no turn", r.startEarly(urgent(keyOf("bad"))).try(get(1)), sent)
	k := urgent(keyOf("bad"))
	r.run(k, retryAfter(2*second))
	equal(r, "one that has had a short Retry-After", r.startEarly(k).try(get(1)), waits)
}

func TestTheLowestRateCountsCalls(t *testing.T) {
	r := newRig(t, config{MinQPS: 2})
	r.run(keyOf("a"), served, served, served, served)
	r.adopt(news{QPS: 0.01, Horizon: hour})
	between(r, "reconciles of four calls a second", r.rate(), 0.49, 0.51)
}

func TestTimeBetweenProbesAfterAnHourOfOutage(t *testing.T) {
	for _, c := range []struct {
		reason      string
		keys        int
		answer      answer
		minCooldown time.Duration
		low, high   time.Duration
	}{
		{"it grows with the outage", 1, refused, 0, 15 * minute, 30 * minute},
		{"any of many keys may be one that is served", 300, refused, 0, 20 * second, minute},
		{"however many wait, probes stay apart", 100_000, refused, 0, 5 * second, 5 * second},
		{"and no closer than the user allows", 100_000, refused, 11 * second, 11 * second, 11 * second},
		{"a Retry-After says when to come back", 100_000, retryAfter(hour), 0, 3 * minute, 10 * minute},
		{"one of a second says nothing", 100_000, retryAfter(second), 0, 5 * second, 5 * second},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{Breaker: breaker.Options{MinCooldown: c.minCooldown}})
			leave := r.join(keyOf("a"), c.keys)
			r.outage(hour, c.answer)
			between(r, "wait", r.wait(keyOf("a")), c.low, c.high)
			between(r, "time for ten keys", r.spread(keyOf("a"), 10), 10*c.low, 11*c.high)
			equal(r, "all tenants wait", r.await(keyOf("b")).Everyone, true)
			leave()
			between(r, "wait once the keys have left", r.wait(keyOf("a")), 15*minute, hour)
		})
	}
}

func TestANewKeyBringsTheProbesBack(t *testing.T) {
	r := newRig(t, config{})
	r.outage(hour, refused)
	between(r, "wait", r.wait(r.event(keyOf("a"))), second, 5*second)
}

func TestProbesAreNoCloserThanTheRateAllows(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(0.02)
	r.outage(hour, refused)
	between(r, "wait", r.wait(r.event(keyOf("a"))), 40*second, 70*second)
}

func TestAProbeWaitsForSilenceAfterTheLastRefusal(t *testing.T) {
	r := newRig(t, config{Breaker: breaker.Options{MinCooldown: 10 * second}})
	slow := r.start(keyOf("a"))
	r.play("RRRRR....")
	slow.call(get(1), refused).end()
	equal(r, "wait", r.wait(keyOf("a")), 10*second)
}

func TestResetForgetsWhatWasLearned(t *testing.T) {
	for _, keysWait := range []bool{false, true} {
		r := newRig(t, config{})
		r.openTenant("bad")
		r.outage(hour, refused)
		r.hearAll(append(threeTenants(window(refused, 0, hour)), threeTokens(window(refused, 0, hour))...))
		before := r.u.Loosened()
		r.u.Reset(r.now, keysWait)
		between(r, "wait", r.wait(spender("bad", 9)), 0, second)
		equal(r, "a backlog starts on a climb", r.state() != healthy, keysWait)
		equal(r, "a quota is known", r.status().QuotaRemaining != nil, false)
		equal(r, "tenants that back off", len(r.u.Tenants(r.now)), 0)
		equal(r, "news", r.u.News(), news{At: r.now})
		equal(r, "the line is told", r.u.Loosened() != before, true)
		r.hear("e", getAs(8), window(refused, 0, hour))
		between(r, "wait once another tenant has spent its quota", r.wait(spender("a", 9)), 0, second)
	}
}

func TestCooldownsStopGrowingWhereTheUserSays(t *testing.T) {
	r := newRig(t, config{Breaker: breaker.Options{MaxCooldown: minute}})
	r.outage(hour, refused)
	about(r, "wait", r.wait(keyOf("a")), minute)
}

func TestCooldownsGrowFasterUnderALongRetryAfter(t *testing.T) {
	r := newRig(t, config{})
	r.play("RRRRR")
	opened := r.now
	r.outage(20*minute, retryAfter(hour))
	between(r, "probes", r.status().Calls-5, 8, 18)
	equal(r, "refusing since", r.u.RefusingSince(r.now, keyOf("a")), opened)
}

func TestAnOutageThatComesBackGoesOnFromItsLastCooldown(t *testing.T) {
	r := newRig(t, config{})
	r.outage(hour, refused)
	r.play("SRRRR")
	between(r, "wait", r.wait(keyOf("a")), 5*minute, hour)
}

func TestACooldownRunsFromTheRefusalOfASlowProbe(t *testing.T) {
	r := newRig(t, config{})
	r.outage(minute, refused)
	a := r.startInTurn(keyOf("a"))
	r.sleep(minute)
	a.call(get(1), refused).end()
	between(r, "wait", r.wait(keyOf("a")), 20*second, minute)
}

func TestATurnFromBeforeAnOutageIsNoFurtherProbe(t *testing.T) {
	r := newRig(t, config{})
	slow := r.start(keyOf("a"))
	r.outage(hour, refused)
	slow.end()
	between(r, "wait", r.wait(keyOf("a")), 5*minute, hour)
}

func TestAnOlderKeyDoesNotUndoTheArrivalOfANewOne(t *testing.T) {
	r := newRig(t, config{})
	old := r.event(keyOf("a"))
	r.outage(hour, refused)
	r.event(keyOf("a"))
	r.startEarly(old).ask(get(1))
	between(r, "wait", r.wait(keyOf("a")), second, 5*second)
}

func TestCallsThatWaitInPlaceKeepARateInForce(t *testing.T) {
	for _, c := range []struct {
		reason string
		trip   func(*rig)
	}{
		{"the upstream's", func(r *rig) { r.play("RRRRR") }},
		{"a tenant's", func(r *rig) { r.openTenant("b") }},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			c.trip(r)
			r.run(keyOf("b"), served)
			behindMany := upstream.Patience{Until: r.now.Add(5 * second), Ahead: 100}
			equal(r, "a call behind many", outcomeOf(r.startEarly(keyOf("b")).Request(r.now, get(1), behindMany)), sent)
			equal(r, "a call", r.startEarly(keyOf("b")).try(get(1)), waits)
			r.sleep(2100 * ms)
			equal(r, "still paced", r.spread(keyOf("b"), 1) > 0, true)
		})
	}
}

package upstream_test

import (
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

func TestTheFirstCallOfAKeyWithNoTurn(t *testing.T) {
	probing := func(r *rig) {
		r.outage(minute, refused)
		r.startInTurn(keyOf("a"))
	}
	for _, c := range []struct {
		reason  string
		before  func(*rig)
		request *request
		want    outcome
	}{
		{"goes to a healthy upstream", func(*rig) {}, get(1), sent},
		{"waits for a turn that is near", func(r *rig) { r.limitTo(1) }, get(1), waits},
		{"also if it is optional", func(r *rig) { r.limitTo(1) }, optional(get(1)), waits},
		{"goes without one that is far off", func(r *rig) { r.limitTo(0.1) }, get(1), sent},
		{"is held back by an open breaker", func(r *rig) { r.play("RRRRR") }, get(1), heldBack},
		{"and by its tenant's", func(r *rig) { r.openTenant("b") }, get(1), heldBack},
		{"is the probe if one is due", func(r *rig) { r.play("RRRRR.") }, get(1), sent},
		{"waits for the answer to a probe", probing, get(1), waits},
		{"unless it has a fallback", probing, optional(get(1)), heldBack},
		{"or the probe is slow", func(r *rig) { probing(r); r.play("...") }, get(1), heldBack},
		{"or has been refused", func(r *rig) { r.play("RRRRRR") }, get(1), heldBack},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			c.before(r)
			equal(r, "call", r.startEarly(keyOf("b")).try(c.request), c.want)
		})
	}
}

func TestACallWaitsNoLongerThanItsPatience(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	behindTen := upstream.Patience{Until: r.now.Add(5 * second), Ahead: 10}
	equal(r, "behind ten others", outcomeOf(r.startEarly(keyOf("a")).Request(r.now, get(1), behindTen)), sent)
	r.outage(minute, refused)
	r.startInTurn(keyOf("a"))
	brief := upstream.Patience{Until: r.now.Add(100 * ms)}
	equal(r, "for a probe", r.startEarly(keyOf("a")).Request(r.now, get(1), brief).WaitUntil, brief.Until)
}

func TestAnAttemptTakesOneTurnForAllItsCalls(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	r.play("..")
	a := r.startEarly(keyOf("a")).call(get(1), served)
	between(r, "the next key's wait", r.wait(keyOf("a")), 900*ms, 1100*ms)
	equal(r, "a second call", a.try(get(2)), sent)
	r.outage(minute, refused)
	equal(r, "a call after the breaker has opened", a.try(get(3)), sent)
}

func TestTheNextCallAfterARefusal(t *testing.T) {
	for _, c := range []struct {
		reason      string
		first, next *request
		answer      answer
		want        outcome
	}{
		{"another request goes at once, as it would without the library", get(1), get(2), retryAfter(2 * second), sent},
		{"a retry waits for a short Retry-After", get(1), get(1), retryAfter(2 * second), waits},
		{"a retry is never held back", get(1), get(1), retryAfter(hour), sent},
		{"calls of Do cannot be told apart", do(), do(), retryAfter(2 * second), sent},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			equal(r, "call", r.start(keyOf("a")).call(c.first, c.answer).try(c.next), c.want)
		})
	}
}

func TestOnlyAClientsOwnRetryTakesANewTurn(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	r.play("R")
	a := r.start(keyOf("a")).call(get(1), refused)
	equal(r, "another request", a.try(get(2)), sent)
	equal(r, "a call of Do", a.try(do()), sent)
	equal(r, "the retry", a.try(get(1)), waits)
}

func TestACallOfDoIsNeverTakenForARetry(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	r.play("R")
	equal(r, "call", r.start(keyOf("a")).call(do(), refused).try(do()), sent)
}

func TestARetryIsSentEvenToAnOpenBreaker(t *testing.T) {
	r := newRig(t, config{})
	r.outage(hour, refused)
	equal(r, "call", r.startInTurn(keyOf("a")).call(get(1), refused).try(get(1)), sent)
}

func TestACallThatWasHeldBackIsHeldBackAgain(t *testing.T) {
	r, k := newRig(t, config{}), keyOf("a")
	r.run(k, retryAfter(hour))
	a := r.start(k)
	a.HeldBack(get(1))
	equal(r, "call", a.try(get(1)), heldBack)
	equal(r, "failing after another call is served", a.call(get(3), served).Failing(), false)
}

func TestAKeyWithTooManyRefusalsToRememberRunsAgain(t *testing.T) {
	r := newRig(t, config{})
	a := r.start(keyOf("a"))
	for _, with := range []answer{refused, served} {
		for path := range uint64(100) {
			a.call(get(path+1), with)
		}
	}
	equal(r, "runs again", a.NeedsRetry(), true)
}

func TestTheRefusalsOfOneTurnCountOnce(t *testing.T) {
	r := newRig(t, config{})
	r.run(keyOf("a"), refused, refused, refused, refused, refused, refused)
	equal(r, "further refusals that open it", r.refusalsToTrip(), 4)
}

func TestARetryAfterHoldsBackOnlyTheRequestThatGotIt(t *testing.T) {
	for _, c := range []struct {
		reason  string
		wait    time.Duration
		request *request
		want    outcome
	}{
		{"the same request", hour, get(1), heldBack},
		{"one with a new credential", hour, getAs(2), sent},
		{"the same, if the wait is short", 2 * second, get(1), waits},
		{"the same, with a fallback", 2 * second, optional(get(1)), heldBack},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r, k := newRig(t, config{}), keyOf("a")
			r.run(k, retryAfter(c.wait))
			equal(r, "call", r.start(k).try(c.request), c.want)
		})
	}
}

func TestWhenAKeyHasToRunAgain(t *testing.T) {
	post := func() *request { return &request{HTTP: true, Request: get(1).Request, Write: true} }
	for _, c := range []struct {
		reason          string
		refused, served *request
		want            bool
	}{
		{"the same request was served later", get(1), get(1), false},
		{"only another was", get(1), get(2), true},
		{"two writes may differ in their bodies", post(), post(), true},
		{"a read does not stand for a write", post(), get(1), true},
		{"a write does not stand for a read", get(1), post(), true},
		{"the call was optional", optional(get(1)), get(2), false},
		{"its caller decides later", &request{Deferred: true}, get(2), false},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			a := r.start(keyOf("a")).call(c.refused, refused).call(c.served, served)
			equal(r, "runs again", a.NeedsRetry(), c.want)
			a.Require()
			equal(r, "runs again if the reconciler returns the error", a.NeedsRetry(), true)
		})
	}
}

func TestHandshakesDoNotCloseABreaker(t *testing.T) {
	r := newRig(t, config{})
	r.play("RRRRR")
	const tokenPath = 7
	a := r.startInTurn(keyOf("a"))
	a.call(ping(), served)
	a.call(get(1), answer{Reached: true, Challenge: true, Realm: tokenPath})
	a.call(get(tokenPath), served)
	a.call(get(2), answer{})
	equal(r, "the turn was unused", a.end(), false)
	equal(r, "state", r.state(), open)
}

func TestWithNoGuardTheResultSaysHowItWent(t *testing.T) {
	r := newRig(t, config{})
	for range 5 {
		a := r.startEarly(unguarded("a"))
		a.Refused(r.now, minute, "429")
		a.end()
		equal(r, "backoff", r.backoff(a.key), minute)
	}
	r.startInTurn(unguarded("a")).End(r.now, false)
	equal(r, "after another error", r.state(), open)
	r.startInTurn(keyOf("a")).end()
	equal(r, "after a guarded key that made no call", r.state(), open)
	r.startInTurn(unguarded("a")).call(get(1), answer{}).end()
	equal(r, "after a key whose call a guard saw fail", r.state(), open)
	r.startInTurn(&key{Tenant: "a", Rides: true}).end()
	equal(r, "after a key whose calls have no context, and which made none", r.state(), open)
	swallowed := r.startInTurn(unguarded("a"))
	swallowed.Require()
	swallowed.End(r.now, true)
	equal(r, "after a key that swallowed a failure", r.state(), open)
	r.startEarly(unguarded("a")).end()
	equal(r, "after a success", r.state(), limited)
	equal(r, "calls", r.status().Calls, 6)
}

func TestWhenAnEventStartsAKeyBeforeItsTurn(t *testing.T) {
	longOutage := func(r *rig) { r.outage(hour, refused) }
	underSlowCeiling := func(r *rig) {
		r.configure(config{Limits: limits{QPS: 0.01}})
		r.play("S")
	}
	for _, c := range []struct {
		reason string
		before func(*rig)
		key    *key
		ahead  int
		want   bool
	}{
		{"it may have been deleted, and its turn is far off", longOutage, keyOf("a"), 0, true},
		{"no guard would hold its call back", longOutage, unguarded("a"), 0, false},
		{"the probe is near", func(r *rig) { r.play("RRRRR") }, keyOf("a"), 0, false},
		{"its turn at a rate is near", func(r *rig) { r.limitTo(1) }, keyOf("a"), 0, false},
		{"many are ahead of it", func(r *rig) { r.limitTo(1) }, keyOf("a"), 100, true},
		{"its turn is due, and many are ahead of it", func(r *rig) { r.limitTo(1); r.play("R") }, keyOf("a"), 100, true},
		{"another has just called without a turn, as in a resync", func(r *rig) {
			r.limitTo(0.01)
			r.startEarly(keyOf("a")).call(get(1), served).end()
		}, keyOf("a"), 0, false},
		{"one worker is risked on a declared limit", underSlowCeiling, keyOf("a"), 0, true},
		{"but not a second", func(r *rig) {
			underSlowCeiling(r)
			r.startEarly(keyOf("b"))
		}, keyOf("a"), 0, false},
		{"nor the only one", underSlowCeiling, &key{Tenant: "a", Guarded: true, Workers: 1}, 0, false},
		{"another has just been held back in an outage, as in a resync", func(r *rig) {
			longOutage(r)
			r.startEarly(keyOf("a")).try(get(1))
		}, keyOf("a"), 0, false},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			c.before(r)
			equal(r, "starts early", r.u.MayStartEarly(r.now, c.key, c.ahead), c.want)
		})
	}
}

func TestAKeyThatDoesWithoutItsCallStartsEarlyInAnyOutage(t *testing.T) {
	r, k := newRig(t, config{}), keyOf("a")
	r.play("RRRR")
	a := r.start(k).call(get(1), refused)
	a.End(r.now, true)
	k.History = a.Retry(r.now, false)
	equal(r, "one that failed starts early", r.u.MayStartEarly(r.now, k, 0), false)
	k.History = a.Retry(r.now, true)
	equal(r, "starts early", r.u.MayStartEarly(r.now, k, 0), true)
}

func TestAnAttemptIsOfTheKindOfAnyOfItsRequests(t *testing.T) {
	r := newRig(t, config{})
	a := r.start(keyOf("a")).call(optional(getAs(7)), window(served, 50, hour))
	_, needed := a.Used()
	equal(r, "needed after an optional call", needed, false)
	a.call(&request{Write: true}, served).call(optional(do()), served)
	use, needed := a.Used()
	equal(r, "use", use, writer(spender("a", 7)).Use)
	equal(r, "needed", needed, true)
}

func TestAnAttemptNeedsAnUpstreamThatHeldBackACallItCannotDoWithout(t *testing.T) {
	r := newRig(t, config{})
	a := r.start(keyOf("a"))
	a.HeldBack(get(1))
	a.HeldBack(optional(get(2)))
	_, needed := a.Used()
	equal(r, "needed", needed, true)
}

func TestAnUrgentKeysRetryWaitsForItsTurn(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	r.play("R")
	equal(r, "call", r.start(urgent(keyOf("a"))).call(get(1), refused).try(get(1)), waits)
}

package upstream_test

import (
	"testing"
	"time"
)

var half = config{Limits: limits{Reserve: 0.5}}

func TestAReserveIsLeftUnspent(t *testing.T) {
	low, noReset, plentyNoReset := window(served, 50, hour), window(served, 50, 0), window(served, 90, 0)
	noReset.Quotas[0].Exact, plentyNoReset.Quotas[0].Exact = false, false
	sizeless := func(remaining int) answer {
		a := window(served, remaining, hour)
		a.Quotas[0].Limit = 0
		return a
	}
	for _, c := range []struct {
		reason     string
		reports    []report
		tenant     string
		credential uint64
		want       time.Duration
	}{
		{"one more is left", []report{{"a", 1, window(served, 51, hour)}}, "a", 1, 0},
		{"a window waits for its reset", []report{{"a", 1, low}}, "a", 1, hour},
		{"a bucket fills up to it", []report{{"a", 1, bucket(served, 48)}}, "a", 1, 3 * minute},
		{"with no reset, a request goes now and then", []report{{"a", 1, noReset}}, "a", 1, minute},
		{"with no reset and plenty left, all do", []report{{"a", 1, plentyNoReset}}, "a", 1, 0},
		{"with no limit given, it is a share of the most seen", []report{{"a", 1, sizeless(99)}, {"a", 1, sizeless(50)}}, "a", 1, hour},
		{"tenants may share a credential", []report{{"a", 1, low}}, "b", 1, hour},
		{"a tenant's token may have rotated", []report{{"a", 1, low}}, "a", 2, hour},
		{"a credential with plenty goes on", []report{{"a", 2, window(served, 90, hour)}, {"a", 1, low}}, "a", 2, 0},
		{"unless several of its tenant's are low", append([]report{{"a", 4, window(served, 90, hour)}}, threeTokens(low)...), "a", 4, hour},
		{"another tenant's credential goes on", []report{{"a", 1, low}}, "b", 2, 0},
		{"unless several tenants are low", threeTenants(low), "d", 4, hour},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, half)
			r.hearAll(c.reports)
			equal(r, "a request's wait", r.requestWait(c.tenant, getAs(c.credential)), c.want)
			equal(r, "an urgent key's", r.wait(urgent(spender(c.tenant, c.credential))), c.want)
			equal(r, "that of a call of Do", r.requestWait(c.tenant, do()), 0)
			r.configure(config{})
			equal(r, "a request's with no reserve", r.requestWait(c.tenant, getAs(c.credential)), 0)
			equal(r, "a key's with no reserve", r.wait(spender(c.tenant, c.credential)), 0)
		})
	}
}

func TestRequestsInFlightCountAgainstAReserve(t *testing.T) {
	for _, c := range []struct {
		reason              string
		sentFirst, answered bool
		wantAfter           time.Duration
	}{
		{"until they are answered", false, true, 0},
		{"also if they were sent before any quota was known", true, true, 0},
		{"one that is cancelled may have been counted", false, false, hour},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, half)
			if !c.sentFirst {
				r.hear("a", getAs(1), window(served, 51, hour))
			}
			inFlight := r.send("a", getAs(1), place{})
			r.send("a", do(), place{})
			r.hear("a", getAs(1), window(served, 51, hour))
			equal(r, "wait", r.requestWait("a", getAs(1)), hour)
			inFlight.End(c.answered)
			equal(r, "wait afterwards", r.requestWait("a", getAs(1)), c.wantAfter)
		})
	}
}

func TestAResetDoesNotReleaseMoreThanAReserveAllows(t *testing.T) {
	r := newRig(t, half)
	r.hear("a", getAs(1), window(served, 50, minute))
	r.sleep(minute)
	n := 0
	for ; n < 100 && r.requestWait("a", getAs(1)) == 0; n++ {
		r.send("a", getAs(1), place{})
	}
	equal(r, "requests sent before any answer", n, 50)
}

func TestAKeyStartsOnlyIfAUsualReconcileFitsAboveTheReserve(t *testing.T) {
	r := newRig(t, half)
	r.run(spender("a", 0), window(served, 57, hour), window(served, 56, hour), window(served, 55, hour))
	equal(r, "wait with five to spare", r.wait(spender("a", 0)), 0)
	a := r.start(spender("a", 0))
	between(r, "wait beside an attempt that needs three", r.wait(spender("a", 0)), 59*minute, hour)
	a.end()
	equal(r, "wait after it", r.wait(spender("a", 0)), 0)
}

func TestUnderAReserveARequestIsFreeOnlyOnceThatHasBeenShown(t *testing.T) {
	left := func(n int) answer { return window(served, n, hour) }
	for _, c := range []struct {
		reason   string
		answers  []answer
		inFlight int
		free     bool
	}{
		{"it has had no answer", nil, 0, false},
		{"its answers have no quota", []answer{served}, 0, true},
		{"it left the quota as it was", []answer{left(80), left(80)}, 1, true},
		{"it is charged", []answer{left(80), left(79)}, 1, false},
		{"it was charged later", []answer{left(80), left(80), left(79)}, 1, false},
		{"another request was in flight", []answer{left(80), left(80)}, 2, false},
		{"nothing was left to take", []answer{left(0), left(0)}, 1, false},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, half)
			for range c.inFlight {
				r.send("a", getAs(1), place{})
			}
			for _, with := range c.answers {
				r.hear("a", head(getAs(1)), with)
			}
			r.hear("a", getAs(1), left(40))
			equal(r, "it may go", r.requestWait("a", head(getAs(1))) == 0, c.free)
		})
	}
}

func TestACancelledRequestTakesOneFromWhatIsLeft(t *testing.T) {
	for _, c := range []struct{ before, after int }{{80, 79}, {0, 0}} {
		r := newRig(t, half)
		r.hear("a", getAs(1), window(served, c.before, hour))
		r.send("a", getAs(1), place{}).End(false)
		equal(r, "left", *r.status().QuotaRemaining, c.after)
	}
}

func TestAReconcileThatNeedsMoreThanAReserveLeavesStartsAtTheReset(t *testing.T) {
	r := newRig(t, config{Limits: limits{Reserve: 0.99}})
	r.run(spender("a", 0), window(served, 99, hour), window(served, 98, hour), window(served, 97, hour))
	equal(r, "wait", r.wait(spender("a", 0)), hour)
}

func TestAKeyNeedsOneRequestAboveAReserveHoweverFewOthersSpend(t *testing.T) {
	r := newRig(t, half)
	r.run(keyOf("a"), served)
	r.u.Hear(r.now, "a", getAs(1), window(served, 50, hour))
	equal(r, "wait", r.wait(spender("a", 1)), hour)
}

func TestATenantsLongerWaitForAReserveStands(t *testing.T) {
	r := newRig(t, half)
	r.hear("a", getAs(9), window(served, 90, hour))
	r.hearAll(threeTokens(window(served, 50, hour)))
	for _, tenant := range []string{"b", "c", "d"} {
		r.hear(tenant, getAs(7), window(served, 50, minute))
	}
	about(r, "a request's wait", r.requestWait("a", getAs(9)), hour)
	about(r, "a key's", r.wait(spender("a", 9)), hour)
}

func TestAnAnswerThatWasOvertakenDoesNotShowThatARequestIsFree(t *testing.T) {
	r, q := newRig(t, half), head(getAs(1))
	slow := r.start(keyOf("a"))
	q.Sent = r.now
	r.hear("a", head(getAs(1)), window(served, 40, hour))
	slow.answer(q, window(served, 41, hour))
	equal(r, "wait", r.requestWait("a", head(getAs(1))), hour)
}

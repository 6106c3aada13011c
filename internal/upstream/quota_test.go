package upstream_test

import (
	"testing"
	"time"
)

func ofShape(shape uint64, q *request) *request {
	q.Shape = shape
	return q
}

func head(q *request) *request {
	q.Shape, q.MayBeFree = 2, true
	return q
}

func TestWhenAKeyMayStartAfterAnswersWithAQuota(t *testing.T) {
	noLimit := window(refused, 0, minute)
	noLimit.Quotas[0].Limit = 0
	for _, c := range []struct {
		reason  string
		config  config
		answers []answer
		want    time.Duration
	}{
		{"some is left", config{}, []answer{window(served, 1, hour)}, 0},
		{"it is spent until its reset", config{}, []answer{window(refused, 0, 20*minute)}, 20 * minute},
		{"also if its size is not given", config{}, []answer{noLimit}, minute},
		{"no longer than the user allows", config{MaxRetryAfter: minute}, []answer{window(refused, 0, hour)}, minute},
		{"a bucket is spent until one request is back", config{}, []answer{bucket(served, 0)}, minute},
		{"one that has never refused may not be enforced", config{}, []answer{window(served, 0, hour)}, 0},
		{"one that has is", config{}, []answer{window(refused, 0, hour), window(served, 0, hour)}, hour},
		{"a refusal with some left is not its doing", config{}, []answer{window(refused, 5, hour), window(served, 0, hour)}, 0},
		{"a later answer lifts it", config{}, []answer{window(refused, 0, hour), window(served, 50, hour)}, 0},
		{"an answer with no quota does not", config{}, []answer{window(refused, 0, hour), served}, hour},
		{"the user has turned learning off", config{AdaptiveDisabled: true}, []answer{window(refused, 0, hour)}, 0},
		{"the throttle only observes", config{Observe: true}, []answer{bucket(served, 0)}, 0},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, c.config)
			for _, with := range c.answers {
				r.hear("a", getAs(1), with)
			}
			about(r, "wait", r.wait(spender("a", 1)), c.want)
			equal(r, "an urgent key's", r.wait(urgent(spender("a", 1))), 0)
			equal(r, "that of a key which spends none", r.wait(keyOf("a")), 0)
		})
	}
}

func TestASpentQuotaShowsInTheStatusForAsLongAsItBinds(t *testing.T) {
	for _, c := range []struct {
		reason string
		config config
		answer answer
		want   time.Duration
	}{
		{"until its reset", config{}, window(refused, 0, hour), hour},
		{"or as long as the user allows", config{MaxRetryAfter: minute}, window(refused, 0, hour), minute},
		{"a reserve holds whatever else is set", config{Limits: limits{Reserve: 0.5}, MaxRetryAfter: minute, AdaptiveDisabled: true}, window(served, 40, hour), hour},
		{"a bucket does not flicker between two requests", config{}, bucket(served, 0), 3 * minute},
		{"learning is off", config{AdaptiveDisabled: true}, window(served, 0, hour), 0},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, c.config)
			r.hear("a", getAs(1), c.answer)
			equal(r, "healthy in", r.until(r.u.HealthyAt()), c.want)
			equal(r, "limited", r.state() == limited, c.want > 0)
			equal(r, "spent", r.status().QuotaSpent, c.want > 0)
			equal(r, "a tenant waits", len(r.u.Tenants(r.now)) == 1, c.want > 0)
		})
	}
}

func TestTheStatusHasTheLeastThatAnyCredentialHasLeft(t *testing.T) {
	r := newRig(t, config{})
	r.hear("a", getAs(1), bucket(served, 10))
	r.hear("a", getAs(2), window(served, 30, hour))
	for _, c := range []struct {
		after time.Duration
		want  int
	}{{0, 10}, {5 * minute, 15}, {30 * minute, 30}, {5 * hour, 100}} {
		r.sleep(c.after)
		equal(r, "left", *r.status().QuotaRemaining, c.want)
	}
	r = newRig(t, config{})
	r.hear("a", getAs(1), bucket(served, 10))
	r.sleep(5 * hour)
	equal(r, "left in a bucket that is full", *r.status().QuotaRemaining, 100)
}

func TestAQuotaThatIsNotEnforcedIsIgnoredUntilItRefuses(t *testing.T) {
	r := newRig(t, config{})
	r.hear("a", getAs(1), window(served, 0, hour))
	test := r.start(spender("a", 1))
	between(r, "wait while one attempt tests it", r.wait(spender("a", 1)), second, 5*second)
	before := r.u.Loosened()
	test.call(getAs(1), window(served, 0, hour))
	equal(r, "wait once that is served", r.wait(spender("a", 1)), 0)
	equal(r, "state", r.state(), healthy)
	equal(r, "the line is told", r.u.Loosened() != before, true)
	test.end()
	r.hear("a", getAs(1), window(refused, 0, hour))
	equal(r, "wait after a refusal", r.wait(spender("a", 1)), hour)
}

func TestWhatDoesNotShowThatAQuotaIsUnenforced(t *testing.T) {
	for _, c := range []struct {
		reason  string
		first   answer
		request *request
		next    answer
	}{
		{"it took the last request", window(served, 1, hour), getAs(1), window(served, 0, hour)},
		{"it was in another window", window(served, 0, minute), getAs(1), window(served, 0, hour)},
		{"it may have been free", window(served, 0, hour), head(getAs(1)), window(served, 0, hour)},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			r.hear("a", getAs(1), c.first)
			r.hear("a", c.request, c.next)
			equal(r, "state", r.state(), limited)
		})
	}
}

func TestAnAnswerThatWasOvertakenDoesNotAddToAQuota(t *testing.T) {
	for _, c := range []struct {
		reason      string
		reset, want time.Duration
	}{
		{"in the same window it is out of date", 20 * minute, 20 * minute},
		{"in the next it is news", hour, 0},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			slow, q := r.start(keyOf("a")), getAs(1)
			q.Sent = r.now
			r.hear("a", getAs(1), window(refused, 0, 20*minute))
			slow.answer(q, window(served, 5, c.reset))
			slow.end()
			equal(r, "wait", r.wait(spender("a", 1)), c.want)
		})
	}
}

func TestKeysWaitForEnoughOfABucketToFinish(t *testing.T) {
	twoThenRefused := []answer{bucket(served, 1), bucket(served, 0), bucket(refused, 0)}
	for _, c := range []struct {
		reason  string
		answers []answer
		runs    int
		want    time.Duration
	}{
		{"one large reconcile adds only one request", twoThenRefused, 1, 2 * minute},
		{"it grows to what a reconcile needs, and no further", twoThenRefused, 5, 3 * minute},
		{"the retries of one request need no more", []answer{bucket(refused, 0), bucket(refused, 0), bucket(refused, 0)}, 5, minute},
		{"a request that follows a refused one counts", []answer{bucket(refused, 0), bucket(served, 0), bucket(refused, 0)}, 5, 3 * minute},
		{"a reconcile that finished had enough", []answer{bucket(served, 1), bucket(served, 0)}, 5, minute},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			for range c.runs {
				r.run(spender("a", 0), c.answers...)
			}
			equal(r, "wait", r.wait(spender("a", 0)), c.want)
		})
	}
}

func TestAWindowIsUsedToItsLastRequest(t *testing.T) {
	r := newRig(t, config{})
	r.run(spender("a", 0), window(served, 0, minute), window(refused, 0, minute))
	r.run(spender("a", 0), window(served, 1, minute))
	equal(r, "wait", r.wait(spender("a", 0)), 0)
}

func TestAttemptsUnderWayCountAgainstAQuota(t *testing.T) {
	r := newRig(t, config{})
	r.hear("a", getAs(1), window(refused, 0, second))
	r.hear("a", getAs(1), window(served, 2, hour))
	first := r.start(spender("a", 1))
	equal(r, "wait beside one", r.wait(spender("a", 1)), 0)
	r.start(spender("a", 1))
	between(r, "wait beside two", r.wait(spender("a", 1)), 59*minute, hour)
	equal(r, "a call, which is not known to be refused", r.startEarly(keyOf("a")).try(getAs(1)), sent)
	first.end()
	between(r, "wait beside that call and one attempt", r.wait(spender("a", 1)), 59*minute, hour)
}

func TestWhichRequestsASpentQuotaHoldsBack(t *testing.T) {
	manyShapes := func(r *rig) {
		for shape := range uint64(20) {
			r.hear("a", ofShape(10+shape, getAs(1)), window(served, 50, hour))
		}
	}
	for _, c := range []struct {
		reason  string
		before  func(*rig)
		request *request
		want    outcome
	}{
		{"one like those that spent it", func(*rig) {}, getAs(1), heldBack},
		{"not a call of Do", manyShapes, &request{Request: getAs(1).Request}, sent},
		{"not one of a new shape", func(*rig) {}, ofShape(3, getAs(1)), sent},
		{"unless nearly every request has its own", manyShapes, ofShape(3, getAs(1)), heldBack},
		{"which many requests of one shape do not show", func(r *rig) {
			for range 20 {
				r.hear("a", getAs(1), window(served, 50, hour))
			}
		}, ofShape(3, getAs(1)), sent},
		{"even then not one that may be free", manyShapes, head(getAs(1)), sent},
		{"nor one whose answers have no quota", func(r *rig) {
			manyShapes(r)
			r.hear("a", ofShape(3, getAs(1)), served)
		}, ofShape(3, getAs(1)), sent},
		{"one answer with none does not undo the others", func(r *rig) {
			manyShapes(r)
			r.hear("a", ofShape(10, getAs(1)), served)
		}, ofShape(10, getAs(1)), heldBack},
		{"shapes that may be free do not make many", func(r *rig) {
			for shape := range uint64(20) {
				r.hear("a", ofShape(10+shape, head(getAs(1))), window(served, 50, hour))
			}
		}, ofShape(3, getAs(1)), sent},
		{"a bare refusal does not show that", func(r *rig) {
			manyShapes(r)
			r.hear("a", ofShape(3, getAs(1)), refused)
			r.u.Hear(r.now, "a", ofShape(3, getAs(1)), answer{})
			r.hear("a", ofShape(3, do()), served)
		}, ofShape(3, getAs(1)), heldBack},
		{"not a HEAD that was served", func(r *rig) { r.hear("a", head(getAs(1)), window(served, 50, hour)) }, head(getAs(1)), sent},
		{"but one that the quota has refused", func(r *rig) {
			r.hear("a", head(getAs(1)), window(refused, 0, hour))
			r.hear("a", head(getAs(1)), window(served, 50, hour))
		}, head(getAs(1)), heldBack},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			c.before(r)
			r.hear("a", getAs(1), window(refused, 0, hour))
			equal(r, "call", r.startEarly(keyOf("a")).try(c.request), c.want)
		})
	}
}

func TestQuotasWithDifferentNamesAreApart(t *testing.T) {
	r, search := newRig(t, config{}), window(served, 1, hour)
	search.Quotas[0].Name = "search"
	r.hear("a", getAs(1), window(refused, 0, hour))
	r.hear("a", ofShape(3, getAs(1)), search)
	a := r.startEarly(keyOf("a"))
	equal(r, "a search", a.try(ofShape(3, getAs(1))), sent)
	equal(r, "another request", a.try(getAs(1)), heldBack)
}

func TestASpentQuotaOpensNoBreaker(t *testing.T) {
	r := newRig(t, config{})
	for range 20 {
		r.hear("a", getAs(1), window(refused, 0, hour))
	}
	equal(r, "another tenant's wait", r.wait(spender("b", 2)), 0)
	equal(r, "open", r.u.Open(spender("a", 1)), false)
}

func TestTheTablesOfQuotasAreBounded(t *testing.T) {
	r := newRig(t, config{})
	r.hear("a", head(getAs(0)), window(refused, 0, hour))
	for i := range uint64(10_000) {
		r.u.Hear(r.now, "b", ofShape(10+i, getAs(i+1)), window(refused, 0, hour))
	}
	between(r, "credentials that are kept", len(r.u.Tenants(r.now)), 1000, 10_000)
	equal(r, "a request whose shape has been forgotten", r.startEarly(keyOf("a")).try(head(getAs(0))), sent)
}

func TestAQuotaWithNoNameBindsOnlyTheRequestsThatSpendIt(t *testing.T) {
	for _, c := range []config{{}, half} {
		r, spent := newRig(t, c), bucket(refused, 0)
		spent.Quotas[0].Name = ""
		r.hear("a", head(getAs(0)), served)
		r.hearAll(append(threeTokens(spent), report{"a", 0, spent}))
		equal(r, "wait", r.wait(keyOf("a")), 0)
		equal(r, "known to be refused", !r.u.RefusingSince(r.now, keyOf("a")).IsZero(), false)
		equal(r, "call", r.startEarly(keyOf("a")).try(head(getAs(0))), sent)
		equal(r, "wait for the reserve", r.requestWait("a", head(getAs(0))), 0)
		equal(r, "another request", r.startEarly(keyOf("a")).try(getAs(0)), heldBack)
		equal(r, "a key that has changed waits with the others", r.u.Lane(r.now, changed(keyOf("a"))), r.u.Lane(r.now, keyOf("a")))
	}
}

func TestAnUntestedQuotaHoldsKeysOnlyWhileItIsSpent(t *testing.T) {
	r := newRig(t, config{})
	r.start(spender("a", 1))
	r.hear("a", getAs(1), window(served, 1, 2*second))
	equal(r, "wait with one left", r.wait(spender("a", 1)), 0)
	r.hear("a", getAs(1), window(served, 0, 2*second))
	equal(r, "wait with none", r.wait(spender("a", 1)), 2*second)
}

func TestAQuotaThatCameBackEarlyMayStillBeEnforced(t *testing.T) {
	r := newRig(t, config{})
	for _, left := range []int{0, 5, 0} {
		r.hear("a", getAs(1), window(served, left, hour))
	}
	equal(r, "state", r.state(), limited)
}

func TestOfTwoAnswersThatOverlapTheLowerCounts(t *testing.T) {
	r := newRig(t, config{})
	slow, q := r.start(keyOf("a")), getAs(1)
	q.Sent = r.now
	r.hear("a", getAs(1), window(served, 5, hour))
	slow.answer(q, window(served, 4, hour))
	equal(r, "left", *r.status().QuotaRemaining, 4)
}

func TestTheRefusalOfASpentQuotaLeavesItsTurnToTheNextKey(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	r.run(keyOf("a"), window(refused, 0, hour))
	equal(r, "wait", r.wait(keyOf("b")), 0)
}

func TestAnAttemptCountsAgainstOneQuotaAtATime(t *testing.T) {
	r, search := newRig(t, config{}), window(served, 50, hour)
	search.Quotas[0].Name = "search"
	r.hear("a", ofShape(3, getAs(1)), search)
	r.hear("a", getAs(1), bucket(served, 1))
	a := r.start(spender("a", 1))
	about(r, "wait", r.wait(spender("a", 1)), minute)
	a.ask(ofShape(3, getAs(1)))
	equal(r, "wait once it has turned to another", r.wait(spender("a", 1)), 0)
}

func TestACallWaitsForTheAttemptsBeforeItIfTheResetIsNear(t *testing.T) {
	r := newRig(t, config{})
	r.hear("a", getAs(1), window(refused, 0, second))
	r.hear("a", getAs(1), window(served, 1, 3*second))
	r.start(spender("a", 1))
	equal(r, "call", r.startEarly(keyOf("a")).try(getAs(1)), waits)
}

func TestRequestsThatAreFreeAddNothingToWhatAReconcileNeeds(t *testing.T) {
	r := newRig(t, config{})
	r.start(keyOf("a")).call(head(getAs(1)), bucket(served, 0)).call(getAs(1), bucket(refused, 0)).end()
	equal(r, "wait", r.wait(spender("a", 1)), minute)
}

func TestAQuotaThatSaysNothingOfItsReturnHoldsNoKey(t *testing.T) {
	r, bare := newRig(t, config{}), window(refused, 0, 0)
	bare.Quotas[0].Exact, bare.Quotas[0].Limit = false, 1
	r.hear("a", getAs(1), bare)
	r.start(spender("a", 1))
	equal(r, "wait", r.wait(spender("a", 1)), 0)
	equal(r, "left", *r.status().QuotaRemaining, 0)
}

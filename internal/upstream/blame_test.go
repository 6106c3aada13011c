package upstream_test

import (
	"strings"
	"testing"
	"time"
)

func TestATenantThatIsRefusedAloneBacksOffAlone(t *testing.T) {
	r := newRig(t, config{})
	r.openTenant("bad")
	for range 40 {
		r.run(keyOf("bad"), retryAfter(second))
	}
	equal(r, "state", r.state(), healthy)
	equal(r, "another tenant's wait", r.wait(keyOf("a")), 0)
	equal(r, "all tenants wait", r.await(keyOf("bad")).Everyone, false)
	tenants := r.u.Tenants(r.now)
	if len(tenants) != 1 || tenants[0].Name != "bad" || tenants[0].Cause != "retry-after" {
		t.Errorf("the tenants that back off are %v", tenants)
	}

	leave := r.join(keyOf("bad"), 100_000)
	between(r, "its wait with many keys to try", r.wait(keyOf("bad")), second, 5*second)
	between(r, "time for ten of them", r.spread(keyOf("bad"), 10), 10*second, minute)
	leave()
	between(r, "its wait with one", r.wait(keyOf("bad")), 6*second, hour)
	between(r, "its wait after an event", r.wait(r.event(keyOf("bad"))), second, 5*second)

	r.run(keyOf("bad"), served)
	equal(r, "open after a served probe", r.u.Open(keyOf("bad")), false)
	for range 4 {
		r.sleep(500 * ms)
		r.run(keyOf("bad"), served)
		r.run(keyOf("bad"), served)
	}
	equal(r, "tenants that are paced while their keys wait", len(r.u.Tenants(r.now)), 1)
}

func TestATenantAnswersOnlyIfOthersAreServedMeanwhile(t *testing.T) {
	for _, c := range []struct {
		reason    string
		inBetween []string
		blamed    bool
	}{
		{"nobody is served", nil, false},
		{"only it is served", []string{"b"}, false},
		{"another is served", []string{"a"}, true},
		{"another is served, and then it is", []string{"a", "b"}, true},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			r.play("S")
			openings := 0
			for range 14 {
				for _, tenant := range c.inBetween {
					r.run(keyOf(tenant), served)
				}
				a := r.start(keyOf("b"))
				if a.answer(get(1), refused) {
					openings++
				}
				a.end()
			}
			equal(r, "its breaker has opened, once", openings == 1, c.blamed)
			equal(r, "it backs off alone", len(r.u.Tenants(r.now)) > 0, c.blamed)
		})
	}
}

func TestRefusedWritesDoNotStopReadsThatAreServed(t *testing.T) {
	for _, c := range []struct {
		reason, reads string
		since         time.Duration
		stops         bool
	}{
		{"a read was just served", "S", second, false},
		{"that was long ago", "S", minute, true},
		{"a read has been refused since", "SR", second, true},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			r.play(c.reads)
			r.sleep(c.since)
			r.run(writer(keyOf("a")), served)
			for range 8 {
				r.run(writer(keyOf("a")), refused)
			}
			equal(r, "open for reads", r.u.Open(keyOf("a")), c.stops)
			equal(r, "writes wait", r.wait(writer(keyOf("a"))) > 0, true)
		})
	}
}

func TestAFewKeysInAQuietControllerOpenNothing(t *testing.T) {
	r := newRig(t, config{})
	r.play("S")
	keys := []*key{keyOf("a"), keyOf("a"), keyOf("a")}
	for range 20 {
		for _, k := range keys {
			r.run(k, refused)
		}
	}
	equal(r, "state", r.state(), healthy)
	equal(r, "the key backs off alone", keys[0].History.Alone(), true)
}

func TestOneKeyIsEnoughToKeepABreakerOpen(t *testing.T) {
	r := newRig(t, config{})
	r.play("RRRRR")
	k := keyOf("a")
	for range 20 {
		r.run(k, refused)
	}
	between(r, "wait", r.wait(k), 5*second, hour)
	equal(r, "the key backs off alone", k.History.Alone(), false)
}

func TestAKeyThatIsRefusedBetweenSuccessesBacksOffAlone(t *testing.T) {
	r := newRig(t, config{})
	k := keyOf("a")
	for refusals := 1; refusals <= 6; refusals++ {
		r.play("SSS")
		r.run(k, refused)
		equal(r, "alone", k.History.Alone(), refusals > 4)
	}
}

// struckKeys returns keys that have been refused again and again while others were served.
func struckKeys(r *rig, n int) (keys []*key) {
	for range n {
		k := keyOf("a")
		for range 10 {
			r.play("SSS")
			r.run(k, refused)
		}
		keys = append(keys, k)
	}
	r.play("SSS")
	return keys
}

func TestKeysThatAreAlwaysRefusedCountForLittle(t *testing.T) {
	r := newRig(t, config{})
	for _, k := range struckKeys(r, 20) {
		r.run(k, refused)
	}
	equal(r, "state after 20 refusals in a row", r.state(), healthy)
}

func TestEnoughOfThoseKeysStillOpenTheBreaker(t *testing.T) {
	r := newRig(t, config{})
	for _, k := range struckKeys(r, 70) {
		r.run(k, refused)
	}
	equal(r, "state", r.state(), open)
}

func TestAKeyCountsInFullUntilARefusalHasBeenShownFalse(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	k := keyOf("a")
	for range 4 {
		r.run(k, refused)
		r.play(".SSS")
	}
	r.run(k, refused)
	equal(r, "further refusals that trip it", r.refusalsToTrip(), 1)
}

func TestAnOutageIsNotHeldAgainstAKey(t *testing.T) {
	r := newRig(t, config{})
	r.play("RSS")
	r.refusalsToTrip()
	keys := []*key{keyOf("a"), keyOf("a"), keyOf("a"), keyOf("a")}
	for range 4 {
		for _, k := range keys {
			r.run(k, refused)
		}
	}
	r.play("S")
	for _, k := range keys {
		r.run(k, refused)
	}
	between(r, "wait after their next refusals", r.wait(keyOf("a")), ms, hour)
}

func TestRefusalsWithNothingServedInBetweenAreNotHeldAgainstAKey(t *testing.T) {
	r, k := newRig(t, config{}), keyOf("a")
	r.limitTo(1)
	r.play(strings.Repeat("RS.S", 30))
	for range 60 {
		r.run(k, refused)
	}
	equal(r, "state", r.state(), open)
}

func TestTheFalseAlarmOfAKeyThatIsAlwaysRefusedRaisesTheRateOnlyALittle(t *testing.T) {
	r := newRig(t, config{})
	k := struckKeys(r, 1)[0]
	r.limitTo(1)
	r.run(k, refused)
	r.play("SS")
	between(r, "rate", r.rate(), 0.98, 1.1)
}

func TestATenantsRefusalPutsOffTheProbesOfOthersOnlyByTheLeastCooldown(t *testing.T) {
	r := newRig(t, config{})
	r.openTenant("bad")
	r.refusalsToTrip()
	r.play(".")
	r.start(urgent(keyOf("bad"))).call(get(1), refused).end()
	equal(r, "wait", r.wait(keyOf("a")), 250*ms)
}

func TestATenantsTurnThatWasNotUsedGoesToItsNextKey(t *testing.T) {
	for _, c := range []struct {
		reason string
		use    func(attempt)
	}{
		{"it made no call", func(attempt) {}},
		{"it made another kind of call", func(a attempt) { a.call(get(1), served) }},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			r.play("S")
			for range 20 {
				r.run(writer(keyOf("a")), refused)
				r.play("S")
			}
			a := r.startInTurn(writer(keyOf("a")))
			between(r, "wait while it runs", r.wait(writer(keyOf("a"))), second, hour)
			c.use(a)
			a.end()
			equal(r, "wait after it", r.wait(writer(keyOf("a"))), 0)
		})
	}
}

func TestARefusalThatATripExplainsIsNotHeldAgainstAKey(t *testing.T) {
	r, k := newRig(t, config{}), keyOf("a")
	r.limitTo(1)
	for range 3 {
		a := r.start(k)
		r.play("RRS")
		a.call(get(1), refused).end()
	}
	r.limitTo(1)
	r.play("RS.S")
	r.run(k, refused)
	r.play("SS")
	between(r, "rate after its false alarm", r.rate(), 1.3, 1.6)
}

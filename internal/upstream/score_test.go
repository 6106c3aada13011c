package upstream_test

import (
	"strings"
	"testing"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

func TestRefusalsThatOpenAHealthyUpstream(t *testing.T) {
	for _, c := range []struct {
		reason                   string
		workers, threshold, want int
	}{
		{"five by default", 50, 0, 5},
		{"fewer if the workers are fewer, since retries can keep them all busy", 4, 0, 4},
		{"but never fewer than three", 1, 0, 3},
		{"the user's threshold stands as it is", 1, 8, 8},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{Breaker: breaker.Options{Threshold: c.threshold}})
			for range c.want {
				equal(r, "before the last refusal", r.state(), healthy)
				r.run(&key{Tenant: "a", Guarded: true, Workers: c.workers}, refused)
			}
			equal(r, "after it", r.state(), open)
			r.play("RR")
			equal(r, "trips", r.status().Trips, 1)
		})
	}
}

func TestEarlierAnswersChangeWhatItTakesToOpen(t *testing.T) {
	for _, c := range []struct {
		reason, script string
		want           int
	}{
		{"successes save up no credit", strings.Repeat("S", 50), 5},
		{"a false alarm makes it more tolerant", "RSS", 7},
		{"one success does not wipe out four refusals", "RRRRS", 4},
		{"many do", "RRRRSSSSSSSS", 7},
		{"tolerance fades", "R" + strings.Repeat("S", 400), 6},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			r.play(c.script)
			equal(r, "refusals", r.refusalsToTrip(), c.want)
		})
	}
}

func TestSuccessesCountForLessIfTheClientRetriesByItself(t *testing.T) {
	r := newRig(t, config{})
	r.start(keyOf("a")).call(get(1), refused).call(get(1), refused).end()
	r.play("RRSSSSSSSS")
	between(r, "refusals, which would otherwise be 7", r.refusalsToTrip(), 3, 5)
}

func TestARefusalAtALearnedRateIsChecked(t *testing.T) {
	for _, c := range []struct {
		reason, script     string
		nextAtOnce, raised bool
	}{
		{"a success uses its turn", "S", false, false},
		{"a refusal leaves its turn to the next key", "R", true, false},
		{"one success may be luck, so the turn is passed on again", "RS", true, false},
		{"a second shows a false alarm", "RSS", false, true},
		{"a refusal in between starts the check again", "RSRS", true, false},
		{"a check that comes late shows nothing", "R.SS", false, false},
		{"a second check that comes late shows nothing", "RS.S", false, false},
		{"a second refusal confirms the first", "RR", false, false},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			r.limitTo(1)
			r.play(c.script)
			equal(r, "the next key starts at once", r.wait(keyOf("a")) == 0, c.nextAtOnce)
			equal(r, "the next turn is a check", r.u.Checking(), c.nextAtOnce)
			equal(r, "it is for a key that has not been refused", r.u.WantsUnrefused(), c.nextAtOnce)
			equal(r, "the rate is raised", r.rate() > 1.2, c.raised)
			equal(r, "state", r.state(), limited)
		})
	}
}

func TestAFalseAlarmRaisesTheRateOnce(t *testing.T) {
	for _, script := range []string{"RSS", "RSRSS"} {
		r := newRig(t, config{})
		r.limitTo(1)
		r.play(script)
		r.start(keyOf("a")).call(get(1), served).end()
		between(r, "rate after "+script, r.rate(), 1.2, 1.6)
	}
}

func TestWorkThatBeganBeforeARefusalDoesNotCheckIt(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	first, next := r.start(keyOf("a")), r.start(keyOf("a"))
	r.play("R")
	first.call(get(1), served).end()
	next.call(get(1), served).end()
	equal(r, "further refusals that trip it", r.refusalsToTrip(), 2)
	between(r, "rate", r.rate(), 0, 1.1)
}

func TestARetryThatIsServedShowsNoFalseAlarm(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	a := r.startInTurn(keyOf("a")).call(get(1), refused)
	r.sleep(ms)
	a.call(get(1), served).end()
	equal(r, "further refusals that trip it", r.refusalsToTrip(), 1)
}

func TestACutLowersTheRateToWhatWasServed(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(2)
	r.play(strings.Repeat("S.", 30) + "RR")
	between(r, "rate", r.rate(), 0.9, 1.3)
	between(r, "the rest after the cut", r.wait(keyOf("a")), second, 2*second)
	equal(r, "times that it has opened", r.status().Trips, 0)
}

func TestFalseAlarmsAreToleratedUpToAPoint(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	r.play(strings.Repeat("RS.S", 30))
	first := r.refusalsToTrip()
	between(r, "refusals that trip it", first, 10, 14)
	r.play("S")
	between(r, "refusals that trip it after a cut", r.refusalsToTrip(), 3, first-2)
}

func TestAnOpenBreakerTriesSeveralKeysAfterFalseAlarms(t *testing.T) {
	r := newRig(t, config{})
	r.play("RSS")
	r.refusalsToTrip()
	r.outage(10*second, refused)
	r.play("RR")
	shortest := hour
	for range 2 {
		r.play("R")
		shortest = min(shortest, r.wait(keyOf("a")))
	}
	equal(r, "the shorter wait after two probes", shortest, 250*ms)
}

func TestASecondTripWithNothingServedOpens(t *testing.T) {
	for _, c := range []struct {
		reason, script string
		config         config
		opens          bool
	}{
		{"nothing was served", "RRRR", config{}, true},
		{"something was served", "RRSRR", config{}, false},
		{"the breaker is disabled", "RRRR", config{BreakerDisabled: true}, false},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, c.config)
			r.limitTo(0.1)
			r.play(c.script)
			equal(r, "open", r.state() == open, c.opens)
			equal(r, "known to refuse from now", r.u.RefusingSince(r.now, keyOf("a")).Equal(r.now), c.opens)
			between(r, "wait, in which the rate has to give a turn", r.wait(keyOf("a")), 8*second, 30*second)
		})
	}
}

func TestWorkThatBeganBeforeATripChangesNothing(t *testing.T) {
	r := newRig(t, config{})
	var slow []attempt
	for range 10 {
		slow = append(slow, r.start(keyOf("a")))
	}
	r.play("RRRRR..........")
	slow[0].call(get(1), served).end()
	equal(r, "state after a late success", r.state(), open)
	equal(r, "what other replicas are told", r.u.News().Open, true)
	for _, a := range slow[1:] {
		a.call(get(1), refused).end()
	}
	equal(r, "wait after late refusals", r.wait(keyOf("a")), 250*ms)
}

func TestALateSuccessCanShowThatATripWasAFalseAlarm(t *testing.T) {
	for _, c := range []struct {
		reason     string
		beganAfter bool
		want       int
	}{
		{"work that began after the refused work shows it, once", true, 4},
		{"work that began before shows nothing", false, 2},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			r.limitTo(1)
			r.play("R")
			all := []attempt{r.start(keyOf("a")), r.start(keyOf("a")), r.start(keyOf("a"))}
			if !c.beganAfter {
				all[0], all[2] = all[2], all[0]
			}
			all[0].call(get(1), refused).end()
			all[1].call(get(1), served).end()
			all[2].call(get(1), served).end()
			equal(r, "refusals that trip it again", r.refusalsToTrip(), c.want)
		})
	}
}

func TestServedNewcomersRaiseTheRate(t *testing.T) {
	for _, c := range []struct {
		reason, before string
		oneIsRefused   bool
		raised         bool
	}{
		{"the limit may bind only the keys that came before", "......", false, true},
		{"keys that keep arriving are no newcomers", "..", false, false},
		{"the limit binds them too", "......", true, false},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			r.limitTo(1)
			r.event(keyOf("a"))
			r.run(r.event(keyOf("a")), refused)
			r.play("." + "S" + c.before)
			if c.oneIsRefused {
				r.run(r.event(keyOf("a")), refused)
				r.play(".S")
			}
			for range 3 {
				r.run(r.event(keyOf("a")), served)
			}
			equal(r, "the rate is raised", r.rate() > 2, c.raised)
		})
	}
}

func TestToleranceOutlastsALimit(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	r.play(strings.Repeat("RS.S", 30))
	r.sleep(100 * hour)
	r.play("RSS")
	between(r, "refusals that open it", r.refusalsToTrip(), 15, 17)
}

func TestARefusalThatNoTurnWasTakenForIsCheckedToo(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	r.startEarly(unguarded("a")).Refused(r.now, 0, "429")
	equal(r, "wait", r.wait(keyOf("a")), 0)
}

func TestKeysThatCameBeforeATripAreNoNewcomers(t *testing.T) {
	r := newRig(t, config{})
	r.play("R..........")
	backlog := r.event(keyOf("a"))
	r.refusalsToTrip()
	r.play("S")
	for range 3 {
		r.start(backlog).call(get(1), served).end()
	}
	between(r, "rate", r.rate(), 2, 6)
}

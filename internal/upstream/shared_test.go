package upstream_test

import (
	"strings"
	"testing"
	"time"
)

// cooldown returns another replica's news of an open breaker.
func (r *rig) cooldown(d time.Duration) news {
	return news{Open: true, Until: r.now.Add(d), QPS: 1, Horizon: hour}
}

func TestWhatOtherReplicasAreTold(t *testing.T) {
	r := newRig(t, config{})
	r.play("RRRR")
	equal(r, "before a trip", r.u.News(), news{})
	r.play("R")
	first := r.u.News()
	equal(r, "open", first.Open, true)
	equal(r, "cooldown", r.until(first.Until), 250*ms)
	r.play("RRR")
	equal(r, "soon after, when they may have a probe of their own", r.u.News(), first)
	r.outage(minute, refused)
	between(r, "cooldown in a long outage", r.u.News().Until.Sub(r.u.News().At), 5*second, minute)
	r.play("S")
	equal(r, "open after a served probe", r.u.News().Open, false)
	lifted := r.u.News()
	r.play("SSS")
	equal(r, "after further successes", r.u.News(), lifted)
}

func TestASharedRateCountsCalls(t *testing.T) {
	for _, adaptive := range []bool{true, false} {
		r := newRig(t, config{AdaptiveDisabled: !adaptive})
		r.run(keyOf("a"), served, served, served)
		r.play("RRRRR")
		equal(r, "it has a rate", r.u.News().QPS > 0, adaptive)
		if adaptive {
			between(r, "the first guess, for reconciles of three calls", r.u.News().QPS, 9, 15)
		}
	}
}

func TestKeysThatWereRefusedBeforeHoldNoOtherReplica(t *testing.T) {
	r := newRig(t, config{})
	for _, k := range struckKeys(r, 70) {
		r.run(k, refused)
	}
	equal(r, "state", r.state(), open)
	r.play("S")
	equal(r, "news", r.u.News(), news{})
}

func TestAnotherReplicasCooldown(t *testing.T) {
	for _, c := range []struct {
		reason, before string
		config         config
		low, high      time.Duration
	}{
		{"holds even new keys, and replicas resume apart", "", config{}, 10*minute + ms, 10*minute + second},
		{"not if this one is being served", "S.", config{}, 0, 0},
		{"unless that was a while ago", "S..........", config{}, 10 * minute, 11 * minute},
		{"no longer than the user allows", "", config{MaxRetryAfter: minute}, minute, minute},
		{"not with the breaker disabled", "", config{BreakerDisabled: true}, 0, 2 * second},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, c.config)
			r.play(c.before)
			r.adopt(r.cooldown(10 * minute))
			between(r, "wait", r.wait(r.event(keyOf("a"))), c.low, c.high)
			r.sleep(10 * second)
			equal(r, "a call is held back", r.startEarly(keyOf("a")).try(get(1)) == heldBack, c.low > 0)
			equal(r, "known to refuse", !r.u.RefusingSince(r.now, keyOf("a")).IsZero(), c.low > 0)
		})
	}
}

func TestLaterNewsEndsACooldown(t *testing.T) {
	r := newRig(t, config{})
	r.adopt(r.cooldown(hour))
	r.adopt(news{QPS: 1})
	equal(r, "after a served probe elsewhere", r.state(), limited)
	r.adopt(news{})
	equal(r, "after a reset elsewhere", r.state(), healthy)
	r.play("RRRRR")
	r.adopt(news{})
	equal(r, "after one that has nothing to do with this replica's own trip", r.state(), open)
}

func TestAProbeThatIsServedHereEndsAnotherReplicasCooldown(t *testing.T) {
	r := newRig(t, config{})
	r.adopt(r.cooldown(hour))
	r.run(urgent(keyOf("a")), served)
	equal(r, "it has news", r.u.News().At, r.now)
	between(r, "wait", r.wait(keyOf("a")), 0, 2*second)
}

func TestReplicasThatAreRefusedTogetherSaySoOnce(t *testing.T) {
	for _, c := range []struct {
		reason string
		outage time.Duration
		other  news
		silent bool
	}{
		{"the other's cooldown covers its own", 0, news{Open: true}, true},
		{"its own is longer", hour, news{Open: true}, false},
		{"the other has only a rate", 0, news{QPS: 1}, false},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			r.play("RRRRR")
			r.outage(c.outage, refused)
			for r.until(r.u.News().Until) == 0 && r.status().Calls < 1000 {
				r.play("R")
			}
			c.other.Until = r.now.Add(second)
			r.adopt(c.other)
			equal(r, "it has nothing to say", r.u.News().At.IsZero(), c.silent)
		})
	}
}

func TestAStandbyKeepsARateUntilItHasWork(t *testing.T) {
	r := newRig(t, config{})
	r.run(keyOf("a"), served, served)
	r.adopt(news{QPS: 2, Horizon: 10 * second})
	r.sleep(5 * minute)
	r.u.Expire(r.now, nil)
	for range 3 {
		r.run(r.event(keyOf("a")), served, served)
	}
	between(r, "reconciles of two calls a second", r.rate(), 0.9, 1.1)
	equal(r, "rate in the status", r.status().QPS, 2)
	r.sleep(minute)
	equal(r, "state once the work is over", r.state(), healthy)
}

func TestACutIsNotMadeAgainForWorkThatBeganBeforeItsNews(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	r.play("R")
	slow := []attempt{r.start(keyOf("a")), r.start(keyOf("a")), r.start(keyOf("a"))}
	r.sleep(ms)
	r.adopt(news{QPS: 1, Horizon: hour})
	slow[0].call(get(1), served).end()
	slow[1].call(get(1), refused).end()
	slow[2].call(get(1), refused).end()
	equal(r, "refusals that trip it", r.refusalsToTrip(), 2)
	equal(r, "state", r.state(), limited)
}

func TestAnotherReplicasCutLowersTheToleranceHere(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	r.play(strings.Repeat("RS.S", 30) + "R")
	r.adopt(news{QPS: 1, Horizon: hour})
	between(r, "wait, although a refusal had left a turn", r.wait(keyOf("a")), ms, 2*second)
	between(r, "refusals that trip it, which would otherwise be 14", r.refusalsToTrip(), 5, 11)
}

func TestReplicasResumeWithinSecondsHoweverLowTheRate(t *testing.T) {
	r := newRig(t, config{})
	r.adopt(news{Open: true, Until: r.now.Add(minute), QPS: 0.001})
	between(r, "wait", r.wait(keyOf("a")), minute, minute+5*second)
}

func TestARateIsKeptThroughALongCooldown(t *testing.T) {
	r := newRig(t, config{})
	r.adopt(news{Open: true, Until: r.now.Add(hour), QPS: 1, Horizon: minute})
	r.sleep(hour + 2*minute)
	r.u.Expire(r.now, nil)
	equal(r, "state", r.state(), limited)
}

func TestAnOutageRightAfterACutIsShared(t *testing.T) {
	r := newRig(t, config{})
	r.limitTo(1)
	r.play("RR")
	equal(r, "the cut has a rate", r.u.News().QPS > 0, true)
	r.play("RR")
	equal(r, "open", r.u.News().Open, true)
}

package upstream_test

import (
	"strings"
	"testing"
	"time"
)

var (
	oneASecond     = config{Limits: limits{QPS: 1}}
	oneEachTenant  = config{Limits: limits{TenantQPS: 1}}
	bothKindsOfQPS = []config{oneASecond, oneEachTenant}
)

func TestADeclaredRateBindsRequests(t *testing.T) {
	for _, c := range []struct {
		reason      string
		limits      limits
		requests    int
		own, others time.Duration
	}{
		{"of every tenant", limits{QPS: 1}, 1, second, second},
		{"not within the burst", limits{QPS: 1, Burst: 3}, 2, 0, 0},
		{"after the burst", limits{QPS: 1, Burst: 3}, 3, second, second},
		{"of one tenant", limits{TenantQPS: 1}, 1, second, 0},
		{"those that went while observing leave no debt", limits{QPS: 1}, 50, second, second},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{Limits: c.limits})
			for range c.requests {
				r.send("a", get(1), place{}).End(true)
			}
			equal(r, "a request's wait", r.requestWait("a", get(1)), c.own)
			equal(r, "an urgent key's, with no guard", r.wait(urgent(unguarded("a"))), c.own)
			equal(r, "another tenant's", r.requestWait("b", get(1)), c.others)
			equal(r, "all tenants wait", r.ticket("a", get(1), place{}).ReadyAt(r.now).Everyone, c.others > 0)
			r.configure(config{})
			equal(r, "wait once the limit is lifted", r.requestWait("a", get(1)), 0)
		})
	}
}

func TestTheDelayOfARequestIncludesThoseAheadOfIt(t *testing.T) {
	r := newRig(t, oneASecond)
	equal(r, "with a turn free", r.ticket("a", get(1), place{}).Delay(r.now, 3), 0)
	r.send("a", get(1), place{}).End(true)
	equal(r, "behind three", r.ticket("a", get(1), place{}).Delay(r.now, 3), 4*second)
	equal(r, "time for ten keys", r.spread(keyOf("a"), 10), 10*second)
}

func TestAStartThatNoGuardSeesCountsAsARequest(t *testing.T) {
	for _, c := range bothKindsOfQPS {
		r := newRig(t, c)
		r.start(unguarded("a")).end()
		equal(r, "wait", r.requestWait("a", get(1)), second)
		r.startInTurn(unguarded("a")).End(r.now, false)
		about(r, "a guarded key's wait after one that failed", r.wait(keyOf("a")), second)
	}
}

func TestTheSameRequestIsNotChargedTwice(t *testing.T) {
	for _, c := range []struct {
		reason string
		inner  func(*rig) *ticket
		want   time.Duration
	}{
		{"a request inside a call of Do", func(r *rig) *ticket {
			return r.ticket("a", get(1), place{Inside: r.send("a", do(), place{})})
		}, 0},
		{"even if it has lost its context", func(r *rig) *ticket {
			r.send("a", do(), place{})
			return r.ticket("a", get(1), place{Unsure: true})
		}, 0},
		{"a call of Do with no context, in a reconcile that was charged", func(r *rig) *ticket {
			r.start(unguarded("a"))
			return r.ticket("a", do(), place{Unsure: true})
		}, 0},
		{"the first request that a guard sees of such a reconcile", func(r *rig) *ticket {
			r.start(unguarded("a")).ask(get(1))
			return r.ticket("a", get(1), place{})
		}, 0},
		{"a second request inside is charged", func(r *rig) *ticket {
			in := place{Inside: r.send("a", do(), place{})}
			r.send("a", get(1), in).End(true)
			return r.ticket("a", get(2), in)
		}, second},
		{"so is one whose turn another has had since", func(r *rig) *ticket {
			in := place{Inside: r.send("a", do(), place{})}
			r.sleep(second)
			r.send("a", get(1), place{})
			return r.ticket("a", get(2), in)
		}, second},
		{"one that is known to be no part of the call", func(r *rig) *ticket {
			r.send("a", do(), place{})
			return r.ticket("a", get(1), place{})
		}, second},
		{"one after the call has ended", func(r *rig) *ticket {
			r.send("a", do(), place{}).End(true)
			return r.ticket("a", get(1), place{Unsure: true})
		}, second},
		{"one beside another request", func(r *rig) *ticket {
			r.send("a", get(1), place{})
			return r.ticket("a", get(2), place{Unsure: true})
		}, second},
		{"and a call of Do beside another", func(r *rig) *ticket {
			r.send("a", do(), place{})
			return r.ticket("a", do(), place{Unsure: true})
		}, second},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, oneASecond)
			equal(r, "wait", r.ticketWait(c.inner(r)), c.want)
		})
	}
}

func TestGuardedKeysStartAsFastAsTheirCallsCanGo(t *testing.T) {
	for _, c := range bothKindsOfQPS {
		r := newRig(t, c)
		r.run(keyOf("a"), served, served, served)
		r.run(keyOf("a"), served, served, served)
		about(r, "wait after reconciles of three calls", r.wait(keyOf("a")), 3*second)
		r.startInTurn(keyOf("a")).end()
		equal(r, "wait after one that made none", r.wait(keyOf("a")), 0)
		r.run(keyOf("a"), served, served, served)
		r.startEarly(keyOf("a")).call(get(1), answer{}).end()
		about(r, "wait after one that had taken no turn", r.wait(keyOf("a")), 3*second)
		c.Observe = true
		r.configure(c)
		equal(r, "wait while observing", r.wait(keyOf("a")), 0)
	}
}

func TestNoKeyStartsWhileRequestsPileUpForARate(t *testing.T) {
	for _, c := range bothKindsOfQPS {
		r := newRig(t, c)
		r.send("a", get(1), place{}).End(true)
		first, next := r.ticket("a", get(1), place{}), r.ticket("a", get(2), place{})
		first.Queue(r.now)
		equal(r, "wait behind one", r.wait(keyOf("a")), 0)
		next.Queue(r.now)
		r.sleep(minute)
		r.u.Expire(r.now, nil)
		equal(r, "wait behind two", r.wait(keyOf("a")), second)
		first.Charge(r.now)
		equal(r, "wait once one has gone", r.wait(keyOf("a")), 0)
		first.End(true)
		r.ticket("a", get(3), place{}).Queue(r.now)
		equal(r, "wait behind two again", r.wait(keyOf("a")), second)
		next.End(false)
		equal(r, "wait once one has given up", r.wait(keyOf("a")), 0)
	}
}

func TestNoKeyStartsWhileRequestsPileUpForSeats(t *testing.T) {
	r := newRig(t, config{Limits: limits{MaxInFlight: 2}})
	r.ticket("a", get(1), place{}).Queue(r.now)
	r.sleep(600 * ms)
	next := r.ticket("a", get(2), place{})
	next.Queue(r.now)
	equal(r, "wait at first", r.wait(keyOf("a")), 0)
	r.sleep(600 * ms)
	equal(r, "wait after a second", r.wait(keyOf("a")), never)
	next.End(false)
	equal(r, "wait with fewer than the seats", r.wait(keyOf("a")), 0)
}

func TestAllTenantsCompeteOnlyForLimitsThatTheyShare(t *testing.T) {
	for _, c := range []config{oneASecond, oneSeat, oneEachTenant} {
		r := newRig(t, c)
		equal(r, "paced", r.u.Paced(r.now), c.TenantQPS == 0)
	}
}

func TestARequestWhoseTurnHasComeStillNeedsASeat(t *testing.T) {
	r := newRig(t, config{Limits: limits{QPS: 1, TenantQPS: 1, MaxInFlight: 1}})
	r.send("a", get(1), place{})
	r.sleep(minute)
	equal(r, "wait", r.requestWait("a", get(2)), never)
}

func TestTheCallsOfAUsualReconcileAreThoseOfTheLatestThatWentWell(t *testing.T) {
	r := newRig(t, oneASecond)
	r.play(strings.Repeat("S", 100))
	for range 30 {
		r.run(keyOf("a"), served, served, served)
	}
	r.callOutside(get(1), served)
	r.start(keyOf("a")).call(get(1), refused).call(get(1), served).end()
	r.sleep(minute)
	r.start(keyOf("a"))
	between(r, "wait", r.wait(keyOf("a")), 2950*ms, 3*second)
}

func TestTheTimeForAHugeBacklogDoesNotOverflow(t *testing.T) {
	r := newRig(t, config{Limits: limits{QPS: 1e-7}})
	between(r, "time", r.spread(keyOf("a"), 1_000_000), hour, never)
}

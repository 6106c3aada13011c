package upstream_test

import (
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

func TestWhatIsForgottenAndWhen(t *testing.T) {
	tripped := func(r *rig) { r.play("RRRRR") }
	isOpen := func(r *rig) bool { return r.state() == open }
	tenantOpened := func(r *rig) { r.openTenant("b") }
	tenantIsOpen := func(r *rig) bool { return r.u.Open(keyOf("b")) }
	remembers := func(r *rig) bool { return r.u.Remembers(r.now) }
	for _, c := range []struct {
		reason        string
		config        config
		learn         func(*rig)
		waiting       map[string]int
		known         func(*rig) bool
		kept, dropped time.Duration // dropped is zero if it is kept for good
	}{
		{"an open breaker that nobody probes", config{}, tripped, nil, isOpen, 20 * second, minute},
		{"not before its shortest cooldown", config{Breaker: breaker.Options{MinCooldown: hour}}, tripped, nil, isOpen, hour, 2 * hour},
		{"nor during another replica's", config{}, func(r *rig) { r.adopt(r.cooldown(hour)) }, nil, isOpen, hour, 2 * hour},
		{"nor while keys wait", config{}, tripped, map[string]int{"a": 1}, isOpen, 24 * hour, 0},
		{"a tenant's breaker", config{}, tenantOpened, map[string]int{"a": 1}, tenantIsOpen, 5 * minute, 20 * minute},
		{"not while its keys wait", config{}, tenantOpened, map[string]int{"b": 1}, tenantIsOpen, 24 * hour, 0},
		{"nor while its rate is in use", config{}, func(r *rig) {
			r.openTenant("b")
			r.sleep(hour)
			r.startInTurn(keyOf("b"))
		}, nil, tenantIsOpen, 5 * minute, 20 * minute},
		{"a breaker whose last probe was a turn that had been left", config{}, func(r *rig) {
			r.play("RRRRR")
			r.startInTurn(keyOf("a")).end()
			r.sleep(hour)
			r.start(keyOf("a"))
		}, nil, isOpen, 20 * second, minute},
		{"a rate of its own, sooner than another replica's", config{}, func(r *rig) { r.play("RRRRRS") }, nil,
			func(r *rig) bool { return r.state() == limited }, second, 5 * second},
		{"a cooldown that only another replica has had", config{}, func(r *rig) { r.adopt(r.cooldown(minute)) }, nil, remembers, minute, 2 * hour},
		{"a tenant's stray refusal", config{}, func(r *rig) { r.play("R") }, nil, remembers, 5 * minute, 20 * minute},
		{"another replica's rate that is not used", config{}, func(r *rig) { r.adopt(news{QPS: 1}) }, nil,
			func(r *rig) bool { return !r.u.Adopted().At.IsZero() }, 5 * minute, 20 * minute},
		{"a tenant's declared rate, once it has its turn back", config{Limits: limits{TenantQPS: 0.01}},
			func(r *rig) { r.send("a", get(1), place{}).End(true) }, nil, remembers, minute, 2 * minute},
		{"a quota with plenty left", config{}, func(r *rig) { r.hear("a", getAs(1), window(served, 50, hour)) }, nil,
			func(r *rig) bool { return r.status().QuotaRemaining != nil }, 30 * minute, 2 * hour},
		{"a spent one, after its reset", config{}, func(r *rig) { r.hear("a", getAs(1), window(served, 0, 24*hour)) }, nil,
			remembers, 24 * hour, 26 * hour},
		{"and one that is down to its reserve", half, func(r *rig) { r.hear("a", getAs(1), window(served, 50, 24*hour)) }, nil,
			remembers, 24 * hour, 26 * hour},
		{"not a spent one because another tenant's is old", config{MaxRetryAfter: 24 * hour}, func(r *rig) {
			r.hear("a", getAs(1), window(refused, 0, 24*hour))
			r.hear("b", getAs(2), window(served, 50, minute))
		}, nil, func(r *rig) bool { return r.wait(spender("a", 1)) > 0 }, 12 * hour, 0},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, c.config)
			c.learn(r)
			r.sleep(c.kept)
			r.u.Expire(r.now, c.waiting)
			equal(r, "known after "+c.kept.String(), c.known(r), true)
			if c.dropped > 0 {
				r.sleep(c.dropped - c.kept)
				r.u.Expire(r.now, c.waiting)
				equal(r, "known after "+c.dropped.String(), c.known(r), false)
			}
		})
	}
}

func TestAnUpstreamIsIdleOnlyIfForgettingItBreaksNoLimit(t *testing.T) {
	request := func(r *rig) { r.send("a", get(1), place{}).End(true) }
	for _, c := range []struct {
		reason string
		config config
		use    func(*rig)
		idle   bool
	}{
		{"its work is over", config{}, func(r *rig) { r.play("SRS") }, true},
		{"an attempt is under way", config{}, func(r *rig) { r.start(keyOf("a")) }, false},
		{"a request is in flight", config{}, func(r *rig) { r.send("a", get(1), place{}) }, false},
		{"it is open", config{}, func(r *rig) { r.play("RRRRR") }, false},
		{"a declared rate has just been used", oneASecond, request, false},
		{"a tenant's has", oneEachTenant, request, false},
		{"a key has just started under one", oneASecond, func(r *rig) { r.play("S") }, false},
		{"that was a while ago", oneEachTenant, func(r *rig) { request(r); r.play("..") }, true},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, c.config)
			c.use(r)
			equal(r, "idle", r.u.Idle(r.now), c.idle)
		})
	}
}

func TestABreakerThatHasJustOpenedIsNotAbandoned(t *testing.T) {
	r := newRig(t, config{})
	r.play("RRRR")
	slow := r.start(keyOf("a"))
	r.sleep(hour)
	slow.call(get(1), refused).end()
	r.u.Expire(r.now, nil)
	equal(r, "state", r.state(), open)
}

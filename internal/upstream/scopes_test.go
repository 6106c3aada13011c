package upstream_test

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const longHold = 30 * time.Minute

func TestWhoIsHeld(t *testing.T) {
	for _, c := range []struct {
		why     string
		play    func(r *rig, bad upstream.Caller)
		open    bool
		tenants []string // that are held alone
		alone   bool     // whether the bad key is
	}{
		{why: "one key never opens the breaker", alone: true, play: func(r *rig, bad upstream.Caller) {
			for range 50 {
				r.run(bad, refused)
			}
		}},
		{why: "nor do its client's retries", alone: true, play: func(r *rig, bad upstream.Caller) {
			r.run(bad, slices.Repeat([]upstream.Answer{refusedFor(time.Second)}, 20)...)
		}},
		{why: "a key that is refused while others are served backs off alone", alone: true, play: func(r *rig, bad upstream.Caller) {
			for range 10 {
				r.run(bad, refused)
				for range 10 {
					r.run(r.fresh("a"), served)
				}
			}
		}},
		{why: "a key that is served again is forgiven", play: func(r *rig, bad upstream.Caller) {
			r.run(bad, refusedFor(longHold))
			r.run(bad, served)
		}},
		{why: "so is a tenant's trouble its own", tenants: []string{"b"}, play: func(r *rig, _ upstream.Caller) {
			for range 20 {
				r.run(r.fresh("b"), refused)
				for range 5 {
					r.run(r.fresh("c"), served)
				}
			}
		}},
		{why: "an outage isolates nobody", open: true, play: func(r *rig, bad upstream.Caller) {
			r.run(bad, refused)
			for range 10 {
				for _, tenant := range []string{"a", "b", "c"} {
					r.run(r.fresh(tenant), refused)
				}
			}
		}},
	} {
		t.Run(c.why, func(t *testing.T) {
			r := newRig(config)
			bad := r.fresh("a")
			c.play(r, bad)
			status := r.Status(r.now)
			if (status.State == upstream.Open) != c.open || (status.Trips > 0) != c.open {
				t.Errorf("the upstream is %s after %d trips", status.State, status.Trips)
			}
			if held := slices.Sorted(maps.Keys(maps.Collect(r.Tenants(r.now)))); !slices.Equal(held, c.tenants) {
				t.Errorf("tenants %q are held, want %q", held, c.tenants)
			}
			if _, alone := r.Key(r.now, bad); alone != c.alone {
				t.Errorf("the key backs off alone: %t", alone)
			}
		})
	}
}

func TestARetryAfterBindsTheKeyThenTheUpstreamUntilAWitnessIsServed(t *testing.T) {
	r := newRig(config)
	// These are not queued, so none can be a witness.
	sibling, stranger := upstream.Caller{Key: 1001, Tenant: "a"}, upstream.Caller{Key: 1002, Tenant: "c"}
	first := r.fresh("a")
	expect := func(when string, want ...bool) {
		t.Helper()
		var held []bool
		for _, c := range []upstream.Caller{first, sibling, stranger} {
			held = append(held, r.wait(c) > longHold/2)
		}
		if !slices.Equal(held, want) {
			t.Errorf("%s, the key, its tenant and the rest are held: %v, want %v", when, held, want)
		}
	}
	r.run(first, refusedFor(longHold))
	expect("after one key", true, false, false)
	for range config.Threshold {
		r.run(r.fresh("a"), refusedFor(longHold))
	}
	expect("after several", true, true, true)
	if !r.News().Open {
		t.Error("the other replicas are not told of the hold")
	}
	r.run(r.fresh("b"), served)
	expect("after a witness", true, true, false)
	if hold, _ := r.Tenant("a"); hold.Cause != upstream.RetryAfter || !r.News().Lifts() {
		t.Errorf("the tenant's hold is %+v, and the news is %+v", hold, r.News())
	}
	r.Reset(r.now)
	expect("after a reset", false, false, false)
}

func TestAShorterRetryAfterEndsAHoldThatWasNotMeantForEverybody(t *testing.T) {
	r := newRig(config)
	bystander := upstream.Caller{Key: 1001, Tenant: "a"}
	for _, retryAfter := range []time.Duration{longHold, longHold, 5 * time.Second} {
		r.run(r.fresh("a"), refusedFor(retryAfter))
	}
	if wait := r.wait(bystander); wait > 6*time.Second {
		t.Errorf("the others wait %v", wait)
	}
	for range 2 {
		r.run(r.fresh("a"), refusedFor(longHold))
	}
	if wait := r.wait(bystander); wait > 6*time.Second {
		t.Errorf("after two more long ones, the others wait %v", wait)
	}
}

func TestTheOnlyTenantIsNotBlamedBesideItsCallsWithNoContext(t *testing.T) {
	r := newRig(config)
	for range 20 {
		r.run(r.fresh("a"), refused)
		for range 5 {
			r.run(upstream.Caller{}, served)
		}
	}
	if hold, held := r.Tenant("a"); held || len(r.Isolated()) > 0 {
		t.Errorf("it is held alone: %+v", hold)
	}
}

func TestARateMeasuredOnOneTenantDoesNotSlowAllOfThem(t *testing.T) {
	const othersEach = 10
	r := newRig(config)
	// Some work is always under way, so that no time counts as idle.
	r.Join(r.now, r.fresh("c"))
	// Only one tenant has been refused, and the other calls ten times as often.
	r.run(r.fresh("a"), refused)
	for range 10 {
		r.run(r.fresh("a"), served)
		for range othersEach {
			r.now = r.now.Add(100 * time.Millisecond)
			r.run(r.fresh("b"), served)
		}
	}
	r.run(r.fresh("b"), refused)
	began := r.now
	for range 100 {
		r.run(r.fresh("b"), served)
	}
	if took := r.now.Sub(began); took > 10*time.Second {
		t.Errorf("100 calls took %v, and the 100 before them took 11 s", took)
	}
}

func TestAKeysBackoffStaysShortWhileItMayOnlyBeUnlucky(t *testing.T) {
	for _, tc := range []struct {
		shed     float64
		refusals int
		short    bool
	}{{0, 16, false}, {0.5, 16, true}, {0.5, 40, false}} {
		r := newRig(config)
		random := rand.New(rand.NewPCG(1, 2))
		unlucky := r.fresh("a")
		for range tc.refusals {
			for range 100 {
				answer := served
				if random.Float64() < tc.shed {
					answer = refused
				}
				r.run(r.fresh("a"), answer)
			}
			r.run(unlucky, refused)
		}
		if wait := r.until(r.Wait(r.now, unlucky).Key); (wait <= 10*time.Second) != tc.short {
			t.Errorf("after %d refusals, with %v refused at random, it waits %v", tc.refusals, tc.shed, wait)
		}
	}
}

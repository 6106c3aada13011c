package upstream_test

import (
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

func TestNewcomersGoFreeWhileOnlyTheKeysBeforeThemAreRefused(t *testing.T) {
	for why, end := range map[string]func(r *rig, old upstream.Caller){
		"a newcomer is refused":  func(r *rig, _ upstream.Caller) { r.run(r.fresh("a"), refused) },
		"an older key is served": func(r *rig, old upstream.Caller) { r.run(old, served) },
	} {
		r := newRig(config)
		var old []upstream.Caller
		for range 10 {
			old = append(old, r.fresh("a"))
		}
		for _, c := range old[1:] {
			r.run(c, refused)
		}
		r.run(r.fresh("a"), served)
		burst := func() time.Duration {
			began := r.now
			for range 5 {
				r.run(r.fresh("a"), served)
			}
			return r.now.Sub(began) - 5*latency
		}
		if waited := burst(); waited > 0 {
			t.Errorf("newcomers waited %v", waited)
		}
		end(r, old[0])
		if burst() == 0 {
			t.Errorf("newcomers still go free after %s", why)
		}
	}
}

func TestEveryKeyThatArrivedAfterTheLatestRefusalGoesFreeWithANewcomer(t *testing.T) {
	r := newRig(config)
	for range 10 {
		r.run(r.fresh("a"), refused)
	}
	var waiting []upstream.Caller
	for range 5 {
		r.now = r.now.Add(time.Second)
		waiting = append(waiting, r.fresh("a"))
	}
	r.now = r.now.Add(time.Second)
	r.run(r.fresh("a"), served)
	for i, c := range waiting {
		if wait := r.wait(c); wait > 0 {
			t.Fatalf("key %d waits %v", i, wait)
		}
		r.run(c, served)
	}
}

func TestAKeyThatWasToldAShortWaitIsAWitnessOfALongHold(t *testing.T) {
	r := newRig(config)
	healthy, bad := r.fresh("a"), r.fresh("a")
	r.run(bad, refusedFor(longHold))
	r.run(r.fresh("a"), served)
	r.now = r.now.Add(longHold)
	r.run(healthy, refusedFor(time.Second))
	r.run(r.fresh("a"), served)
	for range config.Threshold {
		r.run(r.fresh("a"), refusedFor(longHold))
	}
	if r.wait(healthy) > 2*time.Second || r.wait(bad) < longHold/2 {
		t.Errorf("it waits %v, and one that was told the long wait %v", r.wait(healthy), r.wait(bad))
	}
	if h, b := r.Wait(r.now, healthy).Suspicion, r.Wait(r.now, bad).Suspicion; h >= b {
		t.Errorf("its suspicion is %d, and the other's %d", h, b)
	}
}

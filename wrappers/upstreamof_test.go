package wrappers_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// byHost names the host that rig.call sends a key to.
var byHost = wrappers.WithUpstreamOf(func(key string) string {
	if strings.HasPrefix(key, "other") {
		return otherHost
	}
	return apiHost
})

func TestWithUpstreamOfTellsHostsApartAndFailsNoCall(t *testing.T) {
	each(t, everySetup, defaults, func(t *testing.T, r *rig) {
		r.follow(outage.until(5 * time.Minute).on(apiHost))
		l := r.start("c", 4, r.call, byHost)
		l.add(keys(100, "k")...)
		pass(time.Minute)
		l.add(keys(100, "other", "k-later")...)
		r.finishes(t, "other", 5*time.Second)
		between(t, "refusals so far", len(r.refused("")), 4, 50)
		equal(t, "state", r.upstream(apiHost).State, throttle.Open)
		equal(t, "refusals by the default upstream", r.upstream("default").Refusals, 0)
		r.finishes(t, "k", 20*time.Minute)
		equal(t, "runs that were held back", len(where(r.ran(""), run.heldBack)), 0)
	})
}

func TestWithUpstreamOfAppliesACeilingFromTheFirstKey(t *testing.T) {
	each(t, slices.Concat(guarded, queues), ceiling(1, 1), func(t *testing.T, r *rig) {
		r.start("c", 10, r.call, byHost).add(keys(4, "k", "other")...)
		r.finishes(t, "other", callTime)
		r.finishes(t, "k", 3*time.Second+2*callTime)
		equal(t, "starts", starts(r.ran("k")), "[0s 1s 2s 3s]")
	})
}

func TestWithUpstreamOfFallsBackWhenItGivesNoName(t *testing.T) {
	cases(t, map[string]func(string) string{
		"an empty name": func(string) string { return "" },
		"a panic":       func(string) string { panic("on purpose") },
	}, func(t *testing.T, name func(string) string) {
		each(t, everyWrapper, defaults, func(t *testing.T, r *rig) {
			r.start("c", 1, script(errRefused), wrappers.WithUpstreamOf(name)).add("k")
			r.finishes(t, "k", time.Second)
			equal(t, "refusals by the default upstream", r.upstream("default").Refusals, 1)
		})
	})
}

func TestManagerTakesWithUpstreamOf(t *testing.T) {
	withOperator(t, ceiling(1, 1), manager.Options{}, func(t *testing.T, r *operatorRig) {
		mgr := wrappers.Manager(r.Throttle, r.mgr, wrappers.WithUpstreamOf(func(reconcile.Request) string { return apiHost }))
		r.build(mgr, "a", workerForEachKey, r.requests("a", takes(0)))
		r.run(time.Minute)
		equal(t, "starts", starts(r.ran("a")), "[0s 1s 2s 3s]")
	})
}

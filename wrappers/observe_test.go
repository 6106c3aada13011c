package wrappers_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func TestObserveSaysWhatEachLimitWouldHaveHeld(t *testing.T) {
	for flags, reason := range map[string]string{
		"max-concurrent=1": "cap", "pause=1m": "pause", "qps=0.1": "qps", "min-interval=1m": "min-interval",
		"upstream=api.test:qps=0.1": "upstream", "upstream=api.test:max-in-flight=1": "upstream", "upstream=api.test:tenant-qps=0.1": "upstream",
	} {
		t.Run(flags, func(t *testing.T) {
			once(t, flagged("observe "+flags), func(t *testing.T, r *rig) {
				l := r.start("a", 4, r.call)
				for range 3 {
					l.trickle(callTime/2, keys(4, "k")...)
				}
				r.finishes(t, "", callTime)
				s := r.Status()
				held := only(t, s.Controllers).WouldHaveHeld
				equal(t, "observing", s.Observing, true)
				equal(t, "reasons", len(held), 1)
				between(t, "starts that would have been held", held[reason], 4, 11)
				equal(t, "observed_holds_total", metric(r.registry, "observed_holds_total", "a,"+reason), float64(held[reason]))
				equal(t, "waits", metric(r.registry, "wait_seconds", ""), 0)
				equal(t, "lines", r.logged("would have been held"), 1)
				equal(t, "lines with the reason", r.logged(fmt.Sprintf(`"reason"=%q`, reason)), 1)
			})
		})
	}
}

func TestObserveSaysThatErrorBackoffWouldHaveHeldARetry(t *testing.T) {
	each(t, everyWrapper, flagged("observe error-backoff=1m"), func(t *testing.T, r *rig) {
		r.start("a", 1, script(errOrdinary, errOrdinary)).add("k")
		r.finishes(t, "", 20*time.Millisecond)
		equal(t, "observed_holds_total", metric(r.registry, "observed_holds_total", "a,error-backoff"), 2)
	})
}

func TestObserveCountsRefusalsAndHoldsNothing(t *testing.T) {
	each(t, everyGuard, flagged("observe"), func(t *testing.T, r *rig) {
		r.follow(outage)
		r.start("a", 5, r.call).add(keys(20, "k")...)
		pass(time.Minute)
		refusals := len(r.refused(""))
		equal(t, "runs", len(r.ran("")), refusals)
		equal(t, "error lines", r.errorLines(), refusals)
		equal(t, "refusals_total", metric(r.registry, "refusals_total", r.api()), float64(refusals))
		equal(t, "state", r.upstream(r.api()).State, throttle.Open)
		equal(t, "waiting_items", metric(r.registry, "waiting_items", "a"), 0)
		equal(t, "observed_holds_total, which only limits that are set can tell", metric(r.registry, "observed_holds_total", "a"), 0)
		between(t, "lines that say that nothing is held", r.logged("nothing is held"), 1, r.logged(`"level"=`))
		equal(t, "lines that say what would be sent", r.logged("only probes would be sent"), 1)
		equal(t, "lines that claim a hold", r.logged("only probes are sent"), 0)
	})
}

func TestUpdateTurnsObserveOffAndOn(t *testing.T) {
	const limits = "max-concurrent=2 min-interval=1h upstream=api.test:qps=1"
	each(t, guarded, flagged("observe "+limits), func(t *testing.T, r *rig) {
		l := r.start("a", 10, r.call)
		l.add(keys(100, "before")...)
		r.finishes(t, "before", time.Second)

		must(0, r.Update(flagged(limits)))
		l.add(append(keys(100, "after"), "before000")...)
		pass(10 * time.Second)
		between(t, "calls in 10s, with no debt from the time of observing", len(r.reached("after")), 9, 11)
		equal(t, "observing", r.Status().Observing, false)

		must(0, r.Update(flagged("observe "+limits)))
		pass(time.Second)
		equal(t, "keys that still wait", r.left(""), 0)
		equal(t, "failed runs", len(where(r.ran(""), run.failed)), 0)
	})
}

func TestObserveRunsTheSameKeysAtTheSameTimesAsNoLibrary(t *testing.T) {
	limits := []string{
		"max-concurrent=1", "pause=1s", "qps=0.5", "workers=1", "min-interval=10s", "error-backoff=30s",
		"upstream=*:qps=1", "upstream=*:max-in-flight=1", "upstream=*:tenant-qps=0.5", "upstream=*:reserve=50%",
	}
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := everySetup[int(seed)%len(everySetup)]
		flags := "observe " + strings.Join(where(limits, func(string) bool { return random.IntN(2) == 0 }), " ")
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			var with, without []string
			synctest.Test(t, func(*testing.T) { with = newRig(s, flagged(flags)).story(seed) })
			synctest.Test(t, func(*testing.T) {
				r := newRig(s, defaults)
				r.Throttle = nil
				without = r.story(seed)
			})
			if !slices.Equal(with, without) {
				i := 0
				for with[i] == without[i] {
					i++
				}
				t.Errorf("%v with %s: got %s, want %s", s, flags, with[i], without[i])
			}
		})
	}
}

// story plays random events and mishaps, and returns a line for each run and one with the totals. Its times are
// random to the nanosecond, because the order of two things at one instant is up to the scheduler.
func (r *rig) story(seed uint64) (lines []string) {
	random := rand.New(rand.NewPCG(seed, 1))
	upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	limit := oneOf(random, bucket(2, 3), window(10), quota("core", 10, 20*time.Second), outage.until(10*time.Second))
	r.follow(refusing("hint", 3*time.Second).under("hint", refusing("refuse", 0).under("refuse", limit)))
	r.handle = oneOf(random, r.handle, r.handle, swallow, note)
	plan := map[string][]work{} // for each key, what its first runs do
	all := keys(4, "a/", "b/", "other/")
	for _, key := range all {
		for range 8 {
			w := oneOf(random, r.call, retrying(r.call), steps(3, r.call), oneOf(random, r.mishaps()...))
			plan[key] = append(plan[key], lingering(upTo(time.Second), w))
		}
	}
	l := r.start("a", 1+random.IntN(4), func(ctx context.Context, key string) error {
		if n := len(r.ran(key)) - 1; n < len(plan[key]) {
			return plan[key][n](ctx, key)
		}
		return takes(time.Millisecond)(ctx, key)
	}, wrappers.WithUrgent(func(key string) bool { return strings.HasSuffix(key, "3") }))
	for range 30 {
		l.trickle(upTo(time.Second), oneOf(random, all...))
	}
	pass(10 * time.Minute)
	r.stop()
	for _, x := range r.ran("") {
		lines = append(lines, fmt.Sprintf("%s at %v for %v: %v", x.key, x.at, x.took, x.err))
	}
	return append(lines, fmt.Sprintf("%d calls and %d error lines", len(r.reached("")), r.errorLines()))
}

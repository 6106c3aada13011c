package wrappers_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// The tests in this file are about finding a limit that nobody has declared.

// startScanner runs a controller that is shaped like Flux's image-reflector: each reconcile makes two
// calls with a client that retries by itself, and any error would mark the object as failed.
func (r *rig) startScanner(workers int) *loop {
	return r.start("c", workers, steps(2, retrying(r.call)))
}

func TestFewReconcilesFailUnderALimitWithAClientThatRetries(t *testing.T) {
	type fleet struct {
		o                         throttle.Options
		workers, failed, refusals int
		keys                      []string
		within                    time.Duration // the limit allows 200 keys in 48 seconds
	}
	cases(t, map[string]fleet{
		"no options":            {defaults, 4, 10, 80, keys(200, "k"), 60 * time.Second},
		"twenty workers":        {defaults, 20, 10, 200, keys(200, "k"), 60 * time.Second}, // each is refused once before the first trip
		"a right ceiling":       {ceiling(8, 20), 4, 0, 0, keys(200, "k"), 60 * time.Second},
		"a healthy host beside": {defaults, 4, 20, 250, keys(200, "k", "other"), 70 * time.Second},
	}, func(t *testing.T, c fleet) {
		once(t, c.o, func(t *testing.T, r *rig) {
			r.follow(bucket(8, 20).on(apiHost))
			l := r.startScanner(c.workers)
			for range 2 {
				l.add(c.keys...)
				r.finishes(t, "", c.within)
				pass(5 * time.Minute)
			}
			between(t, "reconciles that failed", len(where(r.ran(""), run.failed)), 0, c.failed)
			between(t, "429s", len(r.refused("")), 0, c.refusals)
		})
	})
}

// Real clients add jitter to their retries, so the workers are seldom refused in a row.
func TestWorkersThatRetryOutOfStepArePaced(t *testing.T) {
	const fleets = 10
	refusals, failed := 0, 0
	for seed := range uint64(fleets) {
		once(t, defaults, func(t *testing.T, r *rig) {
			r.follow(bucket(8, 20))
			r.start("c", 4, steps(2, retrying(func(ctx context.Context, path string) error {
				jitter := rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE(fmt.Append(nil, path, r.now())))))
				time.Sleep(time.Duration(jitter.IntN(40)) * time.Millisecond)
				return r.call(ctx, path)
			}))).add(keys(200, "k")...)
			r.finishes(t, "k", time.Minute)
			refusals, failed = refusals+len(r.refused("")), failed+len(where(r.ran(""), run.failed))
		})
	}
	between(t, "429s for a fleet", refusals/fleets, 0, 40)
	between(t, "reconciles that failed in a fleet", failed/fleets, 0, 5)
}

func TestAnOutageFailsNoMoreReconcilesThanWithoutTheLibrary(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(outage.until(40*time.Second, bucket(8, 20)))
		l := r.startScanner(4)
		for range 2 {
			l.add(keys(200, "k")...)
			r.finishes(t, "k", 110*time.Second) // the outage and the limit allow it in 88
			pass(5 * time.Minute)
		}
		between(t, "reconciles that failed", len(where(r.ran(""), run.failed)), 1, 40)
	})
}

func TestAVerySlowLimitWithNoHeadersIsNoSlowerThanWithoutTheLibrary(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(bucket(100/(6*time.Hour).Seconds(), 20))
		r.start("c", 10, steps(2, r.call)).add(keys(40, "k")...)
		r.finishes(t, "k", 16*time.Hour+30*time.Minute)
	})
}

func TestNamespacesThatShareALimitGetOneRate(t *testing.T) {
	for _, workers := range []int{4, 10, 20} {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			once(t, defaults, func(t *testing.T, r *rig) {
				r.follow(bucket(10, 5))
				r.start("c", workers, r.call).add(keys(250, "a/", "b/", "c/", "d/", "e/", "f/", "g/", "h/", "i/", "j/")...)
				pass(time.Minute) // at first each namespace may be taken for one with a limit of its own
				r.forget()
				pass(2 * time.Minute)
				between(t, "429s in two minutes", len(r.refused("")), 0, 300)
				between(t, "calls served in them", len(r.reached(""))-len(r.refused("")), 1000, 1210)
				between(t, "the host's rate", r.upstream(apiHost).QPS, 5, 20)
			})
		})
	}
}

// In about one play of a hundred the same keys win each window, as without the library, and the others look like bad keys.
func TestPeriodicKeysShareAWindowEvenly(t *testing.T) {
	var fewest []int
	var longest []time.Duration
	plays(t, usual, defaults, func(_ *testing.T, r *rig) {
		r.follow(window(24))
		r.requeueAfter = time.Minute
		r.start("c", 4, r.call).add(keys(40, "k")...)
		pass(time.Hour)
		least, worst := math.MaxInt, time.Duration(0)
		for _, key := range keys(40, "k") {
			served := where(r.ran(key), run.succeeded)
			_, gap := gaps(served)
			least, worst = min(least, len(served)), max(worst, gap)
		}
		fewest, longest = append(fewest, least), append(longest, worst)
	})
	slices.Sort(fewest)
	slices.Sort(longest)
	// The window has room for each key every 100 seconds.
	between(t, "fewest times that a key was served, in the median play", fewest[len(fewest)/2], 24, 36)
	between(t, "longest gap of a key, in the median play", longest[len(longest)/2], time.Minute, 6*time.Minute)
}

func TestAServedProbeClosesTheBreakerThoughItsReconcileGoesOn(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(outage.until(2 * time.Minute))
		r.start("c", 50, func(ctx context.Context, key string) error {
			err := r.call(ctx, key)
			if err == nil {
				time.Sleep(10 * time.Minute) // waits for a rollout
			}
			return err
		}).add(keys(20, "k")...)
		pass(8 * time.Minute)
		r.start("d", 10, r.call).add(keys(10, "new")...)
		pass(time.Minute)
		equal(t, "calls failed by the library, six minutes after the last 429", len(where(r.ran("new"), run.heldBack)), 0)
		pass(time.Hour)
	})
}

func TestAResyncDoesNotUndoThePacing(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(bucket(1, 10))
		l := r.start("c", 20, r.call)
		l.add(keys(500, "k")...)
		pass(time.Minute)
		for _, key := range keys(500, "k")[100:] {
			l.Add(key)
		}
		pass(20 * time.Minute)
		equal(t, "keys left", r.left("k"), 0)
		between(t, "calls held back", len(where(r.ran("k"), run.heldBack)), 0, 20)
	})
}

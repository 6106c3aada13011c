package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// errSwallowed marks an error that the reconciler does not return.
var errSwallowed = errors.New("swallowed")

// mishaps are what a run can meet. After each that returns an error, the key is still owed a successful run.
func (r *rig) mishaps() []work {
	hidden := func(ctx context.Context, err error) error {
		if err == nil {
			return nil
		}
		if r.guard == unguarded {
			throttle.Note(ctx, err)
		}
		return errSwallowed
	}
	return []work{
		r.call,
		func(context.Context, string) error { return errOrdinary },
		func(context.Context, string) error { panic("on purpose") },
		func(context.Context, string) error { return errRefused },
		func(context.Context, string) error { return errors.Join(errRefused, errOrdinary) },
		func(ctx context.Context, _ string) error { return r.call(ctx, "refuse") },
		func(ctx context.Context, _ string) error { return r.call(ctx, "hint") },
		func(ctx context.Context, _ string) error { return r.get(ctx, otherHost, "hint") },
		func(context.Context, string) error { return r.call(context.Background(), "refuse") },
		func(ctx context.Context, _ string) error { return hidden(ctx, r.call(ctx, "refuse")) },
		func(ctx context.Context, _ string) error { return hidden(ctx, r.call(ctx, "hint")) },
		func(ctx context.Context, _ string) error { return r.get(throttle.Optional(ctx), otherHost, "refuse") },
		func(ctx context.Context, key string) error {
			_ = r.get(throttle.Optional(ctx), otherHost, "refuse")
			return hidden(ctx, r.call(ctx, key))
		},
	}
}

func TestNoKeyIsLostAndTheCapHolds(t *testing.T) {
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		o := oneOf(random, defaults, defaults, ceiling(3, 2))
		o.MaxConcurrent = 1 + random.IntN(4)
		o.Pause, o.QPS = oneOf(random, 0, 20*time.Millisecond), oneOf(random, 0.0, 15)
		o.BreakerDisabled, o.AdaptiveDisabled = random.IntN(6) == 0, random.IntN(6) == 0
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			each(t, []setup{oneOf(random, everySetup...)}, o, func(t *testing.T, r *rig) { playAtRandom(t, r, random, o.MaxConcurrent) })
		})
	}
}

// playAtRandom sends events to three loops, whose first runs meet mishaps. One of the loops may stop part-way.
func playAtRandom(t *testing.T, r *rig, random *rand.Rand, limit int) {
	r.follow(refusing("hint", 3*time.Second).under("hint", refusing("refuse", 0)))
	r.handle = func(_ context.Context, err error) error {
		if errors.Is(err, errSwallowed) {
			return nil
		}
		return err
	}
	mishaps := make(chan work, 10+random.IntN(50))
	for range cap(mishaps) {
		mishaps <- oneOf(random, r.mishaps()...)
	}
	close(mishaps)
	w := func(ctx context.Context, key string) error {
		time.Sleep(30 * time.Millisecond)
		if mishap, ok := <-mishaps; ok {
			return mishap(ctx, key)
		}
		return r.call(ctx, key)
	}
	urgent := wrappers.WithUrgent(func(key string) bool { return strings.HasSuffix(key, "7") })
	for i, name := range oneOf(random, []string{"a", "b", "c"}, []string{"a", "a", "a"}) {
		r.start(name, 1+2*i, w, urgent)
	}

	prefixes, tenants, stopAt := []string{"stops", "stays", "stays too"}, 1+random.IntN(3), random.IntN(60)
	r.loops[1].add("stays")
	for i := range 10 + random.IntN(30) {
		if i == stopAt {
			r.loops[0].stop()
		}
		loop, key := random.IntN(3), random.IntN(8)
		r.loops[loop].trickle(time.Duration(random.IntN(300))*time.Millisecond, fmt.Sprint(prefixes[loop], key%tenants, "/", key))
	}
	for r.left("stays") > 0 && r.now() < 6*time.Hour {
		pass(5 * time.Second)
	}
	equal(t, "keys that were lost", r.left("stays"), 0)
	r.stop()
	equal(t, "slots in use at the end", r.Status().Running, 0)
	between(t, "most at once", r.mostAtOnce(), 1, limit)
}

package wrappers_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// outcomes are what a run can meet. Those from "swallowed" on need a context.
var outcomes = []string{"ok", "ok", "error", "panic", "refused", "hinted", "mixed", "do", "swallowed", "noted"}

// ledger knows which keys are owed a successful run.
type ledger struct {
	mu      sync.Mutex
	events  map[string]int
	settled map[string]int // the events that a successful run began after
	active  map[string]bool
	twice   bool
	script  []string
}

func (l *ledger) work(r *rig, loop string) work {
	return func(ctx context.Context, key string) error {
		id, outcome := loop+key, "ok"
		l.mu.Lock()
		seen := l.events[id]
		l.twice, l.active[id] = l.twice || l.active[id], true
		if len(l.script) > 0 {
			outcome, l.script = l.script[0], l.script[1:]
		}
		l.mu.Unlock()
		time.Sleep(30 * time.Millisecond)
		l.mu.Lock()
		l.active[id] = false
		l.mu.Unlock()

		refuse := func(context.Context) error { return errRefused }
		switch outcome {
		case "error":
			return errOrdinary
		case "panic":
			panic("on purpose")
		case "refused":
			return errRefused
		case "hinted":
			return refusedFor(3 * time.Second)
		case "mixed":
			return errors.Join(errRefused, errOrdinary)
		case "do":
			return r.Do(ctx, "aws", refuse)
		case "swallowed":
			_ = r.Do(ctx, "aws", refuse)
			return nil
		case "noted":
			throttle.Note(ctx, errRefused)
			return nil
		}
		return r.Do(ctx, "aws", func(context.Context) error {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.settled[id] = seen
			return nil
		})
	}
}

func TestNoKeyIsLostAndTheCapHolds(outer *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		must(0, flag.Set("rapid.seed", "375"))
	}
	rapid.Check(outer, func(t *rapid.T) {
		k := rapid.SampledFrom(everyKind).Draw(t, "kind")
		o := throttle.Options{
			MaxConcurrent:    rapid.IntRange(1, 4).Draw(t, "cap"),
			Pause:            rapid.SampledFrom([]time.Duration{0, 20 * time.Millisecond}).Draw(t, "pause"),
			QPS:              rapid.SampledFrom([]float64{0, 15}).Draw(t, "qps"),
			BreakerDisabled:  rapid.IntRange(0, 5).Draw(t, "no breaker") == 5,
			AdaptiveDisabled: rapid.IntRange(0, 5).Draw(t, "no rate") == 5,
		}
		possible := outcomes
		if k == onQueue || k == onPriorityQueue {
			possible = outcomes[:len(outcomes)-2]
		}
		book := &ledger{
			events: map[string]int{}, settled: map[string]int{}, active: map[string]bool{},
			script: rapid.SliceOfN(rapid.SampledFrom(possible), 0, 30).Draw(t, "outcomes"),
		}
		type event struct {
			Loop, Key, GapMillis int
		}
		events := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) event {
			return event{rapid.IntRange(0, 2).Draw(t, "loop"), rapid.IntRange(0, 7).Draw(t, "key"), rapid.IntRange(0, 300).Draw(t, "gap")}
		}), 1, 40).Draw(t, "events")
		stopAt := rapid.IntRange(0, 60).Draw(t, "the event at which the first loop shuts down")

		var fault string // rapid cannot be failed from inside the bubble
		synctest.Test(outer, func(*testing.T) {
			r := newRig(k, o)
			defer r.stop()
			urgent := wrappers.WithUrgent(func(key string) bool { return key == "7" })
			for i := range 3 {
				r.start(fmt.Sprint(i), 1+2*i, book.work(r, fmt.Sprint(i)), urgent)
			}
			for i, e := range events {
				if i == stopAt {
					r.loops[0].stop()
				}
				book.mu.Lock()
				book.events[fmt.Sprint(e.Loop)+fmt.Sprint(e.Key)]++
				book.mu.Unlock()
				r.loops[e.Loop].Add(fmt.Sprint(e.Key))
				time.Sleep(time.Duration(e.GapMillis) * time.Millisecond)
			}
			owed := func() (ids []string) {
				book.mu.Lock()
				defer book.mu.Unlock()
				for id, n := range book.events {
					if book.settled[id] != n && (id[0] != '0' || stopAt >= len(events)) {
						ids = append(ids, id)
					}
				}
				return ids
			}
			for r.now() < 6*time.Hour && (len(owed()) > 0 || r.Status().Running > 0) {
				pass(5 * time.Second)
			}
			if ids := owed(); len(ids) > 0 || r.Status().Running > 0 {
				fault = fmt.Sprintf("keys %v were lost; status: %+v", ids, r.Status())
			}
			if r.stop(); book.twice || r.mostAtOnce() > o.MaxConcurrent {
				fault = fmt.Sprintf("a key ran twice at once: %t; most at once: %d", book.twice, r.mostAtOnce())
			}
		})
		if fault != "" {
			t.Fatal(fault)
		}
	})
}

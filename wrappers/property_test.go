package wrappers_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// outcomes are what a run can meet. After all but "ok", the key is still owed a successful run.
var outcomes = []string{
	"ok", "ok", "ok", "error", "panic", "refused", "hinted", "mixed", "noted",
	"guarded", "swallowed", "swallowed hint", "terminal", "optional", "optional returned",
}

// ledger knows which keys are owed a successful run.
type ledger struct {
	mu      sync.Mutex
	events  map[string]int
	settled map[string]int // the events that a successful run began after
	active  map[string]bool
	twice   bool
	script  []string
	// noContext makes the calls of one loop as a client does that takes no context.
	noContext bool
}

// begin returns the outcome of a run, and the events that it has seen.
func (l *ledger) begin(id string) (outcome string, seen int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.twice = l.twice || l.active[id]
	l.active[id] = true
	outcome = "ok"
	if len(l.script) > 0 {
		outcome, l.script = l.script[0], l.script[1:]
	}
	return outcome, l.events[id]
}

func (l *ledger) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

func (l *ledger) work(s *service, loop int) work {
	return func(ctx context.Context, key string) error {
		id := fmt.Sprint(loop, key)
		outcome, seen := l.begin(id)
		defer l.locked(func() { l.active[id] = false })
		time.Sleep(30 * time.Millisecond)

		callCtx := ctx
		if l.noContext && loop == 1 {
			callCtx = context.Background()
		}
		// An error that no guard saw can claim another key's refusal that had no context. That key
		// is promised one spare run, and not two in a row, so the two are not mixed here.
		if l.noContext && slices.Contains([]string{"refused", "hinted", "mixed", "noted"}, outcome) {
			outcome = "guarded"
		}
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
		case "noted":
			throttle.Note(ctx, errRefused)
			return nil
		case "guarded":
			return s.call(callCtx, "refuse")
		case "swallowed":
			return swallowing(s.call)(callCtx, "refuse")
		case "swallowed hint":
			return swallowing(s.call)(callCtx, "hint")
		case "optional returned":
			return s.callHost(throttle.Optional(callCtx), "refuse", mirrorHost)
		case "optional":
			_ = s.callHost(throttle.Optional(callCtx), "refuse", mirrorHost)
		}
		err := s.call(callCtx, "serve")
		if err == nil {
			l.locked(func() { l.settled[id] = seen })
		} else if outcome == "terminal" { // over a call that was held back, since none is refused
			err = reconcile.TerminalError(err)
		}
		return err
	}
}

// startNested runs a controller with the context of a reconcile that has returned.
func (r *rig) startNested(name string, w work) {
	contexts := make(chan context.Context, 1)
	parent := r.start("parent", 1, func(ctx context.Context, _ string) error {
		contexts <- ctx
		return nil
	})
	parent.add("parent")
	ctx, cancel := context.WithCancel(<-contexts)
	child := &loop{}
	wait := r.startIn(ctx, name, r.record(name, w), func(q queue) error {
		child.queue = q
		return nil
	})
	child.stop = sync.OnceFunc(func() {
		cancel()
		must(0, wait())
		parent.stop()
	})
	synctest.Wait()
	r.loops[len(r.loops)-1] = child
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
		g := rapid.SampledFrom([]guard{viaDo, viaTransport}).Draw(t, "guard")
		names := rapid.SampledFrom([][]string{{"a", "b", "c"}, {"a", "a", "a"}}).Draw(t, "names")
		nested := slices.Contains(controllers, k) && rapid.Bool().Draw(t, "nested")
		tenants := rapid.IntRange(1, 3).Draw(t, "tenants")
		book := &ledger{
			events: map[string]int{}, settled: map[string]int{}, active: map[string]bool{},
			script:    rapid.SliceOfN(rapid.SampledFrom(outcomes), 10, 60).Draw(t, "outcomes"),
			noContext: rapid.Bool().Draw(t, "no context"),
		}
		type event struct {
			Loop, Key, GapMillis int
		}
		events := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) event {
			return event{rapid.IntRange(0, 2).Draw(t, "loop"), rapid.IntRange(0, 7).Draw(t, "key"), rapid.IntRange(0, 300).Draw(t, "gap")}
		}), 10, 40).Draw(t, "events")
		stopAt := rapid.IntRange(0, 60).Draw(t, "the event at which the first loop shuts down")

		var fault string // rapid cannot be failed from inside the bubble
		synctest.Test(outer, func(*testing.T) {
			r := newRig(k, o)
			defer r.stop()
			s := r.service(g)
			s.follow(func(c serviceCall) reply {
				return map[string]reply{"refuse": {refused: true}, "hint": {refused: true, retryAfter: 3 * time.Second}}[c.key]
			})
			urgent := wrappers.WithUrgent(func(key string) bool { return strings.HasSuffix(key, "7") })
			for i, name := range names {
				if nested && i == 2 {
					r.startNested(name, book.work(s, i))
				} else {
					r.startWithContext(name, 1+2*i, book.work(s, i), urgent)
				}
			}
			for i, e := range events {
				if i == stopAt {
					r.loops[0].stop()
				}
				key := fmt.Sprintf("tenant%d/%d", e.Key%tenants, e.Key)
				book.locked(func() { book.events[fmt.Sprint(e.Loop, key)]++ })
				r.loops[e.Loop].Add(key)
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
			r.stop()
			if book.twice || r.mostAtOnce() > o.MaxConcurrent {
				fault = fmt.Sprintf("a key ran twice at once: %t; most at once: %d", book.twice, r.mostAtOnce())
			}
		})
		if fault != "" {
			t.Fatal(fault)
		}
	})
}

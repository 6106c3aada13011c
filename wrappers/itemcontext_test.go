package wrappers_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

var plainLoops = []kind{onQueue, onPriorityQueue}

// startWithContext is start, but a plain client-go loop also gives its work a context.
func (r *rig) startWithContext(name string, workers int, w work, opts ...wrappers.Option[string]) (l *loop) {
	if r.kind != onQueue && r.kind != onPriorityQueue {
		return r.start(name, workers, w, opts...)
	}
	l = r.start(name, workers, func(ctx context.Context, key string) error {
		return w(wrappers.ItemContext(ctx, l.queue, key), key)
	}, opts...)
	return l
}

func TestItemContextBringsBackOnlyTheKeyWhoseRefusalWasSwallowed(t *testing.T) {
	for _, g := range []guard{viaTransport, viaDo} {
		eachWith(t, g, plainLoops, throttle.Options{}, func(t *testing.T, s *service) {
			s.follow(refusing("bad", time.Hour).until(time.Hour))
			l := s.startWithContext("q", 10, swallowing(s.call))
			l.add("bad")
			s.finishes(t, l, "k", 100, callsTake(110, 10))
			pass(59 * time.Minute)
			equal(t, "runs of the others", len(s.ran("k")), 100)
			equal(t, "runs of the refused key within its Retry-After", len(s.ran("bad")), 1)
			pass(2 * time.Minute)
			equal(t, "served after it", s.served("bad"), 1)
		})
	}
}

func TestItemContextLetsWorkUnderWayFinish(t *testing.T) {
	for _, g := range []guard{viaTransport, viaDo} {
		eachWith(t, g, plainLoops, guardedCeilingOf(0.2, 1), func(t *testing.T, s *service) {
			s.finishes(t, s.startWithContext("q", 1, repeating(20, s.call)), "k", 1, 2*time.Minute)
			equal(t, "runs", len(s.ran("k")), 1)
		})
	}
}

func TestItemContextGivesCallsTheirTenant(t *testing.T) {
	eachWith(t, viaTransport, plainLoops, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("spent/", time.Hour))
		l := s.startWithContext("q", 5, swallowing(s.call))
		l.add(tenantsOf(50, "spent", "other")...)
		pass(harmless(callsTake(100, 5)))
		equal(t, "the other tenant's keys served", s.served("other/"), 50)
		between(t, "refusals", s.refusals("spent/"), 2, 15)
	})
}

func TestNoteWorksWithItemContextUntilDone(t *testing.T) {
	cases(t, map[string]bool{"before Report": false, "after Report": true}, func(t *testing.T, reportFirst bool) {
		byHand(t, throttle.Options{}, func(t *testing.T, r *rig, q wrappers.ReportingQueue[string]) {
			q.Add("k")
			key, _ := q.Get()
			ctx := wrappers.ItemContext(t.Context(), q, key)
			if reportFirst {
				q.Report(key, nil)
			}
			equal(t, "noted", throttle.Note(ctx, refusedFor(time.Minute)), true)
			if !reportFirst {
				q.Report(key, nil)
			}
			q.Done(key)
			equal(t, "noted after Done", throttle.Note(ctx, errRefused), false)
			if q.Len() != 1 {
				t.Fatal("the key is lost")
			}
			key, _ = q.Get()
			between(t, "time of the retry", r.now(), time.Minute, 61*time.Second)
			q.Done(key)
		})
	})
}

func TestALoopThatNeverReportsLosesNoKeyToAGuard(t *testing.T) {
	cases(t, map[string]bool{"with ItemContext": true, "with no context": false}, func(t *testing.T, linked bool) {
		byHand(t, throttle.Options{}, func(t *testing.T, r *rig, q wrappers.ReportingQueue[string]) {
			q.Add("k")
			key, _ := q.Get()
			ctx := t.Context()
			if linked {
				ctx = wrappers.ItemContext(ctx, q, key)
			}
			_ = r.Do(ctx, "aws", func(context.Context) error { return errRefused })
			q.Done(key)
			equal(t, "keys on hold", q.Len(), 1)
		})
	})
}

func TestItemContextKeepsItsParentAndLeavesOtherItemsAlone(t *testing.T) {
	type valueKey struct{}
	byHand(t, throttle.Options{}, func(t *testing.T, _ *rig, q wrappers.ReportingQueue[string]) {
		parent, cancel := context.WithCancel(context.WithValue(t.Context(), valueKey{}, "kept"))
		bare := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
		defer bare.ShutDown()
		equal(t, "for an item that is not running", wrappers.ItemContext(parent, q, "k"), parent)
		equal(t, "for a bare queue", wrappers.ItemContext(parent, bare, "k"), parent)
		equal(t, "for a nil Throttle", wrappers.ItemContext(parent, wrappers.Queue(nil, "q", bare), "k"), parent)

		q.Add("k")
		key, _ := q.Get()
		defer q.Done(key)
		ctx := wrappers.ItemContext(parent, q, key)
		cancel()
		synctest.Wait()
		equal(t, "value", ctx.Value(valueKey{}), "kept")
		equal(t, "error", ctx.Err(), context.Canceled)
	})
}

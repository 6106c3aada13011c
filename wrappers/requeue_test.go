package wrappers_test

import (
	"context"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about requeue-jitter and requeue-low-priority.

func TestRequeueJitterSpreadsEachRequeueEitherWay(t *testing.T) {
	for flags, share := range map[string]time.Duration{
		"": 0, "requeue-jitter=10%": 10, "controller=c:requeue-jitter=20%": 20, "controller=d:requeue-jitter=20%": 0, "observe requeue-jitter=10%": 0,
	} {
		each(t, controllers, flagged(flags), func(t *testing.T, r *rig) {
			r.requeueAfter = 100 * time.Second
			r.start("c", 1, takes(0)).add("k")
			pass(3 * time.Hour)
			shortest, longest := gaps(r.ran("k"))
			between(t, "shortest gap with "+flags, shortest, (100-share)*time.Second, (100-share/2)*time.Second)
			between(t, "longest gap with "+flags, longest, (100+share/2)*time.Second, (100+share)*time.Second)
		})
	}
}

func TestAQueueAppliesBothToAnItemThatAddsItself(t *testing.T) {
	once(t, flagged("requeue-jitter=10% requeue-low-priority"), func(t *testing.T, r *rig) {
		q := wrappers.Queue[string](r.Throttle, "q", priorityqueue.New[string](""))
		defer q.ShutDown()
		ordered := q.(priorityqueue.PriorityQueue[string])
		q.AddAfter("k", 100*time.Second)
		key, priority, _ := ordered.GetWithPriority()
		equal(t, "time of an add from outside", r.now(), 100*time.Second)
		equal(t, "its priority", priority, 0)
		q.AddAfter(key, 100*time.Second)
		q.Done(key)
		key, priority, _ = ordered.GetWithPriority()
		between(t, "time of its own", r.now(), 190*time.Second, 210*time.Second)
		equal(t, "it has moved", r.now() != 200*time.Second, true)
		equal(t, "its priority", priority, handler.LowPriority)
		q.Done(key)
		pass(0)
	})
}

func TestANewObjectGoesAheadOfPollsWithRequeueLowPriority(t *testing.T) {
	for flags, within := range map[string][2]time.Duration{
		"requeue-low-priority":                 {0, callTime},
		"controller=c:requeue-low-priority=on": {0, callTime},
		"":                                     {15 * time.Second, time.Minute},
	} {
		once(t, flagged(flags), func(t *testing.T, r *rig) {
			r.requeueAfter = time.Second
			l := r.start("c", 10, takes(callTime))
			l.add(keys(2000, "k")...)
			pass(30*time.Second + callTime/2)
			asked := r.now()
			l.add("new")
			pass(30 * time.Second)
			between(t, "wait with "+flags, r.ran("new")[0].at-asked, within[0], within[1])
		})
	}
}

func TestRequeueLowPriorityLeavesAReconcilersOwnPriority(t *testing.T) {
	once(t, flagged("requeue-low-priority"), func(t *testing.T, r *rig) {
		own := 7
		wrapped := wrappers.Reconciler(r.Throttle, "c", reconcile.TypedFunc[string](func(_ context.Context, key string) (reconcile.Result, error) {
			return map[string]reconcile.Result{"own": {RequeueAfter: time.Second, Priority: &own}, "polls": {RequeueAfter: time.Second}}[key], nil
		}))
		equal(t, "its own", *must(wrapped.Reconcile(t.Context(), "own")).Priority, own)
		equal(t, "a poll's", *must(wrapped.Reconcile(t.Context(), "polls")).Priority, handler.LowPriority)
		equal(t, "a result with no requeue", must(wrapped.Reconcile(t.Context(), "done")), reconcile.Result{})
	})
}

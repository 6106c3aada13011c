package wrappers_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// byHand runs a test that calls a wrapped classic queue itself.
func byHand(t *testing.T, o throttle.Options, test func(*testing.T, *rig, wrappers.ReportingQueue[string])) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(onQueue, o)
		q := wrappers.Queue(r.Throttle, "q", workqueue.NewTypedRateLimitingQueue(r.options(1).RateLimiter))
		defer q.ShutDown()
		test(t, r, q)
	})
}

func TestReportSchedulesTheRetryWhateverTheLoopDoesNext(t *testing.T) {
	for name, next := range map[string]func(queue, string){
		"nothing":        func(queue, string) {},
		"Forget":         queue.Forget,
		"AddRateLimited": queue.AddRateLimited,
	} {
		t.Run(name, func(t *testing.T) {
			byHand(t, throttle.Options{}, func(t *testing.T, r *rig, q wrappers.ReportingQueue[string]) {
				q.AddRateLimited("k")
				key, _ := q.Get()
				equal(t, "handled", q.Report(key, refusedFor(time.Minute)), true)
				next(q, key)
				q.Done(key)
				equal(t, "length with the key on hold", q.Len(), 1)
				equal(t, "requeues", q.NumRequeues(key), 1)

				key, _ = q.Get()
				between(t, "time of the retry", r.now(), 67*time.Second, 68*time.Second)
				equal(t, "an ordinary error is handled", q.Report(key, errOrdinary), false)
				q.Done(key)
				pass(time.Hour)
				equal(t, "length at the end", q.Len(), 0)
			})
		})
	}
}

func TestALoopThatNeverReportsGetsOneWarning(t *testing.T) {
	byHand(t, throttle.Options{}, func(t *testing.T, r *rig, q wrappers.ReportingQueue[string]) {
		for _, key := range keys("k", 5) {
			q.Add(key)
			key, _ = q.Get()
			q.Done(key)
		}
		equal(t, "warnings", r.logged("no Report"), 1)
	})
}

func TestDoneWithNoReportGivesTheProbeBack(t *testing.T) {
	byHand(t, throttle.Options{}, func(t *testing.T, r *rig, q wrappers.ReportingQueue[string]) {
		q.Add("a")
		key, _ := q.Get()
		q.Report(key, refusedFor(time.Minute))
		q.Done(key)
		_ = r.Do(t.Context(), "default", func(context.Context) error { return refusedFor(time.Minute) })
		q.Add("b")
		key, _ = q.Get()
		first := r.now()
		q.Done(key)
		q.Get()
		equal(t, "time of the second probe", r.now(), first)
		equal(t, "state", r.upstream("default").State, throttle.Open)
	})
}

func TestStrayCallsAreHarmless(t *testing.T) {
	byHand(t, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig, q wrappers.ReportingQueue[string]) {
		equal(t, "Report of a key that is not running", q.Report("k", errRefused), false)
		q.Add("k")
		key, _ := q.Get()
		equal(t, "handled", q.Report(key, errRefused), true)
		equal(t, "handled again", q.Report(key, errRefused), true)
		q.Done(key)
		q.Done(key)
		equal(t, "running", r.Status().Running, 0)
		equal(t, "refusals", r.upstream("default").Refusals, 1)
	})
}

func TestAClassicQueueServesItsBacklogAfterShutDown(t *testing.T) {
	each(t, []kind{onQueue}, throttle.Options{MaxConcurrent: 2}, func(t *testing.T, r *rig) {
		l := r.start("q", 5, takes(time.Second))
		l.add(keys("k", 10)...)
		pass(time.Millisecond)
		l.stop()
		equal(t, "done", len(r.done("k")), 10)
		equal(t, "most at once", r.mostAtOnce(), 2)
	})
}

func TestAnEventForARunningKeyRunsItAgainAfterwards(t *testing.T) {
	each(t, queueKinds, throttle.Options{Pause: time.Second}, func(t *testing.T, r *rig) {
		l := r.start("q", 5, takes(10*time.Second))
		l.add("first", "k") // the second comes out of the gate, not the inner queue
		pass(5 * time.Second)
		l.add("first", "k", "k")
		pass(time.Minute)
		equal(t, "starts", starts(r.ran("")), "[0s 1s 10s 11s]")
	})
}

// Up to controller-runtime v0.24, this hangs about one bare priority queue in five.
func TestABusyPriorityQueueShutsDownCleanly(t *testing.T) {
	for range 100 {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(onPriorityQueue, throttle.Options{})
			l := r.serve(wrappers.Queue[string](r.Throttle, "q", priorityqueue.New[string]("")), r.options(4), takes(0))
			l.add(keys("k", 50)...)
			l.stop()
			l.ShutDown()
			equal(t, "running", r.Status().Running, 0)
		})
	}
}

// A priority queue's Len counts a running key that was added again, though Get will not return it.
func TestShutDownDoesNotWaitForARunningKeyThatHasAnEvent(t *testing.T) {
	each(t, []kind{onPriorityQueue}, throttle.Options{}, func(t *testing.T, r *rig) {
		l := r.start("q", 4, func(_ context.Context, key string) error {
			time.Sleep(map[byte]time.Duration{'l': time.Hour, 's': time.Second}[key[0]])
			return nil
		})
		l.add("long1", "long2", "short1", "short2")
		pass(time.Millisecond)
		l.add("long1", "long2")
		pass(time.Minute)
		before := r.now()
		l.ShutDown()
		equal(t, "time that ShutDown took", r.now()-before, 0)
	})
}

func TestAKeyThatAWorkerIsTakingSurvivesShutDown(t *testing.T) {
	each(t, []kind{onQueue}, throttle.Options{}, func(t *testing.T, r *rig) {
		slowHook := wrappers.WithUrgent(func(key string) bool {
			if key == "second" {
				time.Sleep(time.Second)
			}
			return false
		})
		l := r.start("q", 1, takes(time.Second), slowHook)
		l.add("first", "second")
		pass(1500 * time.Millisecond)
		l.stop()
		equal(t, "done", len(r.done("")), 2)
	})
}

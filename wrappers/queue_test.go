package wrappers_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// byHand runs a test that calls a wrapped classic queue itself. A Get for a lost key returns after an hour.
func byHand(t *testing.T, o throttle.Options, test func(*testing.T, *rig, wrappers.ReportingQueue[string])) {
	once(t, o, func(t *testing.T, r *rig) {
		q := wrappers.Queue(r.Throttle, "q", workqueue.NewTypedRateLimitingQueue(slowBackoff()))
		defer q.ShutDown()
		defer time.AfterFunc(time.Hour, q.ShutDown).Stop()
		test(t, r, q)
	})
}

func TestReportSchedulesTheRetryWhateverTheLoopDoesNext(t *testing.T) {
	cases(t, map[string]func(queue, string){
		"nothing":        func(queue, string) {},
		"Forget":         queue.Forget,
		"AddRateLimited": queue.AddRateLimited,
	}, func(t *testing.T, next func(queue, string)) {
		byHand(t, defaults, func(t *testing.T, r *rig, q wrappers.ReportingQueue[string]) {
			q.AddRateLimited("k")
			key, _ := q.Get()
			equal(t, "handled", q.Report(key, refusedFor(time.Minute)), true)
			next(q, key)
			q.Done(key)
			equal(t, "requeues", q.NumRequeues(key), 1)

			key, _ = q.Get()
			between(t, "time of the retry", r.now(), 67*time.Second, 68*time.Second)
			equal(t, "an ordinary error is handled", q.Report(key, errOrdinary), false)
			q.Done(key)
			pass(10 * time.Minute)
			equal(t, "length at the end", q.Len(), 0)
		})
	})
}

func TestALoopThatNeverReportsLosesNoKeyToAGuard(t *testing.T) {
	byHand(t, defaults, func(t *testing.T, r *rig, q wrappers.ReportingQueue[string]) {
		r.follow(refusing("", time.Minute))
		q.Add("k")
		key, _ := q.Get()
		ctx := wrappers.ItemContext(t.Context(), q, key)
		_ = r.call(ctx, key)
		q.Done(key)
		equal(t, "Note after Done", throttle.Note(ctx, errRefused), false)
		key, _ = q.Get()
		between(t, "time of the retry", r.now(), time.Minute, 62*time.Second)
		q.Done(key)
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

func TestItemContextKeepsItsParentAndLeavesOtherItemsAlone(t *testing.T) {
	type valueKey struct{}
	byHand(t, defaults, func(t *testing.T, _ *rig, q wrappers.ReportingQueue[string]) {
		parent, cancel := context.WithCancel(context.WithValue(t.Context(), valueKey{}, "kept"))
		equal(t, "for an item that is not running", wrappers.ItemContext(parent, q, "k"), parent)
		q.Add("k")
		key, _ := q.Get()
		defer q.Done(key)
		ctx := wrappers.ItemContext(parent, q, key)
		cancel()
		equal(t, "value", ctx.Value(valueKey{}), "kept")
		equal(t, "error", ctx.Err(), context.Canceled)
	})
}

func TestARefusedKeyKeepsItsPriority(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		q := wrappers.Queue[string](r.Throttle, "q", priorityqueue.New[string](""))
		defer q.ShutDown()
		defer time.AfterFunc(time.Hour, q.ShutDown).Stop()
		ordered := q.(priorityqueue.PriorityQueue[string])
		for _, want := range []int{-100, 7} {
			ordered.AddWithOpts(priorityqueue.AddOpts{Priority: &want}, "k")
			for _, result := range []error{refusedFor(time.Minute), nil} {
				key, priority, _ := ordered.GetWithPriority()
				equal(t, "priority", priority, want)
				q.Report(key, result)
				q.Done(key)
			}
		}
		pass(0)
	})
}

func TestAClassicQueueServesItsBacklogAfterShutDown(t *testing.T) {
	each(t, []setup{{onQueue, unguarded}}, defaults, func(t *testing.T, r *rig) {
		l := r.start("q", 2, takes(time.Second))
		l.add(keys(10, "k")...)
		l.stop()
		equal(t, "keys left", r.left("k"), 0)
	})
}

// lateShutDown counts the Gets that arrive while its ShutDown is about to begin.
type lateShutDown struct {
	priorityqueue.PriorityQueue[string]
	gets atomic.Int32
	late int32
}

func (q *lateShutDown) GetWithPriority() (key string, priority int, shutdown bool) {
	q.gets.Add(1)
	return q.PriorityQueue.GetWithPriority()
}

func (q *lateShutDown) ShutDown() {
	before := q.gets.Load()
	pass(0)
	q.late = q.gets.Load() - before
	q.PriorityQueue.ShutDown()
}

// Up to controller-runtime v0.24, such a Get can hang the queue.
func TestShutDownSendsNoWaitingWorkerIntoAPriorityQueueThatIsStillOpen(t *testing.T) {
	cases(t, map[string]throttle.Options{
		"the pause": {Pause: time.Hour},
		"qps":       {QPS: 0.001},
		"the cap":   {MaxConcurrent: 1},
	}, func(t *testing.T, o throttle.Options) {
		once(t, o, func(t *testing.T, r *rig) {
			inner := &lateShutDown{PriorityQueue: priorityqueue.New[string]("")}
			l := r.serve(wrappers.Queue[string](r.Throttle, "q", inner), 5, takes(time.Minute))
			l.add(keys(50, "k")...)
			pass(time.Second)
			l.ShutDown()
			equal(t, "Gets that raced ShutDown", inner.late, 0)
		})
	})
}

func TestShutDownWithDrainWaitsOnlyForRunningKeys(t *testing.T) {
	each(t, []setup{{onQueue, unguarded}}, throttle.Options{Pause: time.Hour}, func(t *testing.T, r *rig) {
		l := r.start("c", 3, takes(5*time.Second))
		l.add(keys(10, "k")...)
		pass(time.Second)
		l.ShutDownWithDrain()
		equal(t, "time", r.now(), 5*time.Second)
	})
}

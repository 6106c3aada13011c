package wrappers_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func TestMain(m *testing.M) {
	ctrllog.SetLogger(logr.Discard())
	utilruntime.PanicHandlers = nil // the panics here are on purpose
	goleak.VerifyTestMain(m)
}

// A setup is a way to wrap a loop of workers, and a way to guard its calls.
type setup struct{ wrapper, guard string }

const (
	onController        = "Controller"
	onClassicController = "classic Controller"
	onReconciler        = "Reconciler"
	onQueue             = "Queue"
	onPriorityQueue     = "priority Queue"

	unguarded    = "no guard"
	viaDo        = "Do"
	viaTransport = "Transport"
)

var (
	usual          = []setup{{onController, viaTransport}}
	guarded        = append([]setup{{onController, viaDo}}, usual...)
	everyGuard     = append([]setup{{onController, unguarded}}, guarded...)
	priorityQueues = []setup{{onController, unguarded}, {onPriorityQueue, unguarded}}
	queues         = append([]setup{{onClassicController, unguarded}, {onQueue, unguarded}}, priorityQueues...)
	controllers    = []setup{{onController, unguarded}, {onClassicController, unguarded}, {onReconciler, unguarded}}
	everyWrapper   = append([]setup{{onReconciler, unguarded}}, queues...)
	everyGuarded   = append([]setup{{onClassicController, viaTransport}, {onReconciler, viaTransport}, {onQueue, viaTransport}}, guarded...)
	everySetup     = slices.Concat(everyWrapper, everyGuarded)

	defaults throttle.Options
)

// each runs a test in virtual time, once for each setup.
func each(t *testing.T, setups []setup, o throttle.Options, test func(*testing.T, *rig)) {
	t.Helper()
	for _, s := range setups {
		t.Run(s.wrapper+","+s.guard, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(s, o)
				defer r.stop()
				test(t, r)
			})
		})
	}
}

// once is each for Controller with Transport alone.
func once(t *testing.T, o throttle.Options, test func(*testing.T, *rig)) {
	t.Helper()
	each(t, usual, o, test)
}

func cases[C any](t *testing.T, table map[string]C, test func(*testing.T, C)) {
	t.Helper()
	for name, c := range table {
		t.Run(name, func(t *testing.T) { test(t, c) })
	}
}

type (
	queue = workqueue.TypedRateLimitingInterface[string]
	work  = func(ctx context.Context, key string) error
)

// A rig is a Throttle, its loops, the server that they call, and a record of what they did.
type rig struct {
	*throttle.Throttle
	*server
	setup
	log      logr.Logger
	registry *prometheus.Registry
	loops    []*loop

	// A test may set these before it starts a loop.
	options      controller.TypedOptions[string]
	requeueAfter time.Duration                      // what a successful reconcile asks for
	handle       func(context.Context, error) error // what the reconciler makes of its work's error

	mu            sync.Mutex
	lines         []string
	runs          []*run
	owed          map[string]time.Duration // keys with an event and no successful run since, and when it came
	waited        map[string]time.Duration // the longest time from a key's event to its success
	running, peak int
}

// A run is one run of a key. Its err is that of the work, whatever the reconciler returned.
type run struct {
	key      string
	at, took time.Duration
	err      error
}

var (
	errOrdinary   = errors.New("no such cluster")
	errUnfinished = errors.New("still running, or panicked")
)

func newRig(s setup, o throttle.Options) *rig {
	r := &rig{setup: s, server: &server{began: time.Now()}, registry: prometheus.NewRegistry()}
	r.forget()
	r.log = funcr.New(func(_, line string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.lines = append(r.lines, line)
	}, funcr.Options{})
	o.Logger, o.Registerer = r.log, r.registry
	r.Throttle = must(throttle.New(o))
	engine.Of(r.Throttle).Seed(1)
	yes, priorities := true, s.wrapper == onController
	r.options = controller.TypedOptions[string]{UsePriorityQueue: &priorities, SkipNameValidation: &yes, Logger: r.log}
	r.handle = func(_ context.Context, err error) error { return err }
	return r
}

func swallow(context.Context, error) error { return nil }

func note(ctx context.Context, err error) error {
	throttle.Note(ctx, err)
	return nil
}

// slowBackoff is easy to tell from the throttle's own waits.
func slowBackoff() workqueue.TypedRateLimiter[string] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[string](7*time.Second, time.Minute)
}

// A loop is a running controller, or the usual loop around a client-go queue.
type loop struct {
	queue
	rig  *rig
	stop func()
}

func (r *rig) start(name string, workers int, w work, opts ...wrappers.Option[string]) *loop {
	o := r.options
	o.MaxConcurrentReconciles = workers
	limiter := cmp.Or(o.RateLimiter, workqueue.DefaultTypedControllerRateLimiter[string]())
	switch r.wrapper {
	case onQueue:
		return r.serve(wrappers.Queue(r.Throttle, name, workqueue.NewTypedRateLimitingQueue(limiter), opts...), workers, w)
	case onPriorityQueue:
		inner := priorityqueue.New("", func(q *priorityqueue.Opts[string]) { q.RateLimiter = limiter })
		return r.serve(wrappers.Queue[string](r.Throttle, name, inner, opts...), workers, w)
	case onReconciler:
		o.Reconciler = wrappers.Reconciler(r.Throttle, name, r.reconciler(w), opts...)
	default:
		o, o.Reconciler = wrappers.Controller(r.Throttle, name, o, r.reconciler(w), opts...)
	}
	return r.control(name, o)
}

// reconciler returns one that does the work and records its runs.
func (r *rig) reconciler(w work) reconcile.TypedReconciler[string] {
	return reconcile.TypedFunc[string](func(ctx context.Context, key string) (reconcile.Result, error) {
		x, err := r.begin(key), errUnfinished
		defer func() { r.end(x, err) }()
		if err = w(ctx, key); err != nil {
			return reconcile.Result{}, r.handle(ctx, err)
		}
		return reconcile.Result{RequeueAfter: r.requeueAfter}, nil
	})
}

func (r *rig) begin(key string) *run {
	r.mu.Lock()
	defer r.mu.Unlock()
	x := &run{key: key, at: r.now(), err: errUnfinished}
	r.runs = append(r.runs, x)
	r.running++
	r.peak = max(r.peak, r.running)
	return x
}

func (r *rig) end(x *run, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running--
	x.took, x.err = r.now()-x.at, err
	if since, ok := r.owed[x.key]; ok && err == nil && x.at >= since {
		r.waited[x.key] = max(r.waited[x.key], r.now()-since)
		delete(r.owed, x.key)
	}
}

// control runs a real controller with the options as they are.
func (r *rig) control(name string, o controller.TypedOptions[string]) *loop {
	ctx, cancel := context.WithCancel(context.Background())
	inner := o.Reconciler
	o.Reconciler = reconcile.TypedFunc[string](func(own context.Context, key string) (reconcile.Result, error) {
		defer yieldToShutDown(ctx)
		return inner.Reconcile(own, key)
	})
	c, made := must(controller.NewTypedUnmanaged(name, o)), make(chan queue, 1)
	must(0, c.Watch(source.TypedFunc[string](func(_ context.Context, q queue) error {
		made <- q
		return nil
	})))
	var running sync.WaitGroup
	running.Go(func() { must(0, c.Start(ctx)) })
	return r.newLoop(<-made, cancel, &running)
}

// serve runs the loop that the docs give for a Queue.
func (r *rig) serve(q wrappers.ReportingQueue[string], workers int, w work) *loop {
	ctx, cancel := context.WithCancel(context.Background())
	process := func(key string) {
		defer yieldToShutDown(ctx)
		defer q.Done(key)
		defer func() {
			if recover() != nil {
				q.AddRateLimited(key)
			}
		}()
		_, err := r.reconciler(w).Reconcile(wrappers.ItemContext(ctx, q, key), key)
		switch {
		case q.Report(key, err):
		case err != nil:
			r.log.Error(err, "Sync failed")
			q.AddRateLimited(key)
		default:
			q.Forget(key)
		}
	}
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for key, shutdown := q.Get(); !shutdown; key, shutdown = q.Get() {
				process(key)
			}
		})
	}
	return r.newLoop(q, func() { cancel(); q.ShutDown() }, &running)
}

// yieldToShutDown keeps a cancelled worker from its next Get until the queue is shut down.
// Up to controller-runtime v0.24, a priority queue can hang if the two race.
func yieldToShutDown(ctx context.Context) {
	if ctx.Err() != nil {
		time.Sleep(time.Nanosecond)
	}
}

func (r *rig) newLoop(q queue, shutDown func(), running *sync.WaitGroup) *loop {
	synctest.Wait()
	l := &loop{queue: q, rig: r, stop: sync.OnceFunc(func() {
		synctest.Wait() // no Get may be under way; see yieldToShutDown
		shutDown()
		running.Wait()
	})}
	r.loops = append(r.loops, l)
	return l
}

func (r *rig) stop() {
	for _, l := range r.loops {
		l.stop()
	}
}

// add sends an event for each key.
func (l *loop) add(keys ...string) {
	for _, key := range keys {
		l.owe(key)
		l.Add(key)
	}
}

// owe notes that a key has an event.
func (l *loop) owe(key string) {
	l.rig.mu.Lock()
	defer l.rig.mu.Unlock()
	if _, ok := l.rig.owed[key]; !ok {
		l.rig.owed[key] = l.rig.now()
	}
}

// trickle is add with a gap after each key.
func (l *loop) trickle(gap time.Duration, keys ...string) {
	for _, key := range keys {
		l.add(key)
		pass(gap)
	}
}

// keys returns n keys for each prefix, interleaved. A prefix that ends in a slash is a namespace.
func keys(n int, prefixes ...string) (all []string) {
	for i := range n {
		for _, prefix := range prefixes {
			all = append(all, fmt.Sprintf("%s%03d", prefix, i))
		}
	}
	return all
}

// takes is work that calls nothing.
func takes(d time.Duration) work {
	return func(context.Context, string) error {
		time.Sleep(d)
		return nil
	}
}

// script is work that returns the errors in turn, and then nil.
func script(errs ...error) work {
	left := make(chan error, len(errs))
	for _, err := range errs {
		left <- err
	}
	close(left)
	return func(context.Context, string) error { return <-left }
}

// pass lets time go by, and then everything settle.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// finishes lets a time pass, and checks that every event for a key with the prefix led to a successful run within it.
func (r *rig) finishes(t *testing.T, prefix string, within time.Duration) {
	t.Helper()
	pass(within)
	var longest time.Duration
	r.mu.Lock()
	for key, wait := range r.waited {
		if strings.HasPrefix(key, prefix) {
			longest = max(longest, wait)
		}
	}
	r.mu.Unlock()
	if left := r.left(prefix); left > 0 || longest > within || len(r.ran(prefix)) == 0 {
		t.Errorf("keys %q should take at most %v: %d are not done, and the others took up to %v; upstreams: %+v",
			prefix, within, left, longest, r.Status().Upstreams)
	}
}

// left counts the keys with a prefix that are still owed a successful run.
func (r *rig) left(prefix string) (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key := range r.owed {
		if strings.HasPrefix(key, prefix) {
			n++
		}
	}
	return n
}

// ran returns the runs of the keys with a prefix, in the order of their starts.
func (r *rig) ran(prefix string) (runs []run) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, x := range r.runs {
		if strings.HasPrefix(x.key, prefix) {
			runs = append(runs, *x)
		}
	}
	return runs
}

func (x run) succeeded() bool     { return x.err == nil }
func (x run) failed() bool        { return x.err != nil && !errors.Is(x.err, errUnfinished) }
func (x run) heldBack() bool      { return breaker.Classify(x.err).Local }
func (x run) time() time.Duration { return x.at }

func (r *rig) mostAtOnce() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.peak
}

// logged counts the log's lines that hold a text.
func (r *rig) logged(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(where(r.lines, func(line string) bool { return strings.Contains(line, text) }))
}

// errorLines relies on funcr, which gives every other line a level.
func (r *rig) errorLines() int { return r.logged("") - r.logged(`"level"=`) }

func (r *rig) upstream(name string) throttle.UpstreamStatus {
	for _, u := range r.Status().Upstreams {
		if u.Name == name {
			return u
		}
	}
	return throttle.UpstreamStatus{}
}

// forget drops the record so far.
func (r *rig) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.runs, r.lines, r.owed, r.waited = nil, nil, map[string]time.Duration{}, map[string]time.Duration{}
	r.forgetCalls()
}

// liveHeap returns the bytes in use, less the rig's own record.
func (r *rig) liveHeap() int {
	r.forget()
	runtime.GC()
	runtime.GC() // the first only moves what is pooled to a second list
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

// metric sums the series of a name whose label values, joined by commas, begin with labels. A histogram gives its count.
func metric(from prometheus.Gatherer, name, labels string) (sum float64) {
	for _, family := range must(from.Gather()) {
		for _, m := range family.GetMetric() {
			var values []string
			for _, l := range m.GetLabel() {
				values = append(values, l.GetValue())
			}
			if strings.TrimPrefix(family.GetName(), "reconcile_throttle_") == name && strings.HasPrefix(strings.Join(values, ","), labels) {
				sum += m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
			}
		}
	}
	return sum
}

func where[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(x T) bool { return !keep(x) })
}

type timed interface{ time() time.Duration }

// during returns the runs or calls that began from one time and before another.
func during[T timed](list []T, from, to time.Duration) []T {
	return where(list, func(x T) bool { return x.time() >= from && x.time() < to })
}

// gaps returns the shortest and the longest time from one run or call to the next.
func gaps[T timed](list []T) (shortest, longest time.Duration) {
	for i := 1; i < len(list); i++ {
		gap := (list[i].time() - list[i-1].time()).Round(time.Millisecond)
		if longest = max(longest, gap); i == 1 || gap < shortest {
			shortest = gap
		}
	}
	return shortest, longest
}

func starts(runs []run) string {
	var times []time.Duration
	for _, x := range runs {
		times = append(times, x.at.Round(time.Millisecond))
	}
	return fmt.Sprint(times)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func only[T any](t *testing.T, list []T) T {
	t.Helper()
	if len(list) != 1 {
		t.Fatalf("got %+v, want one", list)
	}
	return list[0]
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func between[T cmp.Ordered](t *testing.T, what string, got, low, high T) {
	t.Helper()
	if got < low || got > high {
		t.Errorf("%s: got %v, want from %v to %v", what, got, low, high)
	}
}

package wrappers_test

import (
	"context"
	"errors"
	"fmt"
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

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func TestMain(m *testing.M) {
	ctrllog.SetLogger(logr.Discard())
	utilruntime.PanicHandlers = nil // the panics here are on purpose
	goleak.VerifyTestMain(m)
}

var (
	errRefused  = errors.New("failed to get manifest: toomanyrequests: slow down")
	errOrdinary = errors.New("no such cluster")
)

func refusedFor(d time.Duration) error { return fmt.Errorf("429 Too Many Requests, retry after %s", d) }

// kind is one way to wrap a loop of workers.
type kind string

const (
	onController        kind = "Controller"
	onClassicController kind = "Controller/classic"
	onReconciler        kind = "Reconciler"
	onQueue             kind = "Queue"
	onPriorityQueue     kind = "Queue/priority"
)

var (
	everyKind   = []kind{onController, onClassicController, onReconciler, onQueue, onPriorityQueue}
	queueKinds  = []kind{onController, onClassicController, onQueue, onPriorityQueue}
	controllers = []kind{onController, onClassicController, onReconciler}
)

// each runs a test in virtual time, once for each kind.
func each(t *testing.T, kinds []kind, o throttle.Options, test func(*testing.T, *rig)) {
	t.Helper()
	for _, k := range kinds {
		t.Run(string(k), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(k, o)
				defer r.stop()
				test(t, r)
			})
		})
	}
}

// once is each for a test that one kind is enough for.
func once(t *testing.T, o throttle.Options, test func(*testing.T, *rig)) {
	t.Helper()
	each(t, []kind{onController}, o, test)
}

// rig is a Throttle, its loops, and a record of what they did.
type rig struct {
	*throttle.Throttle
	kind     kind
	began    time.Time
	log      logr.Logger
	registry *prometheus.Registry
	loops    []*loop

	mu            sync.Mutex
	lines         []string
	runs          []run
	running, peak int
}

type run struct {
	loop, key string
	at        time.Duration
	ok        bool
}

func newRig(k kind, o throttle.Options) *rig {
	r := &rig{kind: k, began: time.Now(), registry: prometheus.NewRegistry()}
	r.log = funcr.New(func(_, line string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.lines = append(r.lines, line)
	}, funcr.Options{})
	o.Logger, o.Registerer = r.log, r.registry
	r.Throttle = must(throttle.New(o))
	return r
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (r *rig) now() time.Duration { return time.Since(r.began) }

// pass lets time go by, and then everything settle.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) stop() {
	for _, l := range r.loops {
		l.stop()
	}
}

type (
	queue = workqueue.TypedRateLimitingInterface[string]
	work  = func(ctx context.Context, key string) error
)

// loop is a running controller, or a client-go loop.
type loop struct {
	queue
	limiter workqueue.TypedRateLimiter[string]
	stop    func()
}

func (l *loop) add(keys ...string) {
	for _, key := range keys {
		l.Add(key)
	}
}

func keys(prefix string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprintf("%s%03d", prefix, i)
	}
	return all
}

// record wraps work so that its runs are recorded, panics included.
func (r *rig) record(name string, w work) work {
	return func(ctx context.Context, key string) (err error) {
		r.mu.Lock()
		i := len(r.runs)
		r.runs = append(r.runs, run{loop: name, key: key, at: r.now()})
		r.running++
		r.peak = max(r.peak, r.running)
		r.mu.Unlock()
		ok := false
		defer func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.running--
			r.runs[i].ok = ok
		}()
		err = w(ctx, key)
		ok = err == nil
		return err
	}
}

func asReconciler(w work) reconcile.TypedReconciler[string] {
	return reconcile.TypedFunc[string](func(ctx context.Context, key string) (reconcile.Result, error) {
		return reconcile.Result{}, w(ctx, key)
	})
}

// options has a backoff that is easy to tell from the throttle's own waits.
func (r *rig) options(workers int) controller.TypedOptions[string] {
	yes, ordered := true, r.kind == onController
	return controller.TypedOptions[string]{
		MaxConcurrentReconciles: workers,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[string](7*time.Second, time.Minute),
		UsePriorityQueue:        &ordered,
		SkipNameValidation:      &yes,
		Logger:                  r.log,
	}
}

// start runs work in a loop of the rig's kind.
func (r *rig) start(name string, workers int, w work, opts ...wrappers.Option[string]) *loop {
	w = r.record(name, w)
	o := r.options(workers)
	switch r.kind {
	case onQueue:
		return r.serve(wrappers.Queue(r.Throttle, name, workqueue.NewTypedRateLimitingQueue(o.RateLimiter), opts...), o, w)
	case onPriorityQueue:
		inner := priorityqueue.New("", func(q *priorityqueue.Opts[string]) { q.RateLimiter = o.RateLimiter })
		return r.serve(wrappers.Queue[string](r.Throttle, name, inner, opts...), o, w)
	}
	return r.reconcile(name, o, asReconciler(w), opts...)
}

// reconcile wraps a reconciler and runs it.
func (r *rig) reconcile(name string, o controller.TypedOptions[string], rec reconcile.TypedReconciler[string], opts ...wrappers.Option[string]) *loop {
	if r.kind == onReconciler {
		o.Reconciler = wrappers.Reconciler(r.Throttle, name, rec, opts...)
	} else {
		o, o.Reconciler = wrappers.Controller(r.Throttle, name, o, rec, opts...)
	}
	return r.control(o)
}

// control runs a real controller with the options as they are.
func (r *rig) control(o controller.TypedOptions[string]) *loop {
	c := must(controller.NewTypedUnmanaged("test", o))
	l := &loop{limiter: o.RateLimiter}
	must(0, c.Watch(source.TypedFunc[string](func(_ context.Context, q queue) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		l.queue = q
		return nil
	})))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { must(0, c.Start(ctx)) })
	l.stop = func() { cancel(); running.Wait() }
	synctest.Wait()
	r.loops = append(r.loops, l)
	return l
}

// serve runs the usual client-go loop, which ignores what Report returns but for
// its log line.
func (r *rig) serve(q wrappers.ReportingQueue[string], o controller.TypedOptions[string], w work) *loop {
	ctx, cancel := context.WithCancel(context.Background())
	process := func(key string) {
		defer q.Done(key)
		defer func() {
			if recover() != nil {
				q.AddRateLimited(key)
			}
		}()
		err := w(ctx, key)
		if handled := q.Report(key, err); err == nil {
			q.Forget(key)
			return
		} else if !handled {
			r.log.Error(err, "Reconciler error")
		}
		q.AddRateLimited(key)
	}
	var running sync.WaitGroup
	for range o.MaxConcurrentReconciles {
		running.Go(func() {
			for key, shutdown := q.Get(); !shutdown; key, shutdown = q.Get() {
				process(key)
			}
		})
	}
	l := &loop{queue: q, limiter: o.RateLimiter, stop: func() { cancel(); q.ShutDown(); running.Wait() }}
	synctest.Wait()
	r.loops = append(r.loops, l)
	return l
}

// ran returns the runs of the keys with a prefix.
func (r *rig) ran(prefix string) []run {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.runs), func(x run) bool { return !strings.HasPrefix(x.key, prefix) })
}

// done returns the keys with a prefix that have succeeded, in that order.
func (r *rig) done(prefix string) (keys []string) {
	for _, x := range r.ran(prefix) {
		if x.ok && !slices.Contains(keys, x.key) {
			keys = append(keys, x.key)
		}
	}
	return keys
}

func (r *rig) mostAtOnce() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.peak
}

func (r *rig) logged(text string) (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, line := range r.lines {
		if strings.Contains(line, text) {
			n++
		}
	}
	return n
}

func (r *rig) upstream(name string) throttle.UpstreamStatus {
	for _, u := range r.Status().Upstreams {
		if u.Name == name {
			return u
		}
	}
	return throttle.UpstreamStatus{}
}

// holdController opens the breaker of a loop's own upstream for the given time. The loop's work
// has to be made by tripping. One key's refusal puts the loop under that upstream, and a Retry-After
// for a call that is no key's then holds all of it, with no witness.
func (r *rig) holdController(l *loop, d time.Duration) {
	l.add("trip")
	pass(time.Millisecond)
	_ = r.Do(context.Background(), "default", func(context.Context) error { return refusedFor(d) })
}

// tripping is work that refuses the key "trip" once, and passes the others on.
func tripping(d time.Duration, next work) work {
	refuse := script(refusedFor(d))
	return func(ctx context.Context, key string) error {
		if key == "trip" {
			return refuse(ctx, key)
		}
		return next(ctx, key)
	}
}

// takes is work that succeeds after a while.
func takes(d time.Duration) work {
	return func(context.Context, string) error {
		time.Sleep(d)
		return nil
	}
}

// failsUntil is work that takes 100ms, and fails if it starts before the given time.
func (r *rig) failsUntil(end time.Duration, err error) work {
	return func(context.Context, string) error {
		early := r.now() < end
		if time.Sleep(100 * time.Millisecond); early {
			return err
		}
		return nil
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func between[T int | float64 | time.Duration](t *testing.T, what string, got, low, high T) {
	t.Helper()
	if got < low || got > high {
		t.Errorf("%s: got %v, want from %v to %v", what, got, low, high)
	}
}

package services

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func TestMain(m *testing.M) {
	ctrllog.SetLogger(logr.Discard())
	goleak.VerifyTestMain(m)
}

// These are the figures of the other benchmarks.
const (
	workers   = 10
	latency   = 50 * time.Millisecond
	otherWork = 100 * time.Millisecond
)

const (
	// headStart is how long a scenario's untimed keys run before the timed ones come.
	headStart = 5 * time.Second
	// giveUp ends a run that is not done.
	giveUp = 24 * time.Hour
	// conditionRequeue is when a reconciler that keeps its error in a condition tries again.
	conditionRequeue = 5 * time.Second
)

type (
	key = reconcile.Request
	// A model answers one request at a time, and reports whether its limit refused it.
	model func(w http.ResponseWriter, r *http.Request) (refused bool)
	// A call is what one reconcile asks of a client.
	call func(context.Context, key) error
)

// A scenario is a service in some state, and the work that a controller has for it.
type scenario struct {
	name    string
	service func() model
	client  func(http.RoundTripper) call
	// keys are timed until each has succeeded once. untimed are queued before them.
	keys, untimed []key
	// conditions makes the reconciler keep errors to itself, as Crossplane's does.
	conditions bool
	options    []wrappers.TransportOption
	// seed fixes the library's jitter.
	seed uint64

	// within is the longest that the keys may take with Transport.
	within time.Duration
	// asked is a wait that the service's docs ask for although it would serve sooner.
	asked time.Duration
}

// A setUp is how much of the library a run uses.
type setUp string

const (
	stock           setUp = "stock"
	controllerAlone setUp = "Controller"
	withDo          setUp = "Do"
	withTransport   setUp = "Transport"
)

func keys(namespace, prefix string, n int) []key {
	all := make([]key, n)
	for i := range all {
		all[i].NamespacedName = types.NamespacedName{Namespace: namespace, Name: fmt.Sprint(prefix, "-", i)}
	}
	return all
}

// namespaces returns n keys in each of several namespaces, one namespace after another.
func namespaces(namespace string, count int, prefix string, n int) (all []key) {
	for i := range count {
		all = append(all, keys(fmt.Sprint(namespace, i), prefix, n)...)
	}
	return all
}

// withoutContext is a client whose caller does not pass the reconcile's context on.
func withoutContext(client func(http.RoundTripper) call) func(http.RoundTripper) call {
	return func(transport http.RoundTripper) call {
		do := client(transport)
		return func(_ context.Context, k key) error { return do(context.Background(), k) }
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// A result is what happened in one run.
type result struct {
	took       time.Duration // by the timed keys, or giveUp
	refusals   int           // by the service
	held       int           // requests that the library did not send
	errs       []error       // one for each reconcile, nil if it succeeded
	errorLines int
	seen       uint64 // refusals that the library counted
	trips      uint64
}

func (r result) String() string { return fmt.Sprintf("%v and %d refusals", r.took, r.refusals) }

// A rig is one run under way.
type rig struct {
	scenario
	throttle *throttle.Throttle
	finished chan struct{} // closed when waiting is empty

	mu      sync.Mutex
	waiting map[key]bool
	result
}

// run plays a scenario in virtual time. synctest wants a *testing.T, which a
// benchmark does not have, so a fault in the set-up panics.
func run(s scenario, how setUp) (res result) {
	synctest.Test(new(testing.T), func(*testing.T) {
		r := &rig{scenario: s, finished: make(chan struct{}), waiting: map[key]bool{}}
		for _, k := range s.keys {
			r.waiting[k] = true
		}
		r.throttle = must(throttle.New(throttle.Options{Logger: logr.Discard(), Registerer: prometheus.NewRegistry()}))
		engine.Of(r.throttle).Seed(s.seed)
		lines := &errorCounter{}
		queue, stop := start(r.controllerOptions(how, logr.New(lines)))
		for _, k := range s.untimed {
			queue.Add(k)
		}
		if len(s.untimed) > 0 {
			time.Sleep(headStart)
		}
		began := time.Now()
		for _, k := range s.keys {
			queue.Add(k)
		}
		select {
		case <-r.finished:
		case <-time.After(giveUp):
		}
		took := time.Since(began)
		time.Sleep(headStart) // for any spare rerun to show
		upstreams := r.throttle.Status().Upstreams
		stop()

		res = r.result
		res.took = took
		res.errorLines = int(lines.Load())
		for _, u := range upstreams {
			res.seen += u.Refusals
			res.trips += u.Trips
		}
	})
	return res
}

func (r *rig) controllerOptions(how setUp, log logr.Logger) controller.Options {
	transport := r.serve(r.service())
	if how == withTransport {
		transport = r.countHeld(wrappers.Transport(r.throttle, transport, r.options...))
	}
	do := r.client(transport)
	if unguarded := do; how == withDo {
		do = func(ctx context.Context, k key) error {
			return r.throttle.Do(ctx, "service", func(ctx context.Context) error { return unguarded(ctx, k) })
		}
	}
	yes := true
	o := controller.Options{MaxConcurrentReconciles: workers, SkipNameValidation: &yes, Logger: log, Reconciler: r.reconciler(do)}
	if how != stock {
		inner := o.Reconciler
		o.Reconciler = nil
		o, o.Reconciler = wrappers.Controller(r.throttle, "services", o, inner)
	}
	return o
}

// serve is the network and the server. Nothing leaves the process.
func (r *rig) serve(m model) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		if req.Body != nil {
			defer func() { _ = req.Body.Close() }()
		}
		w := httptest.NewRecorder()
		w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
		r.mu.Lock()
		if m(w, req) {
			r.refusals++
		}
		r.mu.Unlock()
		time.Sleep(latency)
		resp := w.Result()
		resp.Request = req
		if req.Method == http.MethodHead {
			resp.Body = http.NoBody
		}
		return resp, nil
	})
}

// countHeld counts errors, which can only be the library's since serve has none.
func (r *rig) countHeld(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err != nil && req.Context().Err() == nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.held++
		}
		return resp, err
	})
}

func (r *rig) reconciler(do call) reconcile.Reconciler {
	return reconcile.Func(func(ctx context.Context, k key) (reconcile.Result, error) {
		err := do(ctx, k)
		if err == nil {
			time.Sleep(otherWork)
		}
		r.record(k, err)
		if err != nil && r.conditions {
			return reconcile.Result{RequeueAfter: conditionRequeue}, nil
		}
		return reconcile.Result{}, err
	})
}

func (r *rig) record(k key, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.errs = append(r.errs, err)
	if err == nil && r.waiting[k] {
		delete(r.waiting, k)
		if len(r.waiting) == 0 {
			close(r.finished)
		}
	}
}

// start runs a real controller until stop is called.
func start(o controller.Options) (queue workqueue.TypedRateLimitingInterface[key], stop func()) {
	c := must(controller.NewUnmanaged("services", o))
	started := make(chan workqueue.TypedRateLimitingInterface[key], 1)
	must(0, c.Watch(source.Func(func(_ context.Context, q workqueue.TypedRateLimitingInterface[key]) error {
		started <- q
		return nil
	})))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { must(0, c.Start(ctx)) })
	return <-started, func() { cancel(); running.Wait() }
}

// errorCounter is a log sink that counts error lines.
type errorCounter struct{ atomic.Int64 }

func (*errorCounter) Init(logr.RuntimeInfo)            {}
func (*errorCounter) Enabled(int) bool                 { return false }
func (*errorCounter) Info(int, string, ...any)         {}
func (c *errorCounter) Error(error, string, ...any)    { c.Add(1) }
func (c *errorCounter) WithValues(...any) logr.LogSink { return c }
func (c *errorCounter) WithName(string) logr.LogSink   { return c }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

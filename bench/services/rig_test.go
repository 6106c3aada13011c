package services

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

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
}

// A setUp is how much of the library a run uses.
type setUp string

const (
	stock           setUp = "stock"
	controllerAlone setUp = "Controller"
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

// A result is what happened in one run.
type result struct {
	took     time.Duration // by the timed keys, or giveUp
	refusals int           // by the service
}

// A rig is one run under way.
type rig struct {
	scenario
	finished chan struct{} // closed when waiting is empty

	mu       sync.Mutex
	waiting  map[key]bool
	refusals int
}

// run plays a scenario in virtual time. The seed is for the library's jitter.
func run(s scenario, how setUp, seed uint64) (res result) {
	sim.Run(func() {
		r := &rig{scenario: s, finished: make(chan struct{}), waiting: map[key]bool{}}
		for _, k := range s.keys {
			r.waiting[k] = true
		}
		queue, stop := sim.Start(r.controllerOptions(how, seed))
		defer stop()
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
		r.mu.Lock()
		defer r.mu.Unlock()
		res = result{time.Since(began), r.refusals}
	})
	return res
}

func (r *rig) controllerOptions(how setUp, seed uint64) controller.Options {
	t, transport := sim.NewThrottle(logr.Discard(), seed), r.serve(r.service())
	if how == withTransport {
		transport = wrappers.Transport(t, transport)
	}
	o := controller.Options{MaxConcurrentReconciles: workers, NewQueue: sim.NewQueue}
	reconciler := r.reconciler(r.client(transport))
	if how != stock {
		o, reconciler = wrappers.Controller(t, "services", o, reconciler)
	}
	o.Reconciler = reconciler
	return o
}

// serve is the network and the server. Nothing leaves the process.
func (r *rig) serve(m model) http.RoundTripper {
	return sim.RoundTripper(func(req *http.Request) (*http.Response, error) {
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

func (r *rig) reconciler(do call) reconcile.Reconciler {
	return reconcile.Func(func(ctx context.Context, k key) (reconcile.Result, error) {
		err := do(ctx, k)
		if err == nil {
			time.Sleep(otherWork)
			r.succeed(k)
		}
		if err != nil && r.conditions {
			return reconcile.Result{RequeueAfter: conditionRequeue}, nil
		}
		return reconcile.Result{}, err
	})
}

func (r *rig) succeed(k key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting[k] {
		delete(r.waiting, k)
		if len(r.waiting) == 0 {
			close(r.finished)
		}
	}
}

func must[T any](v T, err error) T {
	sim.Check(err)
	return v
}

package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// operatorRig is a real manager that has no API server, and a Throttle.
type operatorRig struct {
	t        *testing.T
	throttle *throttle.Throttle
	mgr      manager.Manager // not wrapped

	mu            sync.Mutex
	lines         []string       // the Throttle's log
	finished      map[string]int // reconciles, by controller
	running, peak int
}

// withOperator runs a test in virtual time.
func withOperator(t *testing.T, o throttle.Options, mo manager.Options, test func(*operatorRig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &operatorRig{t: t, finished: map[string]int{}}
		o.Registerer = prometheus.NewRegistry()
		o.Logger = funcr.New(func(_, line string) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.lines = append(r.lines, line)
		}, funcr.Options{})
		var err error
		r.throttle, err = throttle.New(o)
		r.check(err)

		yes := true
		mo.Controller.SkipNameValidation = &yes
		mo.Metrics = metricsserver.Options{BindAddress: "0"}
		r.mgr, err = manager.New(&rest.Config{Host: "http://api.invalid", Transport: noAPIServer{}}, mo)
		r.check(err)
		test(r)
	})
}

// noAPIServer keeps the manager's requests, such as Events, off the network.
type noAPIServer struct{}

func (noAPIServer) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("there is no API server")
}

func (r *operatorRig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// start runs the manager until the test ends.
func (r *operatorRig) start() {
	stopped := make(chan error)
	go func() { stopped <- r.mgr.Start(r.t.Context()) }()
	r.t.Cleanup(func() { r.check(<-stopped) })
}

func (r *operatorRig) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// work returns a reconciler that takes a second, and is counted under name.
func (r *operatorRig) work(name string) reconcile.Reconciler {
	return reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
		r.mu.Lock()
		r.running++
		r.peak = max(r.peak, r.running)
		r.mu.Unlock()
		time.Sleep(time.Second)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.running--
		r.finished[name]++
		return reconcile.Result{}, nil
	})
}

// backlogSize is how many keys each controller starts with, and so how many
// workers it needs to run them all at once.
const backlogSize = 4

var workerForEachKey = controller.Options{MaxConcurrentReconciles: backlogSize}

func backlogSource() source.Source {
	return source.Func(func(_ context.Context, q workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		for i := range backlogSize {
			var req reconcile.Request
			req.Name = fmt.Sprint("key-", i)
			q.Add(req)
		}
		return nil
	})
}

// build adds a controller with a backlog through the builder, as an operator does.
func (r *operatorRig) build(mgr manager.Manager, name string, o controller.Options, do reconcile.Reconciler) {
	r.t.Helper()
	r.check(builder.ControllerManagedBy(mgr).Named(name).WatchesRawSource(backlogSource()).WithOptions(o).Complete(do))
}

// wantFinished checks that each named controller has reconciled its backlog once.
func (r *operatorRig) wantFinished(names ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range names {
		if r.finished[name] != backlogSize {
			r.t.Errorf("%s has finished %d reconciles, want %d", name, r.finished[name], backlogSize)
		}
	}
}

func (r *operatorRig) wantPeak(want int) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.peak != want {
		r.t.Errorf("at most %d reconciles ran at once, want %d", r.peak, want)
	}
}

// wantThrottled checks which controllers the Throttle knows of.
func (r *operatorRig) wantThrottled(want ...string) {
	r.t.Helper()
	var got []string
	for _, c := range r.throttle.Status().Controllers {
		got = append(got, c.Name)
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("the throttled controllers are %q, want %q", got, want)
	}
}

// wantWarning checks that the log is one line with all the parts, or is empty if
// none is given.
func (r *operatorRig) wantWarning(parts ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.lines) != min(len(parts), 1) {
		r.t.Fatalf("the log is %q, want %q", r.lines, parts)
	}
	for _, part := range parts {
		if !strings.Contains(r.lines[0], part) {
			r.t.Errorf("the warning lacks %s: %s", part, r.lines[0])
		}
	}
}

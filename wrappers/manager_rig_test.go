package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// operatorRig is a rig with a real manager that has no API server.
type operatorRig struct {
	*rig
	t   *testing.T
	mgr manager.Manager // not wrapped
}

func withOperator(t *testing.T, o throttle.Options, mo manager.Options, test func(*testing.T, *operatorRig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		yes := true
		mo.Controller.SkipNameValidation = &yes
		mo.Metrics = metricsserver.Options{BindAddress: "0"}
		offline := roundTripper(func(*http.Request) (*http.Response, error) { return nil, errors.New("there is no API server") })
		mgr := must(manager.New(&rest.Config{Host: "http://api.invalid", Transport: offline}, mo))
		test(t, &operatorRig{rig: newRig(setup{}, o), t: t, mgr: mgr})
	})
}

// run starts the manager, which runs until the test ends, and lets a time pass.
func (r *operatorRig) run(d time.Duration) {
	stopped := make(chan error)
	go func() { stopped <- r.mgr.Start(r.t.Context()) }()
	r.t.Cleanup(func() { must(0, <-stopped) })
	pass(d)
}

// requests returns a reconciler whose runs are recorded under name.
func (r *operatorRig) requests(name string, w work) reconcile.Reconciler {
	return reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		return r.reconciler(w).Reconcile(ctx, name)
	})
}

func (r *operatorRig) work(name string) reconcile.Reconciler {
	return r.requests(name, takes(time.Second))
}

// backlogSize is how many keys each controller starts with.
const backlogSize = 4

var workerForEachKey = controller.Options{MaxConcurrentReconciles: backlogSize}

func backlogSource() source.Source {
	return source.Func(func(_ context.Context, q managedQueue) error {
		for _, name := range keys(backlogSize, "k") {
			var req reconcile.Request
			req.Name = name
			q.Add(req)
		}
		return nil
	})
}

// build adds a controller with a backlog through the builder, as an operator does.
func (r *operatorRig) build(mgr manager.Manager, name string, o controller.Options, do reconcile.Reconciler) {
	must(0, builder.ControllerManagedBy(mgr).Named(name).WatchesRawSource(backlogSource()).WithOptions(o).Complete(do))
}

// wantFinished checks that each named controller has reconciled its backlog once.
func (r *operatorRig) wantFinished(names ...string) {
	r.t.Helper()
	for _, name := range names {
		equal(r.t, "reconciles that "+name+" has finished", len(where(r.ran(name), run.succeeded)), backlogSize)
	}
}

// wantThrottled checks which controllers the Throttle knows of.
func (r *operatorRig) wantThrottled(want ...string) {
	r.t.Helper()
	var got []string
	for _, c := range r.Status().Controllers {
		got = append(got, c.Name)
	}
	equal(r.t, "throttled controllers", fmt.Sprint(got), fmt.Sprint(want))
}

// coverageLine begins the line that names the controllers at start-up.
const coverageLine = "Controllers added through wrappers.Manager"

// wantCoverage checks that there is one such line, and its two lists.
func (r *operatorRig) wantCoverage(throttled, others string) {
	r.t.Helper()
	lists := fmt.Sprintf(`"throttled"=[%s] "notThrottled"=[%s]`, throttled, others)
	if r.logged(coverageLine) != 1 || r.logged(lists) != 1 {
		r.t.Errorf("got %q, want one line with %s", r.lines, lists)
	}
}

// wantWarning checks that the rest of the log is one line with all the parts, or is empty if none is given.
func (r *operatorRig) wantWarning(parts ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	warnings := where(r.lines, func(line string) bool { return !strings.Contains(line, coverageLine) })
	equal(r.t, "warnings", len(warnings), min(len(parts), 1))
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(warnings), part) {
			r.t.Errorf("%q does not mention %s", warnings, part)
		}
	}
}

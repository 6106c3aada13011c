//go:build e2e

package e2e

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/examples/clients"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// TestDistributionClient uses the recipe for docker/distribution's v2.8 client, whose own requests
// carry no context.
func TestDistributionClient(t *testing.T) {
	t.Parallel()
	r := startRegistry(t)
	th, err := throttle.New(throttle.Options{Registerer: prometheus.NewRegistry()})
	must(t, err)
	images := clients.NewDistribution(th, r.transport())
	t.Cleanup(images.Close)

	// The reconciler swallows its error, so only the context on each request brings a refused key back.
	var finished atomic.Int32
	var done [fleetSize]atomic.Bool
	runController(t, th, func(ctx context.Context, key int) (reconcile.Result, error) {
		config, err := images.Fetch(ctx, r.imageIn(repository)(version(key)), nil)
		if err != nil {
			return reconcile.Result{}, nil
		}
		got := config.Config.Labels[versionLabel]
		if got != version(key) {
			t.Errorf("key %d has version %q, want %q", key, got, version(key))
		}
		if !done[key].Swap(true) {
			finished.Add(1)
		}
		return reconcile.Result{}, nil
	})

	waitFor(t, "two thirds of the keys", func() bool { return finished.Load() >= fleetSize*2/3 })
	checkFewRefusals(t, r.traffic())

	end := r.refuseAll(withoutHint)
	waitFor(t, "the breaker to open", func() bool {
		for _, u := range th.Status().Upstreams {
			if u.Name == r.host {
				return u.State == throttle.Open
			}
		}
		return false
	})
	end()
	waitFor(t, "every key", func() bool { return finished.Load() == fleetSize })

	all := r.traffic()
	t.Logf("%d of %d requests got 429.", all.refused(), len(all))
	for _, u := range th.Status().Upstreams {
		want := 0
		if u.Name == r.host {
			want = all.refused()
		}
		if int(u.Refusals) != want || u.CallsWithoutContext != 0 {
			t.Errorf("want %d refusals, and no call without a context: %+v", want, u)
		}
	}
}

// TestDistributionCache checks the recipe's resolver against a real registry's digests.
func TestDistributionCache(t *testing.T) {
	t.Parallel()
	r := startRegistry(t)
	th, err := throttle.New(throttle.Options{Registerer: prometheus.NewRegistry(), CancelContext: true})
	must(t, err)
	images := clients.NewDistribution(th, r.transport())
	t.Cleanup(images.Close)
	cache := images.NewCache("releases")
	t.Cleanup(cache.Close)

	var finished atomic.Int32
	runController(t, th, func(ctx context.Context, key int) (reconcile.Result, error) {
		config, err := cache.Lookup(ctx, r.imageIn(repository)(version(key)), nil)
		if err != nil {
			return reconcile.Result{}, err
		}
		if got := config.Config.Labels[versionLabel]; got != version(key) {
			t.Errorf("key %d has version %q, want %q", key, got, version(key))
		}
		finished.Add(1)
		return reconcile.Result{}, nil
	})
	waitFor(t, "every key", func() bool { return finished.Load() >= fleetSize })
	if n := len(r.traffic()); n >= fleetSize {
		t.Errorf("%d keys on %d releases took %d requests, want under one each", fleetSize, releases, n)
	}
}

// runController reconciles each key of the fleet once, and fails on any error
// that reaches controller-runtime.
func runController(t *testing.T, th *throttle.Throttle, r reconcile.TypedFunc[int]) {
	t.Helper()
	options, _ := wrappers.Controller(th, "distribution", controller.TypedOptions[int]{
		Reconciler:              r,
		MaxConcurrentReconciles: 10,
		SkipNameValidation:      new(true),
		// At this verbosity only errors are written.
		Logger: funcr.New(func(_, line string) { t.Errorf("the controller logged: %s", line) }, funcr.Options{Verbosity: -1}),
	}, nil)
	c, err := controller.NewTypedUnmanaged("distribution", options)
	must(t, err)
	must(t, c.Watch(source.TypedFunc[int](func(_ context.Context, q workqueue.TypedRateLimitingInterface[int]) error {
		for key := range fleetSize {
			q.Add(key)
		}
		return nil
	})))
	stopped := make(chan error, 1)
	go func() { stopped <- c.Start(t.Context()) }()
	t.Cleanup(func() { must(t, <-stopped) })
}

//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/distribution/reference"
	"github.com/docker/distribution"
	"github.com/docker/distribution/manifest/schema2"
	registryclient "github.com/docker/distribution/registry/client"
	"github.com/go-logr/logr/funcr"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// TestDistributionClient uses docker/distribution's v2.8 client. Its requests
// carry no context, so Transport cannot see which reconcile a request is from,
// nor that it is the breaker's probe.
func TestDistributionClient(t *testing.T) {
	t.Parallel()
	r := startRegistry(t)
	th, err := throttle.New(throttle.Options{Registerer: prometheus.NewRegistry()})
	must(t, err)
	throttled := wrappers.Transport(th, r.transport())
	transport := roundTripper(func(req *http.Request) (*http.Response, error) {
		if controller.ReconcileIDFromContext(req.Context()) != "" {
			t.Errorf("%s carries the reconcile's context, which this test is meant to do without", req.URL)
		}
		return throttled.RoundTrip(req)
	})

	// The reconciler returns its error, which is what brings back a key whose request had no context.
	var finished, failed atomic.Int32
	var done [fleetSize]atomic.Bool
	runController(t, th, func(ctx context.Context, key int) (reconcile.Result, error) {
		got, err := readVersion(ctx, r.host, transport, version(key))
		if err != nil {
			failed.Add(1)
			return reconcile.Result{}, fmt.Errorf("looking up the release: %v", err) // flattened, as real code does
		}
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
	// Transport counts each 429 against the host. Nothing ties a returned error to that
	// request, so the error counts against the controller's own upstream.
	got := map[string]int{}
	for _, u := range th.Status().Upstreams {
		got[u.Name] = int(u.Refusals)
	}
	if want := map[string]int{r.host: all.refused(), "default": int(failed.Load())}; !maps.Equal(got, want) {
		t.Errorf("the refusals by upstream are %v, want %v", got, want)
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

func readVersion(ctx context.Context, host string, transport http.RoundTripper, tag string) (string, error) {
	name, err := reference.WithName(repository)
	if err != nil {
		return "", err
	}
	repo, err := registryclient.NewRepository(name, "https://"+host, transport)
	if err != nil {
		return "", err
	}
	manifests, err := repo.Manifests(ctx)
	if err != nil {
		return "", err
	}
	manifest, err := manifests.Get(ctx, "", distribution.WithTag(tag))
	if err != nil {
		return "", err
	}
	blob, err := repo.Blobs(ctx).Get(ctx, manifest.(*schema2.DeserializedManifest).Config.Digest)
	if err != nil {
		return "", err
	}
	var config v1.ConfigFile
	err = json.Unmarshal(blob, &config)
	return config.Config.Labels[versionLabel], err
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

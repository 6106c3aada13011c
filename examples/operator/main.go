// Command operator is an example that uses the whole library. Its two controllers
// look up the release images of Clusters in a registry that may answer 429.
package main

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.22.0 object crd rbac:roleName=fleet-operator paths=./... output:crd:dir=config/crd output:rbac:dir=config/rbac

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/go-logr/logr"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/internal/controller"
	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/internal/release"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/throttle/lease"
	"github.com/reconcilethrottle/reconcile-throttle/throttle/tuning"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/imagecache"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/logging"
)

// throttleName names the ConfigMap that tunes the throttle, and the Lease that
// carries its state across shards and restarts.
const throttleName = "fleet-throttle"

func main() {
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	f, err := parseFlags()
	if err != nil {
		return err
	}
	t, log, err := newThrottle(f)
	if err != nil {
		return err
	}
	ctrl.SetLogger(log)
	klog.SetLogger(log)

	mgr, err := newManager(f, t.StatusHandler())
	if err != nil {
		return err
	}

	mgr = wrappers.Manager(t, mgr)

	// Start from the stored cooldown and rate, and share them from here on.
	leases, err := coordinationv1.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	sharer, err := lease.New(ctx, t, leases, lease.Options{Namespace: f.namespace, Name: throttleName})
	if err != nil {
		return err
	}

	// Take settings and resets from a ConfigMap while running.
	tuner := tuning.New(t, f.throttle, mgr.GetConfig(), tuning.Options{
		Namespace: f.namespace, Name: throttleName, ResetAnnotation: "fleet.example.com/reset",
	})
	if err := errors.Join(mgr.Add(sharer), mgr.Add(tuner)); err != nil {
		return err
	}

	// Only the registry's client gets the throttled transport. In the manager's
	// rest.Config it could hold up leader election.
	transport := wrappers.Transport(t, remote.DefaultTransport)
	if f.httpCache {
		cache := httpcache.New(t, remote.DefaultTransport) // it has a Transport inside it
		defer cache.Close()
		transport = cache
	}
	c := mgr.GetClient()
	if f.scan {
		scan := &controller.ScanReconciler{Client: c, Secrets: mgr.GetAPIReader(), Scan: release.Registry{Transport: transport}.Scan}
		if err := scan.SetupWithManager(mgr); err != nil {
			return err
		}
		return mgr.Start(ctx)
	}

	// The ConfigMap can turn observing on and off, and an observed client must retry as it always did.
	throttled := func() bool { return t != nil && !t.Status().Observing }
	registry := release.Registry{Transport: transport, Throttled: throttled}
	lookup := registry.Fetch
	if f.imageCache {
		images := imagecache.New(t, "releases", registry.Fetch, imagecache.WithResolver(registry.Resolve))
		defer images.Close()
		lookup = images.Lookup
	}
	if f.mirror != "" {
		lookup, err = release.WithMirror(f.mirror, lookup)
		if err != nil {
			return err
		}
	}

	cluster := &controller.ClusterReconciler{Client: c, Lookup: lookup, Events: mgr.GetEventRecorder("fleet-operator")}
	channel := &controller.ChannelReconciler{Client: c, Lookup: lookup}
	if err := errors.Join(cluster.SetupWithManager(mgr, t), channel.SetupWithManager(mgr)); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

// newThrottle returns the process's one Throttle and one logger.
func newThrottle(f *flags) (*throttle.Throttle, logr.Logger, error) {
	if f.unthrottled { // a nil Throttle passes everything through
		return nil, zap.New(zap.UseFlagOptions(&f.zap)), nil
	}
	t, err := throttle.New(f.throttle)
	return t, logging.New(f.throttle, zap.UseFlagOptions(&f.zap)), err
}

package main

import (
	"errors"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/api/v1alpha1"
)

// For leader election and the throttle's Lease:
// +kubebuilder:rbac:namespace=fleet-system,groups=coordination.k8s.io,resources=leases,verbs=get;watch;create;update
// +kubebuilder:rbac:namespace=fleet-system,groups="",resources=events,verbs=create;patch

// For the throttle's ConfigMap, with the permission above to create Events:
// +kubebuilder:rbac:namespace=fleet-system,groups="",resources=configmaps,resourceNames=fleet-throttle,verbs=list;watch

// newManager returns a manager that serves status beside its metrics.
func newManager(f *flags, status http.Handler) (ctrl.Manager, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return nil, err
	}
	options := ctrl.Options{
		Scheme: scheme,
		Metrics: metricsserver.Options{
			BindAddress:   f.metricsAddr,
			ExtraHandlers: map[string]http.Handler{"/debug/throttle": status},
		},
		HealthProbeBindAddress:  f.probeAddr,
		LeaderElection:          f.leaderElect,
		LeaderElectionNamespace: f.namespace,
		LeaderElectionID:        "fleet-leader",
	}
	if f.shard != "" {
		options.Cache.DefaultNamespaces = map[string]cache.Config{f.shard: {}}
		options.LeaderElectionID += "-" + f.shard
	}
	mgr, err := ctrl.NewManager(config, options)
	if err != nil {
		return nil, err
	}
	return mgr, mgr.AddHealthzCheck("ping", healthz.Ping)
}

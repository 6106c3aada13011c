package controller

import (
	"context"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/api/v1alpha1"
	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/internal/release"
)

// ChannelReconciler follows the newest release in a Cluster's channel. It knows
// nothing of the library, and is throttled by the manager that it is added to.
type ChannelReconciler struct {
	client.Client
	Lookup release.Lookup
}

// SetupWithManager adds the controller to mgr.
func (r *ChannelReconciler) SetupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).
		Named("channel").
		For(&v1alpha1.Cluster{}).
		WithEventFilter(predicate.GenerationChangedPredicate{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: 10}).
		Complete(r)
}

// Reconcile implements reconcile.Reconciler.
func (r *ChannelReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	cluster := &v1alpha1.Cluster{}
	if err := r.Get(ctx, req.NamespacedName, cluster); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if cluster.Spec.ChannelImage == "" || !cluster.DeletionTimestamp.IsZero() {
		return ctrl.Result{}, nil
	}
	info, err := r.Lookup(ctx, cluster.Spec.ChannelImage, nil)
	if err != nil {
		return ctrl.Result{}, err
	}
	patch := client.MergeFrom(cluster.DeepCopy())
	cluster.Status.LatestVersion = info.Version
	if err := r.Status().Patch(ctx, cluster, patch); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	return ctrl.Result{RequeueAfter: 30 * time.Minute}, nil // a tag moves without an event
}

package controller

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/api/v1alpha1"
)

// ScanReconciler stands for a controller that was written without the library in
// mind, such as Flux's image-reflector. It marks a Cluster as failed on any error,
// so each error that a throttle causes would be an alert for its users.
type ScanReconciler struct {
	client.Client
	Scan func(ctx context.Context, image string) error
}

// SetupWithManager adds the controller to mgr.
func (r *ScanReconciler) SetupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).
		Named("scan").
		For(&v1alpha1.Cluster{}).
		WithEventFilter(predicate.GenerationChangedPredicate{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
		Complete(r)
}

// Reconcile implements reconcile.Reconciler.
func (r *ScanReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	cluster := &v1alpha1.Cluster{}
	if err := r.Get(ctx, req.NamespacedName, cluster); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	ready := metav1.Condition{
		Type: v1alpha1.ConditionReady, ObservedGeneration: cluster.Generation,
		Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonResolved,
	}
	err := r.Scan(ctx, cluster.Spec.ReleaseImage)
	if err != nil {
		ready.Status = metav1.ConditionFalse
		ready.Reason = v1alpha1.ReasonLookupFailed
		ready.Message = err.Error()
	}
	patch := client.MergeFrom(cluster.DeepCopy())
	meta.SetStatusCondition(&cluster.Status.Conditions, ready)
	return ctrl.Result{}, errors.Join(err, client.IgnoreNotFound(r.Status().Patch(ctx, cluster, patch)))
}

package controller

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/api/v1alpha1"
)

// ScanReconciler stands for a controller that was written without the library in
// mind, such as Flux's image-reflector. It marks a Cluster as failed on any error,
// so each error that a throttle causes would be an alert for its users.
type ScanReconciler struct {
	client.Client
	Secrets client.Reader // uncached, since the operator may get a Secret but not list them
	Scan    func(ctx context.Context, image string, auth authn.Authenticator) error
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
	if !cluster.DeletionTimestamp.IsZero() {
		return ctrl.Result{}, client.IgnoreNotFound(patchFinalizer(ctx, r, cluster, controllerutil.RemoveFinalizer))
	}
	if err := patchFinalizer(ctx, r, cluster, controllerutil.AddFinalizer); err != nil {
		return ctrl.Result{}, err
	}

	ready := metav1.Condition{
		Type: v1alpha1.ConditionReady, ObservedGeneration: cluster.Generation,
		Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonResolved,
	}
	err := r.scan(ctx, cluster)
	if err != nil {
		ready.Status = metav1.ConditionFalse
		ready.Reason = v1alpha1.ReasonLookupFailed
		ready.Message = err.Error()
	}
	patch := client.MergeFrom(cluster.DeepCopy())
	meta.SetStatusCondition(&cluster.Status.Conditions, ready)
	return ctrl.Result{}, errors.Join(err, client.IgnoreNotFound(r.Status().Patch(ctx, cluster, patch)))
}

func (r *ScanReconciler) scan(ctx context.Context, cluster *v1alpha1.Cluster) error {
	if cluster.Spec.PullSecret == "" {
		return r.Scan(ctx, cluster.Spec.ReleaseImage, nil)
	}
	secret := &corev1.Secret{}
	if err := r.Secrets.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: cluster.Spec.PullSecret}, secret); err != nil {
		return fmt.Errorf("reading the pull secret: %w", err)
	}
	return r.Scan(ctx, cluster.Spec.ReleaseImage, &authn.Basic{
		Username: string(secret.Data[corev1.BasicAuthUsernameKey]),
		Password: string(secret.Data[corev1.BasicAuthPasswordKey]),
	})
}

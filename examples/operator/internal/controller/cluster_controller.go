// Package controller holds the example operator's controllers.
package controller

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/api/v1alpha1"
	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/internal/release"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

const finalizer = "fleet.example.com/teardown"

// +kubebuilder:rbac:groups=fleet.example.com,resources=clusters,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=fleet.example.com,resources=clusters/status,verbs=patch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// ClusterReconciler makes a Cluster ready by resolving its release image.
type ClusterReconciler struct {
	client.Client
	Lookup release.Lookup
	Events events.EventRecorder
}

// SetupWithManager adds the controller to mgr, with two options that are its alone.
func (r *ClusterReconciler) SetupWithManager(mgr ctrl.Manager, t *throttle.Throttle) error {
	mgr = wrappers.Manager(t, mgr, wrappers.WithUrgent(r.deleting), wrappers.WithOnHold(r.announceHold))
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1alpha1.Cluster{}).
		WithEventFilter(predicate.GenerationChangedPredicate{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: 10}).
		Complete(r)
}

// Reconcile implements reconcile.Reconciler.
func (r *ClusterReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	cluster := &v1alpha1.Cluster{}
	if err := r.Get(ctx, req.NamespacedName, cluster); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if !cluster.DeletionTimestamp.IsZero() {
		// A real operator tears the cluster down here.
		return ctrl.Result{}, client.IgnoreNotFound(patchFinalizer(ctx, r, cluster, controllerutil.RemoveFinalizer))
	}
	if err := patchFinalizer(ctx, r, cluster, controllerutil.AddFinalizer); err != nil {
		return ctrl.Result{}, err
	}

	info, err := r.Lookup(ctx, cluster.Spec.ReleaseImage, nil)
	before := cluster.DeepCopy()
	recordLookup(cluster, info, err)
	if equality.Semantic.DeepEqual(before.Status, cluster.Status) {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, errors.Join(err, client.IgnoreNotFound(r.Status().Patch(ctx, cluster, client.MergeFrom(before))))
}

// recordLookup puts the outcome of a lookup into the cluster's status.
func recordLookup(cluster *v1alpha1.Cluster, info release.Info, err error) {
	ready := metav1.Condition{Type: v1alpha1.ConditionReady, ObservedGeneration: cluster.Generation}
	switch {
	case err == nil:
		ready.Status = metav1.ConditionTrue
		ready.Reason = v1alpha1.ReasonResolved
		cluster.Status.Version = info.Version
	case breaker.Classify(err).Throttled:
		// A wait says nothing against the cluster. One that was found ready with this
		// spec stays so, or a restart in an outage would unready the whole fleet.
		last := meta.FindStatusCondition(cluster.Status.Conditions, v1alpha1.ConditionReady)
		if last != nil && last.Status == metav1.ConditionTrue && last.ObservedGeneration == cluster.Generation {
			return
		}
		ready.Status = metav1.ConditionUnknown
		ready.Reason = v1alpha1.ReasonWaiting
		ready.Message = "Waiting for the registry's rate limit" // constant, so that a retry writes nothing
	default:
		ready.Status = metav1.ConditionFalse
		ready.Reason = v1alpha1.ReasonLookupFailed
		ready.Message = err.Error()
	}
	meta.SetStatusCondition(&cluster.Status.Conditions, ready)
}

// deleting keeps a deletion, which needs no image, from waiting out a cooldown.
func (r *ClusterReconciler) deleting(req ctrl.Request) bool {
	cluster := &v1alpha1.Cluster{}
	return r.Get(context.Background(), req.NamespacedName, cluster) == nil && !cluster.DeletionTimestamp.IsZero()
}

// announceHold lets kubectl describe say why a cluster is not moving.
func (r *ClusterReconciler) announceHold(req ctrl.Request, hold wrappers.Hold) {
	cluster := &v1alpha1.Cluster{}
	if r.Get(context.Background(), req.NamespacedName, cluster) == nil {
		r.Events.Eventf(cluster, nil, corev1.EventTypeNormal, "Throttled", "LookUpRelease", "Waiting for %s", hold.Upstream)
	}
}

func patchFinalizer(ctx context.Context, c client.Writer, cluster *v1alpha1.Cluster, edit func(client.Object, string) bool) error {
	patch := client.MergeFrom(cluster.DeepCopy())
	if !edit(cluster, finalizer) {
		return nil
	}
	return c.Patch(ctx, cluster, patch)
}

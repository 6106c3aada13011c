package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// +kubebuilder:rbac:namespace=fleet-system,groups="",resources=configmaps,resourceNames=fleet-throttle,verbs=get;list;watch

// TuningReconciler applies a ConfigMap to a running Throttle, because a restart
// in an incident would start the herd again.
type TuningReconciler struct {
	client.Reader
	Throttle *throttle.Throttle
	// Base is what the process started with, and what a removed key returns to.
	Base throttle.Options
}

// SetupWithManager adds the controller to mgr, whose cache must hold no other
// ConfigMap.
func (r *TuningReconciler) SetupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).
		Named("tuning").
		For(&corev1.ConfigMap{}).
		WithOptions(controller.Options{NeedLeaderElection: new(false)}). // a standby is tuned before it leads
		Complete(r)
}

// Reconcile implements reconcile.Reconciler.
func (r *TuningReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var configMap corev1.ConfigMap
	if err := r.Get(ctx, req.NamespacedName, &configMap); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	options, err := r.Base.WithData(configMap.Data)
	if err == nil {
		err = r.Throttle.Update(options)
	}
	if err != nil {
		// The old settings stay in force, and only an edit can mend the new ones.
		return ctrl.Result{}, reconcile.TerminalError(err)
	}
	ctrl.LoggerFrom(ctx).Info("Applied the throttle's settings")
	return ctrl.Result{}, nil
}

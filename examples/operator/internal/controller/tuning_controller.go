package controller

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// ResetAnnotation asks for a Reset of the upstream that its value names. Whatever
// follows a space, such as the time, serves to make a second request differ.
const ResetAnnotation = "fleet.example.com/reset"

// +kubebuilder:rbac:namespace=fleet-system,groups="",resources=configmaps,resourceNames=fleet-throttle,verbs=get;list;watch

// TuningReconciler applies a ConfigMap to a running Throttle, because a restart
// in an incident would start the herd again.
type TuningReconciler struct {
	client.Reader
	Throttle *throttle.Throttle
	// Base is what the process started with, and what a removed key returns to.
	Base throttle.Options

	// lastReset is the annotation as it was last read, or nil before the first reading.
	lastReset *string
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
	r.resetIfAsked(ctx, configMap.Annotations[ResetAnnotation])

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

// resetIfAsked acts on a request that is new. One that is there at the start was for an
// earlier process, and would undo the cooldown that this one has read from the Lease.
func (r *TuningReconciler) resetIfAsked(ctx context.Context, request string) {
	last := r.lastReset
	r.lastReset = &request
	if last == nil || *last == request || request == "" {
		return
	}
	upstream, _, _ := strings.Cut(request, " ")
	known := r.Throttle.Reset(upstream)
	if !known {
		ctrl.LoggerFrom(ctx).Info("There is no such upstream to reset", "upstream", upstream)
	}
}

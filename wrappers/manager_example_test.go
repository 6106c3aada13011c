package wrappers_test

import (
	"log"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func ExampleManager() {
	var ( // an operator has these already
		t            *throttle.Throttle
		mgr          manager.Manager
		myReconciler reconcile.Reconciler
	)

	mgr = wrappers.Manager(t, mgr)

	// This controller is throttled under the name "deployment".
	err := builder.ControllerManagedBy(mgr).For(&appsv1.Deployment{}).Complete(myReconciler)
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleController_builder() {
	var ( // an operator has these already
		t            *throttle.Throttle
		mgr          manager.Manager
		myReconciler reconcile.Reconciler
	)

	o, r := wrappers.Controller(t, "deployment", controller.Options{MaxConcurrentReconciles: 10}, myReconciler)
	err := builder.ControllerManagedBy(mgr).For(&appsv1.Deployment{}).WithOptions(o).Complete(r)
	if err != nil {
		log.Fatal(err)
	}
}

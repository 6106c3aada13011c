// Command minimal is the least that it takes to adopt the library. It logs the
// Deployments of the cluster in the current kubeconfig.
package main

import (
	"context"
	"flag"
	"log"

	appsv1 "k8s.io/api/apps/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/logging"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	var opts throttle.Options // the zero value works
	opts.BindFlags(flag.CommandLine)
	flag.Parse()
	if err := opts.LoadEnv(); err != nil {
		return err
	}
	ctrl.SetLogger(logging.New(opts)) // or keep your own
	t, err := throttle.New(opts)      // one for the process
	if err != nil {
		return err
	}

	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	mgr, err := ctrl.NewManager(config, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "127.0.0.1:8080"}})
	if err != nil {
		return err
	}
	myReconciler := reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		ctrl.LoggerFrom(ctx).Info("Reconciled")
		return ctrl.Result{}, nil
	})

	o, r := wrappers.Controller(t, "deployment", controller.Options{MaxConcurrentReconciles: 10}, myReconciler)
	err = ctrl.NewControllerManagedBy(mgr).For(&appsv1.Deployment{}).WithOptions(o).Complete(r)
	if err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}

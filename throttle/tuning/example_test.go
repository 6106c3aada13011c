package tuning_test

import (
	"log"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/throttle/tuning"
)

// What main has made by then.
var (
	mgr     manager.Manager
	t       *throttle.Throttle
	options throttle.Options
)

func Example() {
	err := mgr.Add(tuning.New(t, options, mgr.GetConfig(), tuning.Options{Namespace: "my-operator", Name: "throttle"}))
	if err != nil {
		log.Fatal(err)
	}
}

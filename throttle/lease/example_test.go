package lease_test

import (
	"context"
	"log"

	"k8s.io/client-go/kubernetes"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/throttle/lease"
)

// With a manager, pass the Sharer to mgr.Add instead of starting it.
func Example() {
	var (
		ctx       context.Context
		t         *throttle.Throttle
		clientset kubernetes.Interface
	)
	sharer, err := lease.New(ctx, t, clientset.CoordinationV1(), lease.Options{Namespace: "operators", Name: "registry-quota"})
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = sharer.Start(ctx) }()
}

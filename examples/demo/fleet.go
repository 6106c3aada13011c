package main

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Each namespace has an account of its own at the registry.
var namespaces = []string{"team-a", "team-b", "team-c", "team-d", "team-e"}

// fleet is the clusters, and the release that each runs.
type fleet struct {
	keys   []reconcile.Request // namespace by namespace, as a list arrives
	images map[reconcile.Request]string
}

// newFleet spreads n clusters evenly. It fills the namespaces from the last, so
// that the smallest fleet still has a cluster outside the first.
func newFleet(n int) fleet {
	f := fleet{images: map[reconcile.Request]string{}}
	for i := range n {
		var key reconcile.Request
		key.Namespace = namespaces[len(namespaces)-1-i*len(namespaces)/n]
		key.Name = fmt.Sprint("cluster-", i)
		f.keys = append(f.keys, key)
		f.images[key] = fmt.Sprintf("registry.test/release:4.%d", i%tags)
	}
	slices.Reverse(f.keys)
	return f
}

// outside counts the clusters that are not in a namespace.
func (f fleet) outside(namespace string) (n int) {
	for _, key := range f.keys {
		if key.Namespace != namespace {
			n++
		}
	}
	return n
}

// queueAll queues the whole fleet at once, as a restart does.
func (f fleet) queueAll(_ context.Context, q workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	for _, key := range f.keys {
		q.Add(key)
	}
	return nil
}

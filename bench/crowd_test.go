package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// crowd is what a Throttle has on hold beside the healthy items.
type crowd struct {
	name               string
	controllers, hosts int // hosts are for each controller; with none, it is refused as a whole
}

var crowds = []crowd{
	{name: "none"},
	{name: "1000-controllers", controllers: 1000},
	{name: "1000-hosts", controllers: 1, hosts: 1000},
}

// heldKeys is how many keys each controller or host refuses. It takes several to
// hold more than the keys themselves.
const heldKeys = 5

// hold starts the crowd's controllers, and returns once all their keys wait.
func (c crowd) hold(b *testing.B, t *throttle.Throttle) {
	refuse := func(context.Context) error { return fmt.Errorf("%w, retry after 1h", errRefused) }
	keys := fleet(heldKeys * max(c.hosts, 1))
	for i := range keys {
		keys[i].Namespace = fmt.Sprintf("host-%d", i/heldKeys)
	}
	refused := reconcile.Reconciler(reconcile.Func(func(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
		if c.hosts == 0 {
			return reconcile.Result{}, refuse(ctx)
		}
		return reconcile.Result{}, t.Do(ctx, key.Namespace, refuse)
	}))
	for i := range c.controllers {
		o, r := wrappers.Controller(t, fmt.Sprint("held-", i), withUnnamedQueue(baseOptions(logr.Discard())), refused)
		o.Reconciler = r
		_, stop := start(o, keys)
		b.Cleanup(stop)
	}
	const poll = 50 * time.Millisecond
	for deadline := time.Now().Add(time.Minute); waitingKeys(t) < c.controllers*len(keys); time.Sleep(poll) {
		if time.Now().After(deadline) {
			b.Fatalf("%d keys are on hold, want %d", waitingKeys(t), c.controllers*len(keys))
		}
	}
}

func waitingKeys(t *throttle.Throttle) (n int) {
	for _, c := range t.Status().Controllers {
		n += c.Waiting
	}
	return n
}

// BenchmarkItemInACrowd is the cost of a healthy item that makes one guarded call.
// A crowd on hold should at most double it.
func BenchmarkItemInACrowd(b *testing.B) {
	for _, c := range crowds {
		t := newThrottle(logr.Discard(), 0)
		// The outer benchmark runs once, so the crowd is set up once and is gone before the next.
		b.Run(c.name, func(b *testing.B) {
			c.hold(b, t)
			stack := func(r reconcile.Reconciler) controller.Options {
				o, r := wrappers.Controller(t, "bench", baseOptions(logr.Discard()), r)
				o.Reconciler = r
				return o
			}
			call := func(ctx context.Context) {
				check(t.Do(ctx, usualHost, func(context.Context) error { return nil }))
			}
			b.Run("item", func(b *testing.B) {
				b.ReportAllocs()
				drive(stack, b.N, b.ResetTimer, call)
			})
		})
	}
}

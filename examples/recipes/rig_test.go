package recipes

import (
	"context"
	"errors"
	"testing"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	goleak.VerifyTestMain(m)
}

var errRefusedForAnHour = errors.New("429 Too Many Requests, retry after 3600s")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newThrottle(t *testing.T, o throttle.Options) *throttle.Throttle {
	t.Helper()
	o.Registerer = prometheus.NewRegistry()
	th, err := throttle.New(o)
	must(t, err)
	return th
}

// requests returns one for each name, all in one namespace.
func requests(names ...string) (all []ctrl.Request) {
	for _, name := range names {
		all = append(all, ctrl.Request{NamespacedName: client.ObjectKey{Namespace: "clusters", Name: name}})
	}
	return all
}

// start runs a throttled controller with one worker until the test ends, and queues the keys.
// Adding a key to the result is a further event.
func start(t *testing.T, th *throttle.Throttle, name string, r reconcile.Func, keys []ctrl.Request, opts ...wrappers.Option[ctrl.Request]) workqueue.TypedInterface[ctrl.Request] {
	t.Helper()
	o, _ := wrappers.Controller(th, name, controller.Options{Reconciler: r, SkipNameValidation: new(true)}, nil, opts...)
	c, err := controller.NewUnmanaged(name, o)
	must(t, err)
	queue := make(chan workqueue.TypedInterface[ctrl.Request], 1)
	must(t, c.Watch(source.Func(func(_ context.Context, q workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
		for _, key := range keys {
			q.Add(key)
		}
		queue <- q
		return nil
	})))
	stopped := make(chan error)
	go func() { stopped <- c.Start(t.Context()) }()
	t.Cleanup(func() { must(t, <-stopped) })
	return <-queue
}

package bench

import (
	"net/http"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// A setUp is one way to build the controller.
type setUp struct {
	name    string
	options func(*world) controller.Options
}

var (
	// library has the set-ups that the targets apply to.
	library = []setUp{
		{"Controller", func(w *world) controller.Options { return throttled(w, sim.NewThrottle(w.log, w.seed), w) }},
		{"Transport", func(w *world) controller.Options {
			t := sim.NewThrottle(w.log, w.seed)
			return throttled(w, t, wrappers.Transport(t, w))
		}},
	}

	stock   = setUp{"stock", func(w *world) controller.Options { return plain(w, w.reconciler(w)) }}
	backoff = setUp{"backoff", func(w *world) controller.Options { return withBackoff(w, w.reconciler(w)) }}
)

// plain has controller-runtime's default backoff, which doubles from 5 ms to 1000 s.
func plain(w *world, r reconcile.Reconciler) controller.Options {
	return controller.Options{
		Reconciler: r, MaxConcurrentReconciles: w.Workers, NewQueue: sim.NewQueue,
		LogConstructor: func(*reconcile.Request) logr.Logger { return w.log },
	}
}

func withBackoff(w *world, r reconcile.Reconciler) controller.Options {
	o := plain(w, r)
	o.RateLimiter = oneToTenSeconds()
	return o
}

func oneToTenSeconds() workqueue.TypedRateLimiter[reconcile.Request] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Second, 10*time.Second)
}

func throttled(w *world, t *throttle.Throttle, client http.RoundTripper) controller.Options {
	return wrap(t, plain(w, nil), w.reconciler(client))
}

func wrap(t *throttle.Throttle, o controller.Options, r reconcile.Reconciler) controller.Options {
	o, r = wrappers.Controller(t, "bench", o, r)
	o.Reconciler = r
	return o
}

// without plays a case with no library, and returns the better of stock and backoff.
// Each has an hour after the last event, and stops once its time is sure to be enough or more.
func without(c Case, seed uint64, enough float64) result {
	best := playUpTo(c, stock, seed, hour, enough)
	if r := playUpTo(c, backoff, seed, hour, best.took); r.took < best.took {
		return r
	}
	return best
}

package bench

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	crossplane "github.com/crossplane/crossplane-runtime/v2/pkg/ratelimiter"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/sony/gobreaker/v2"
	"golang.org/x/time/rate"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
)

// A peerRow is a named case, and the limiter that someone who knew its upstream would configure.
// That keeps one token of a burst spare, since requests do not arrive as evenly as they leave.
type peerRow struct {
	name  string
	qps   rate.Limit
	burst int
}

var peerRows = []peerRow{
	{"bucket", 10, 19},
	{"slow-bucket", 1, 9},
	{"penalty", 10, 19},
	{"window", 200.0 / 60, 1},
	{"outage", 10, 19},
	{"poisoned", rate.Inf, 1},
}

func BenchmarkPeers(b *testing.B) {
	for _, row := range peerRows {
		b.Run(row.name, func(b *testing.B) { reportEach(b, rowNamed(row.name), slices.Concat(library, row.peers())) })
	}
}

// BenchmarkUntuned plays the sweep's random limits with the peers that need no knowledge of a limit.
func BenchmarkUntuned(b *testing.B) { limits.report(b, slices.Concat(library, untuned)) }

var untuned = []setUp{
	stock,
	backoff,
	{"crossplane-runtime", withCrossplane},
	{"gobreaker", withGobreaker},
	{"failsafe-go", withFailsafe},
}

func (row peerRow) peers() []setUp {
	return slices.Concat(untuned, []setUp{{"told-the-limit", row.withLimiter}})
}

// withCrossplane has the defaults of a Crossplane provider.
func withCrossplane(w *world) controller.Options {
	o := plain(w, crossplane.NewReconciler("bench", w.reconciler(w), crossplane.NewGlobal(10)))
	o.RateLimiter = crossplane.NewController()
	return o
}

// withGobreaker requeues a key that the breaker holds, with no error, for when it may close.
func withGobreaker(w *world) controller.Options {
	const open = 5 * time.Second
	next, cb := w.reconciler(w), gobreaker.NewCircuitBreaker[reconcile.Result](gobreaker.Settings{Timeout: open})
	return withBackoff(w, reconcile.Func(func(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
		result, err := cb.Execute(func() (reconcile.Result, error) { return next.Reconcile(ctx, key) })
		if errors.Is(err, gobreaker.ErrOpenState) || errors.Is(err, gobreaker.ErrTooManyRequests) {
			return reconcile.Result{RequeueAfter: open}, nil
		}
		return result, err
	}))
}

// withFailsafe does the same with failsafe-go's breaker, which opens at the first failure.
func withFailsafe(w *world) controller.Options {
	const open = 2 * time.Second
	next, cb := w.reconciler(w), circuitbreaker.NewBuilder[reconcile.Result]().WithDelay(open).Build()
	return withBackoff(w, reconcile.Func(func(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
		result, err := failsafe.With(cb).Get(func() (reconcile.Result, error) { return next.Reconcile(ctx, key) })
		if errors.Is(err, circuitbreaker.ErrOpen) {
			return reconcile.Result{RequeueAfter: open}, nil
		}
		return result, err
	}))
}

// withLimiter waits for x/time/rate before each request.
func (row peerRow) withLimiter(w *world) controller.Options {
	limiter := rate.NewLimiter(row.qps, row.burst)
	return withBackoff(w, w.reconciler(sim.RoundTripper(func(req *http.Request) (*http.Response, error) {
		if err := limiter.Wait(req.Context()); err != nil {
			return nil, err
		}
		return w.RoundTrip(req)
	})))
}

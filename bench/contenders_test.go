package bench

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	crossplane "github.com/crossplane/crossplane-runtime/v2/pkg/ratelimiter"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/sony/gobreaker/v2"
	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// contender is one way to set up the controller.
type contender struct {
	name  string
	setUp func(w *world, o controller.Options) controller.Options
}

// baseOptions are what every contender starts from.
func baseOptions(log logr.Logger) controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: workers,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Second, 10*time.Second),
		Logger:                  log,
		SkipNameValidation:      new(true),
	}
}

// newThrottle has zero options, but for where its logs and metrics go. The seed
// is for its jitter.
func newThrottle(log logr.Logger, seed uint64) *throttle.Throttle {
	t := must(throttle.New(throttle.Options{Logger: log, Registerer: prometheus.NewRegistry()}))
	engine.Of(t).Seed(seed)
	return t
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var (
	controllerAlone = contender{"Controller", func(w *world, o controller.Options) controller.Options {
		o, o.Reconciler = wrappers.Controller(newThrottle(o.Logger, w.seed), "bench", o, w.reconciler(w))
		return o
	}}
	withTransport = contender{"Controller+Transport", func(w *world, o controller.Options) controller.Options {
		t := newThrottle(o.Logger, w.seed)
		o, o.Reconciler = wrappers.Controller(t, "bench", o, w.reconciler(wrappers.Transport(t, w)))
		return o
	}}
	reconcilerAlone = contender{"Reconciler", func(w *world, o controller.Options) controller.Options {
		o.Reconciler = wrappers.Reconciler(newThrottle(o.Logger, w.seed), "bench", w.reconciler(w))
		return o
	}}
	noContext = contender{"Controller+Transport-no-context", func(w *world, o controller.Options) controller.Options {
		t := newThrottle(o.Logger, w.seed)
		next := wrappers.Transport(t, w)
		client := roundTripper(func(req *http.Request) (*http.Response, error) {
			return next.RoundTrip(req.WithContext(context.Background()))
		})
		o, o.Reconciler = wrappers.Controller(t, "bench", o, w.reconciler(client))
		return o
	}}

	library = []contender{controllerAlone, withTransport, noContext, reconcilerAlone}
	judged  = []contender{controllerAlone, withTransport} // the set-ups that the targets apply to
)

func (c contender) isJudged() bool {
	return slices.ContainsFunc(judged, func(j contender) bool { return j.name == c.name })
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// While a peer's breaker is open, keys are requeued quietly for when it may close.
var peers = []contender{
	{"stock", func(w *world, o controller.Options) controller.Options {
		o.RateLimiter, o.Reconciler = nil, w.reconciler(w)
		return o
	}},
	{"backoff", func(w *world, o controller.Options) controller.Options {
		o.Reconciler = w.reconciler(w)
		return o
	}},
	{"crossplane-runtime", func(w *world, o controller.Options) controller.Options {
		o.RateLimiter = crossplane.NewController()
		o.Reconciler = crossplane.NewReconciler("bench", w.reconciler(w), crossplane.NewGlobal(10))
		return o
	}},
	{"gobreaker", func(w *world, o controller.Options) controller.Options {
		const open = 5 * time.Second
		next, cb := w.reconciler(w), gobreaker.NewCircuitBreaker[reconcile.Result](gobreaker.Settings{Timeout: open})
		o.Reconciler = reconcile.Func(func(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
			result, err := cb.Execute(func() (reconcile.Result, error) { return next.Reconcile(ctx, key) })
			if errors.Is(err, gobreaker.ErrOpenState) || errors.Is(err, gobreaker.ErrTooManyRequests) {
				return reconcile.Result{RequeueAfter: open}, nil
			}
			return result, err
		})
		return o
	}},
	{"failsafe-go", func(w *world, o controller.Options) controller.Options {
		const open = 2 * time.Second
		next, cb := w.reconciler(w), circuitbreaker.NewBuilder[reconcile.Result]().WithDelay(open).Build()
		o.Reconciler = reconcile.Func(func(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
			result, err := failsafe.With(cb).Get(func() (reconcile.Result, error) { return next.Reconcile(ctx, key) })
			if errors.Is(err, circuitbreaker.ErrOpen) {
				return reconcile.Result{RequeueAfter: open}, nil
			}
			return result, err
		})
		return o
	}},
	{"rate-told-the-limit", func(w *world, o controller.Options) controller.Options {
		qps, burst := w.rule.told()
		limiter := rate.NewLimiter(rate.Limit(qps), burst)
		o.Reconciler = w.reconciler(roundTripper(func(req *http.Request) (*http.Response, error) {
			if err := limiter.Wait(req.Context()); err != nil {
				return nil, err
			}
			return w.RoundTrip(req)
		}))
		return o
	}},
}

// baselines are the two ways to do without any library: stock and backoff.
var baselines = peers[:2]

// unnamed gives the controller a priority queue with no metrics, whose ticker
// would otherwise be most of the work in a run of several days.
func (c contender) unnamed() contender {
	return contender{c.name, func(w *world, o controller.Options) controller.Options {
		return c.setUp(w, withUnnamedQueue(o))
	}}
}

func withUnnamedQueue(o controller.Options) controller.Options {
	o.NewQueue = func(_ string, limiter workqueue.TypedRateLimiter[reconcile.Request]) queue {
		return priorityqueue.New("", func(q *priorityqueue.Opts[reconcile.Request]) { q.RateLimiter = limiter })
	}
	return o
}

package httpcache_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func TestNoRequestChangesWithNoThrottleWhileObservingOrAfterClose(t *testing.T) {
	observing := withReuse
	observing.Observe = true
	for name, change := range map[string]func(*rig){
		"nil": func(r *rig) {
			r.throttle = nil
			r.use(r)
		},
		"observing": func(r *rig) { _ = r.throttle.Update(observing) },
		"closed":    func(r *rig) { r.cache.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, withReuse, func(r *rig) {
				r.want(item, "one")
				change(r)
				r.want(item, "one")
				r.want(item, "one")
				r.wantSent(3, 0)
			})
		})
	}
}

func TestEachRequestIsCountedOnce(t *testing.T) {
	run(t, withReuse, func(r *rig) {
		together(3, func(int) { r.get(item) })
		for range 4 {
			r.get(item)
		}
		for range 3 {
			r.do(request(r.Context(), http.MethodPost, item))
			r.get(item)
			r.get(item, "Range", "bytes=1-")
		}
		families, err := r.metrics.Gather()
		if err != nil {
			r.Fatal(err)
		}
		got := map[string]float64{}
		for _, family := range families {
			if family.GetName() == "reconcile_throttle_http_cache_requests_total" {
				for _, m := range family.GetMetric() {
					got[m.GetLabel()[0].GetName()+"="+m.GetLabel()[0].GetValue()] = m.GetCounter().GetValue()
				}
			}
		}
		want := map[string]float64{"result=miss": 1, "result=shared": 2, "result=hit": 4, "result=revalidated": 3, "result=bypass": 6}
		if !maps.Equal(got, want) {
			r.Errorf("got %v, want %v", got, want)
		}
	})
}

// reconcileAll starts a controller that gets a URL for each key and swallows
// every failure. It returns the number of keys that have been served.
func (r *rig) reconcileAll(keys int, url func(key int) string) *atomic.Int64 {
	var served atomic.Int64
	done, yes := make([]atomic.Bool, keys), true
	o, _ := wrappers.Controller(r.throttle, "test", controller.TypedOptions[int]{
		MaxConcurrentReconciles: 10, SkipNameValidation: &yes, UsePriorityQueue: new(bool),
		Reconciler: reconcile.TypedFunc[int](func(ctx context.Context, key int) (reconcile.Result, error) {
			got := r.do(request(ctx, http.MethodGet, url(key), "Authorization", "Bearer s3cret"))
			if got.status == http.StatusOK && !done[key].Swap(true) {
				served.Add(1)
			}
			return reconcile.Result{}, nil
		}),
	}, nil)
	c, err := controller.NewTypedUnmanaged("test", o)
	if err != nil {
		r.Fatal(err)
	}
	err = c.Watch(source.TypedFunc[int](func(_ context.Context, q workqueue.TypedRateLimitingInterface[int]) error {
		for key := range keys {
			q.Add(key)
		}
		return nil
	}))
	if err != nil {
		r.Fatal(err)
	}
	stopped := make(chan error)
	go func() { stopped <- c.Start(r.Context()) }()
	r.Cleanup(func() {
		if err := <-stopped; err != nil {
			r.Error(err)
		}
	})
	return &served
}

func TestEveryKeyThatSharedARefusalRunsAgain(t *testing.T) {
	for name, refusal := range map[string]http.HandlerFunc{
		"429":           fixed(http.StatusTooManyRequests, "slow down"),
		"Retry-After":   fixed(http.StatusTooManyRequests, "", "Retry-After", "20"),
		"only its body": fixed(http.StatusForbidden, `{"message":"You have exceeded a secondary rate limit."}`),
	} {
		t.Run(name, func(t *testing.T) {
			run(t, withReuse, func(r *rig) {
				r.serve(refusal)
				served := r.reconcileAll(50, func(key int) string { return fmt.Sprint(item, key%2) })
				time.Sleep(time.Minute)
				r.serve(tagged("one"))
				time.Sleep(time.Hour)
				if served.Load() != 50 {
					r.Errorf("%d of 50 keys were served: %+v", served.Load(), r.throttle.Status())
				}
			})
		})
	}
}

func TestARefusalIsSharedWithItsHeaders(t *testing.T) {
	run(t, withReuse, func(r *rig) {
		r.serve(fixed(http.StatusTooManyRequests, "slow down", "Retry-After", "20"))
		together(5, func(int) {
			if got := r.get(item); got.status != http.StatusTooManyRequests || got.body != "slow down" || got.header.Get("Retry-After") != "20" {
				r.Errorf("got %+v", got)
			}
		})
		r.wantSent(1, 0)
		time.Sleep(25 * time.Second)
		r.serve(tagged("one"))
		r.want(item, "one")
	})
}

func TestAHitTakesNoTurn(t *testing.T) {
	run(t, throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"api.test": {QPS: 0.1, Reuse: reuse}}}, func(r *rig) {
		start := time.Now()
		for range 100 {
			r.want(item, "one")
		}
		if took := time.Since(start); took != latency {
			r.Errorf("they took %v", took)
		}
	})
}

// The image cache guards its functions in this way.
func TestAHitInsideAGuardedCallClosesNoBreaker(t *testing.T) {
	run(t, throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"api.test": {Reuse: 24 * time.Hour}}}, func(r *rig) {
		r.want(item, "one")
		api := func() throttle.UpstreamStatus { return r.throttle.Status().Upstreams[0] }
		for range 5 {
			_ = r.throttle.Do(r.Context(), "api.test", func(context.Context) error { return errors.New("429 Too Many Requests") })
		}
		for range 3 {
			time.Sleep(time.Until(api().Until) + time.Millisecond)
			err := r.throttle.Do(r.Context(), "api.test", func(ctx context.Context) error { return r.do(request(ctx, http.MethodGet, item)).err })
			if err != nil {
				r.Errorf("the probe failed: %v", err)
			}
		}
		r.wantSent(1, 0)
		if u := api(); u.State != throttle.Open {
			r.Errorf("the breaker is not open: %+v", u)
		}
	})
}

func TestAHitClosesNoBreakerAndNothingSecretIsReported(t *testing.T) {
	run(t, throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"api.test": {Reuse: time.Hour}}}, func(r *rig) {
		r.serve(tagged("s3cret"))
		r.want(item, "s3cret", "Authorization", "Bearer s3cret")
		r.serve(fixed(http.StatusTooManyRequests, ""))
		r.reconcileAll(20, func(key int) string { return fmt.Sprint(item, "?token=s3cret&key=", key) })
		time.Sleep(time.Minute)
		r.want(item, "s3cret", "Authorization", "Bearer s3cret")
		status := r.throttle.Status()
		if !slices.ContainsFunc(status.Upstreams, func(u throttle.UpstreamStatus) bool { return u.Name == "api.test" && u.State == throttle.Open }) {
			r.Errorf("the breaker is not open: %+v", status)
		}
		families, err := r.metrics.Gather()
		r.mu.Lock()
		defer r.mu.Unlock()
		if all := fmt.Sprint(status, families, err, r.log.String()); strings.Contains(all, "s3cret") {
			r.Errorf("a secret is in %s", all)
		}
	})
}

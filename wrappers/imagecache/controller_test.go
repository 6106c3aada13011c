package imagecache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// fleet is a controller whose reconciler swallows the errors of its lookups.
type fleet struct {
	queue  workqueue.TypedRateLimitingInterface[int]
	size   int
	runs   atomic.Int64
	served sync.Map
}

func (f *fixture) startFleet(size int, image func(int) string) *fleet {
	fl := &fleet{size: size}
	lookup := reconcile.TypedFunc[int](func(ctx context.Context, i int) (reconcile.Result, error) {
		fl.runs.Add(1)
		if _, err := f.cache.Lookup(ctx, image(i), []byte("a")); err == nil {
			fl.served.Store(i, true)
		}
		return reconcile.Result{}, nil
	})
	yes, no := true, false
	o, r := wrappers.Controller(f.throttle, "fleet", controller.TypedOptions[int]{
		MaxConcurrentReconciles: 10,
		SkipNameValidation:      &yes,
		UsePriorityQueue:        &no,
		Logger:                  funcr.New(func(_, _ string) {}, funcr.Options{}),
	}, lookup)
	o.Reconciler = r
	c, err := controller.NewTypedUnmanaged("fleet", o)
	if err != nil {
		f.Fatal(err)
	}
	queues := make(chan workqueue.TypedRateLimitingInterface[int], 1)
	if err := c.Watch(source.TypedFunc[int](func(_ context.Context, q workqueue.TypedRateLimitingInterface[int]) error {
		queues <- q
		return nil
	})); err != nil {
		f.Fatal(err)
	}
	stopped := make(chan error)
	go func() { stopped <- c.Start(f.Context()) }()
	f.Cleanup(func() {
		if err := <-stopped; err != nil {
			f.Error(err)
		}
	})
	fl.queue = <-queues
	return fl
}

// resync queues every key, and lets some time pass.
func (fl *fleet) resync(wait time.Duration) {
	fl.served.Clear()
	for i := range fl.size {
		fl.queue.Add(i)
	}
	time.Sleep(wait)
}

func (fl *fleet) wantAllServed(f *fixture) {
	f.Helper()
	n := 0
	for range fl.served.Range {
		n++
	}
	if n != fl.size {
		f.Fatalf("%d of %d keys were served: %+v", n, fl.size, f.throttle.Status())
	}
}

func fiveRepositories(i int) string { return fmt.Sprintf("quay.io/team/app%d:v1", i%5) }

func TestAnHourOfResyncs(t *testing.T) {
	for m, most := range map[mode]int{plain: 25, resolving: 5} {
		m.run(t, func(f *fixture) {
			f.slow(100 * time.Millisecond)
			fl := f.startFleet(375, fiveRepositories)
			for range 61 {
				fl.resync(time.Minute)
				fl.wantAllServed(f)
			}
			if n, _ := f.calls(); n > most {
				f.Errorf("%d fetches, want at most %d", n, most)
			}
		})
	}
}

func TestRefusedKeysWaitAndRunAgain(t *testing.T) {
	for name, image := range map[string]func(int) string{
		"one image":      func(int) string { return app },
		"five images":    fiveRepositories,
		"an image a key": func(i int) string { return fmt.Sprint(app, i) },
	} {
		t.Run(name, func(t *testing.T) {
			bothModes(t, func(f *fixture) {
				f.slow(100 * time.Millisecond)
				f.fail(errThrottled)
				fl := f.startFleet(100, image)
				fl.resync(10 * time.Minute)
				if fetches, resolves := f.calls(); fetches+resolves > 100 || fl.runs.Load() > 200 {
					f.Errorf("%d calls and %d reconciles during the outage", fetches+resolves, fl.runs.Load())
				}
				f.fail(nil)
				time.Sleep(time.Hour)
				fl.wantAllServed(f)
			})
		})
	}
}

func TestStaleValueHoldsNoKey(t *testing.T) {
	bothModes(t, func(f *fixture) {
		fl := f.startFleet(100, fiveRepositories)
		fl.resync(ttl)
		f.fail(errThrottled)
		for range 30 {
			fl.resync(time.Minute)
			fl.wantAllServed(f)
		}
		if runs := fl.runs.Load(); runs != 31*100 {
			f.Errorf("%d reconciles, want one for each event", runs)
		}
		if fetches, resolves := f.calls(); fetches+resolves > 60 {
			f.Errorf("%d calls got past the breaker", fetches+resolves)
		}
		f.fail(nil)
		f.push("two")
		for range 60 {
			fl.resync(time.Minute)
		}
		for i := range 5 {
			f.want(fiveRepositories(i), "a", "two")
		}
	})
}

func TestBreakerIsTheHosts(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.fail(errors.New("429 Too Many Requests, retry after 60s"))
		var refused *breaker.RefusedError
		for range 10 {
			_, err := f.cache.Lookup(f.Context(), app, nil)
			errors.As(err, &refused)
		}
		if refused == nil || refused.Upstream != "quay.io" {
			f.Fatalf("refusal is %v, want one for quay.io", refused)
		}
		f.fail(nil)
		f.want("ghcr.io/team/app", "", "one")
	})
}

func TestFetchThatSurvivesARefusalIsASuccess(t *testing.T) {
	plain.run(t, func(f *fixture) {
		f.cache = open(f.T, f.throttle, func(ctx context.Context, image string, secret []byte) (string, error) {
			_ = f.throttle.Do(ctx, "mirror", func(context.Context) error { return errThrottled })
			return f.fetch(ctx, image, secret)
		})
		fl := f.startFleet(1, fiveRepositories)
		fl.resync(time.Minute)
		fl.wantAllServed(f)
		if runs := fl.runs.Load(); runs != 1 {
			f.Errorf("%d reconciles, want 1", runs)
		}
	})
}

func TestInnerRefusalHoldsTheKey(t *testing.T) {
	plain.run(t, func(f *fixture) {
		f.cache = open(f.T, f.throttle, func(ctx context.Context, image string, secret []byte) (value string, err error) {
			if f.throttle.Do(ctx, "cdn", func(ctx context.Context) error {
				value, err = f.fetch(ctx, image, secret)
				return err
			}) != nil {
				return "", errors.New("could not read the image")
			}
			return value, nil
		})
		f.fail(errThrottled)
		fl := f.startFleet(20, fiveRepositories)
		fl.resync(time.Minute)
		f.fail(nil)
		time.Sleep(time.Hour)
		fl.wantAllServed(f)
	})
}

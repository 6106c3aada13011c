package imagecache

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// fleet is a controller whose reconciler swallows the errors of its lookups.
type fleet struct {
	queue   workqueue.TypedRateLimitingInterface[int]
	size    int
	timeout time.Duration // of each lookup, if not zero
	runs    atomic.Int64
	served  sync.Map
}

func (f *fixture) startFleet(size int, image func(int) string) *fleet {
	fl := &fleet{size: size}
	lookup := reconcile.TypedFunc[int](func(ctx context.Context, i int) (reconcile.Result, error) {
		fl.runs.Add(1)
		ctx, cancel := context.WithTimeout(ctx, cmp.Or(fl.timeout, time.Hour))
		defer cancel()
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
				// At most one key starts every 5 s, beyond those that find the outage.
				if fetches, resolves := f.calls(); fetches+resolves > 200 {
					f.Errorf("%d calls during the outage", fetches+resolves)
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
			fl.resync(time.Second) // no worker waits for a probe
			fl.wantAllServed(f)
			time.Sleep(59 * time.Second)
		}
		if runs := fl.runs.Load(); runs != 31*100 {
			f.Errorf("%d reconciles, want one for each event", runs)
		}
		if fetches, resolves := f.calls(); fetches+resolves > 300 {
			f.Errorf("%d calls for 3000 lookups during the outage", fetches+resolves)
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

func TestRefusalsCountAgainstTheImagesHost(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.fail(errThrottled)
		f.wantErr("Quay.io:443/team/app", "a", errThrottled)
		if u := f.throttle.Status().Upstreams; len(u) != 1 || u[0].Name != "quay.io" || u[0].Refusals != 1 {
			f.Errorf("upstreams are %+v, want quay.io with one refusal", u)
		}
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

func TestRefusedKeyIsNotLostHoweverItsLookupEnds(t *testing.T) {
	hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	for name, tc := range map[string]struct {
		upstream string
		then     func(context.Context) error
		timeout  time.Duration
	}{
		"another error":         {"cdn", func(context.Context) error { return errNotFound }, 0},
		"a panic":               {"cdn", func(context.Context) error { panic("no manifest") }, 0},
		"the fetch timeout":     {"cdn", hang, 0},
		"an abandoned fetch":    {"cdn", func(context.Context) error { time.Sleep(3 * time.Minute); return errDown }, 0},
		"the caller's deadline": {"quay.io", hang, 30 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			plain.run(t, func(f *fixture) {
				client := &http.Client{Transport: wrappers.Transport(f.throttle, roundTripper(func(r *http.Request) (*http.Response, error) {
					status := http.StatusOK
					if _, err := f.fetch(r.Context(), app, nil); err != nil {
						status = http.StatusTooManyRequests
					}
					return &http.Response{StatusCode: status, Body: http.NoBody, Request: r}, nil
				}))}
				f.cache = open(f.T, f.throttle, func(ctx context.Context, _ string, _ []byte) (string, error) {
					req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+tc.upstream, nil)
					if resp, err := client.Do(req); err != nil || resp.StatusCode != http.StatusOK {
						return "", tc.then(ctx)
					}
					return "one", nil
				})
				f.fail(errThrottled)
				fl := f.startFleet(5, fiveRepositories)
				fl.timeout = tc.timeout
				fl.resync(time.Minute)
				f.fail(nil)
				time.Sleep(time.Hour)
				fl.wantAllServed(f)
			})
		})
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestTimeoutAtARegistryThatNeverRefusedRerunsNoKey(t *testing.T) {
	plain.run(t, func(f *fixture) {
		f.slow(time.Hour)
		fl := f.startFleet(1, fiveRepositories)
		fl.resync(time.Hour)
		if runs := fl.runs.Load(); runs != 1 {
			f.Errorf("%d reconciles, want 1", runs)
		}
	})
}

package bench

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/imagecache"
)

var soakFor = flag.Duration("soak", 0, "how long TestSoak runs")

const (
	soakControllers, soakObjects = 50, 20
	highestCap                   = 16
)

// soak is a process under every kind of stress at once, in real time.
type soak struct {
	*throttle.Throttle
	url    string
	client *http.Client
	cache  *imagecache.Cache[string]

	calm, down      atomic.Bool
	running, runs   atomic.Int64
	overCap         atomic.Bool
	events, settled [soakControllers * soakObjects]atomic.Int64

	mu     sync.Mutex
	random *rand.Rand
}

func (s *soak) intN(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.random.IntN(n)
}

func (s *soak) upTo(d time.Duration) time.Duration { return d * time.Duration(s.intN(1000)) / 1000 }

func (s *soak) get(ctx context.Context) error {
	resp, err := s.client.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, s.url, nil)))
	if err != nil {
		return fmt.Errorf("pinging: %v", err)
	}
	if sim.Check(resp.Body.Close()); resp.StatusCode != http.StatusOK {
		return errRefused
	}
	return nil
}

// work reaches the upstream in each of the ways that there are.
func (s *soak) work(ctx context.Context, object int) error {
	s.runs.Add(1)
	if s.running.Add(1) > highestCap {
		s.overCap.Store(true)
	}
	defer s.running.Add(-1)
	seen := s.events[object].Load()
	time.Sleep(s.upTo(5 * time.Millisecond))

	var err error
	switch luck := s.intN(100); {
	case luck == 0 && !s.calm.Load():
		panic("on purpose")
	case luck == 1 && !s.calm.Load():
		err = errors.New("an ordinary failure")
	case object%5 == 0:
		err = s.get(ctx)
	case object%5 == 1:
		err = s.get(context.Background())
	case object%5 == 2:
		if s.Do(ctx, "sdk", s.get) != nil {
			return nil
		}
	case object%5 == 3:
		_, err = s.cache.Lookup(ctx, fmt.Sprintf("registry.test/release:%d", object%40), nil)
	case s.down.Load():
		err = errRefused
	}
	if err == nil {
		s.settled[object].Store(seen)
	}
	return err
}

// every calls f until the storm is over.
func (s *soak) every(d time.Duration, storm *sync.WaitGroup, f func()) {
	storm.Go(func() {
		for ; !s.calm.Load(); time.Sleep(s.upTo(2 * d)) {
			f()
		}
	})
}

// TestSoak fails if a key is lost, the cap is passed or the heap grows by half.
func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("run by make soak")
	}
	utilruntime.PanicHandlers = nil
	registry, limiter := prometheus.NewRegistry(), rate.NewLimiter(80, 40)
	s := &soak{Throttle: must(throttle.New(throttle.Options{MaxConcurrent: highestCap, Registerer: registry})), random: rand.New(rand.NewPCG(1, 1))}
	engine.Of(s.Throttle).Seed(1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if s.down.Load() || !limiter.Allow() {
			if s.intN(4) == 0 {
				w.Header().Set("Retry-After", "1")
			}
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()
	s.url, s.client = server.URL, &http.Client{Transport: wrappers.Transport(s.Throttle, server.Client().Transport)}
	s.cache = imagecache.New(s.Throttle, "soak", func(ctx context.Context, image string, _ []byte) (string, error) {
		return image, s.get(ctx)
	}, imagecache.WithTagTTL(5*time.Second))
	defer s.cache.Close()

	keys, number, queues := clusters(len(s.events)), map[reconcile.Request]int{}, make([]sim.Queue, soakControllers)
	for i, key := range keys {
		number[key] = i
	}
	r := reconcile.Reconciler(reconcile.Func(func(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, s.work(ctx, number[key])
	}))
	for i := range queues {
		o, name := tenWorkers(logr.Discard()), fmt.Sprint("controller-", i)
		urgent := wrappers.WithUrgent(func(key reconcile.Request) bool { return number[key]%97 == 0 })
		if o.UsePriorityQueue = new(i%3 != 0); i%5 == 0 {
			o.Reconciler = wrappers.Reconciler(s.Throttle, name, r, urgent)
		} else {
			o, o.Reconciler = wrappers.Controller(s.Throttle, name, o, r, urgent)
		}
		var stop func()
		queues[i], stop = sim.Start(o)
		defer stop()
	}

	var storm sync.WaitGroup
	s.every(8*time.Millisecond, &storm, func() {
		i := s.intN(len(keys))
		s.events[i].Add(1)
		queues[i/soakObjects].Add(keys[i])
	})
	s.every(5*time.Second, &storm, func() { s.down.Store(s.intN(4) == 0) })
	s.every(200*time.Millisecond, &storm, func() { must(registry.Gather()) })
	s.every(2*time.Second, &storm, func() {
		sim.Check(s.Update(throttle.Options{
			MaxConcurrent: 1 + s.intN(highestCap), Pause: time.Duration(s.intN(2)) * 20 * time.Millisecond,
			QPS: float64(s.intN(3) * 150), BreakerThreshold: s.intN(6), BreakerDisabled: s.intN(20) == 0,
		}))
	})
	time.Sleep(*soakFor / 5)
	early := liveHeap()
	time.Sleep(*soakFor * 4 / 5)
	late := liveHeap()
	s.calm.Store(true)
	storm.Wait()
	s.down.Store(false)

	owed, calmed := 1, time.Now()
	for ; (owed > 0 || s.Status().Running > 0) && time.Since(calmed) < 10*time.Minute; time.Sleep(time.Second) {
		owed = 0
		for i := range keys {
			if s.settled[i].Load() != s.events[i].Load() {
				owed++
			}
		}
	}
	t.Logf("%d reconciles; heap from %.1f MB to %.1f MB; drained in %v; %+v",
		s.runs.Load(), early/1e6, late/1e6, time.Since(calmed).Round(time.Second), s.Status().Upstreams)
	if owed > 0 || s.overCap.Load() || late > 1.5*early {
		t.Errorf("%d keys were lost; the cap was passed: %t; status: %+v", owed, s.overCap.Load(), s.Status())
	}
}

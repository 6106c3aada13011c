package lease

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	errRefused   = errors.New("toomanyrequests")
	errOneMinute = errors.New("429 Too Many Requests, retry after 60s")
)

// fleet is replicas and their API server, in virtual time.
type fleet struct {
	*testing.T
	server   *server
	upstream string // that new replicas name with WithUpstreamOf, unless it is empty
	replicas []*replica
}

func inFleet(t *testing.T, test func(*fleet)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{T: t, server: newServer(), upstream: "default"}
		defer func() {
			for _, r := range f.replicas {
				r.stop()
			}
		}()
		test(f)
	})
}

func (f *fleet) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fleet) between(what string, got, low, high int) {
	f.Helper()
	if got < low || got > high {
		f.Errorf("%s: got %d, want from %d to %d", what, got, low, high)
	}
}

func (f *fleet) store(state string) {
	meta := metav1.ObjectMeta{Name: "registry", Annotations: map[string]string{annotation: state}}
	_, err := f.server.Create(f.Context(), &coordinationv1.Lease{ObjectMeta: meta}, metav1.CreateOptions{})
	f.must(err)
}

// stateWith returns state that has one record, for the upstream "default".
func stateWith(fields string) string { return `{"version":1,"upstreams":{"default":{` + fields + `}}}` }

func (f *fleet) stored() string {
	lease, err := f.server.Get(f.Context(), "registry", metav1.GetOptions{})
	f.must(err)
	return lease.Annotations[annotation]
}

func (f *fleet) writes() int { return f.server.count("create") + f.server.count("update") }

// replica is one process: a Throttle, its Sharer, and a controller that makes one call for each key.
type replica struct {
	*throttle.Throttle
	queue workqueue.TypedRateLimitingInterface[int]
	stop  func()
	added int

	mu     sync.Mutex
	answer func() error    // nil serves every call
	sent   []time.Duration // since the epoch
	served int
	lines  []string
}

func (f *fleet) writer() *replica   { return f.start(false) }
func (f *fleet) follower() *replica { return f.start(true) }

func (f *fleet) start(readOnly bool) *replica {
	r := &replica{}
	log := funcr.New(func(_, line string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.lines = append(r.lines, line)
	}, funcr.Options{})
	var err error
	r.Throttle, err = throttle.New(throttle.Options{Logger: log, Registerer: prometheus.NewRegistry()})
	f.must(err)
	engine.Of(r.Throttle).Seed(uint64(len(f.replicas)))
	sharer, err := New(f.Context(), r.Throttle, f.server, Options{Namespace: "operators", Name: "registry", ReadOnly: readOnly})
	f.must(err)
	f.run(r, "scanner", sharer.Start)
	return r
}

// beside starts a further controller in a replica's process.
func (f *fleet) beside(first *replica, name string) *replica {
	r := &replica{Throttle: first.Throttle}
	f.run(r, name)
	return r
}

// run starts a replica's controller, and whatever else has to stop with it.
func (f *fleet) run(r *replica, name string, others ...func(context.Context) error) {
	var named []wrappers.Option[int]
	if upstream := f.upstream; upstream != "" {
		named = append(named, wrappers.WithUpstreamOf(func(int) string { return upstream }))
	}
	skipNameValidation := true
	options, _ := wrappers.Controller(r.Throttle, name, controller.TypedOptions[int]{
		Reconciler:              reconcile.TypedFunc[int](r.reconcile),
		MaxConcurrentReconciles: 4,
		SkipNameValidation:      &skipNameValidation,
		Logger:                  logr.Discard(),
		// With no name the queue keeps no metrics, whose ticker would be most of the work of a long test.
		NewQueue: func(_ string, limiter workqueue.TypedRateLimiter[int]) workqueue.TypedRateLimitingInterface[int] {
			return priorityqueue.New("", func(o *priorityqueue.Opts[int]) { o.RateLimiter = limiter })
		},
	}, nil, named...)
	c, err := controller.NewTypedUnmanaged(name, options)
	f.must(err)
	queue := make(chan workqueue.TypedRateLimitingInterface[int], 1)
	f.must(c.Watch(source.TypedFunc[int](func(_ context.Context, q workqueue.TypedRateLimitingInterface[int]) error {
		queue <- q
		return nil
	})))

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, start := range append(others, c.Start) {
		running.Go(func() {
			if err := start(ctx); err != nil {
				f.Error(err)
			}
		})
	}
	r.queue, r.stop = <-queue, func() {
		synctest.Wait() // up to controller-runtime v0.24, a priority queue can hang if ShutDown races a Get
		cancel()
		running.Wait()
	}
	f.replicas = append(f.replicas, r)
}

func (r *replica) reconcile(context.Context, int) (_ reconcile.Result, err error) {
	r.mu.Lock()
	r.sent = append(r.sent, time.Since(epoch))
	if r.answer != nil {
		err = r.answer()
	}
	if err == nil {
		r.served++
	}
	r.mu.Unlock()
	time.Sleep(10 * time.Millisecond)
	return reconcile.Result{}, err
}

func (r *replica) answers(answer func() error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer = answer
}

// add queues new keys.
func (r *replica) add(keys int) {
	for range keys {
		r.added++
		r.queue.Add(r.added)
	}
}

// trip opens the replica's breaker for a minute, which takes some 20 ms. Its upstream refuses from then on.
func (r *replica) trip() {
	if err := r.Update(throttle.Options{BreakerMinCooldown: time.Minute}); err != nil {
		panic(err)
	}
	r.answers(func() error { return errRefused })
	r.add(5)
}

func (r *replica) calls() []time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.sent)
}

func (r *replica) finished() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.served
}

// callsIn gives the replica keys, and returns the number of calls that it makes in the time.
func (r *replica) callsIn(d time.Duration, keys int) int {
	before := len(r.calls())
	r.add(keys)
	time.Sleep(d)
	return len(r.calls()) - before
}

func (r *replica) logged(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(strings.Join(r.lines, "\n"), text)
}

package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// world is the registry and the record of one run.
type world struct {
	scenario
	began    time.Time
	finished chan struct{} // closed when every object that can succeed has

	mu      sync.Mutex
	rand    *rand.Rand
	rule    limit
	good    map[string]bool
	done    []time.Duration // when each object first succeeded
	refused []time.Duration // when each 429 was sent
}

func newWorld(s scenario, seed uint64) *world {
	return &world{
		scenario: s, began: time.Now(), finished: make(chan struct{}),
		rand: rand.New(rand.NewPCG(seed, 2)), rule: s.limit(), good: map[string]bool{},
	}
}

// keys returns the objects in the order that they are queued. A key's namespace
// is its host.
func (w *world) keys() []reconcile.Request {
	keys := make([]reconcile.Request, w.objects+w.poisoned)
	for i := range keys {
		keys[i].Namespace, keys[i].Name = "registry.test", fmt.Sprintf("cluster-%d", i)
		if i < w.poisoned {
			keys[i].Name = fmt.Sprintf("poisoned-%d", i)
		}
		if w.twoHosts && i%2 == 1 {
			keys[i].Namespace = "refusing.test"
		}
	}
	if w.scatter {
		w.rand.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	}
	return keys
}

// spend sleeps for d, give or take half.
func (w *world) spend(d time.Duration) {
	w.mu.Lock()
	d = time.Duration(float64(d) * (0.5 + w.rand.Float64()))
	w.mu.Unlock()
	time.Sleep(d)
}

// RoundTrip is the registry.
func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	resp := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
	w.mu.Lock()
	now := time.Since(w.began)
	ok, retryAfter := false, 0.0
	if req.URL.Host != "refusing.test" && !strings.HasPrefix(req.URL.Path, "/poisoned") {
		ok, retryAfter = w.rule.admit(now.Seconds())
	}
	if !ok {
		w.refused = append(w.refused, now)
		resp.StatusCode = http.StatusTooManyRequests
		if w.hints {
			resp.Header = http.Header{"Retry-After": {strconv.Itoa(int(math.Ceil(retryAfter)))}}
		}
	}
	w.mu.Unlock()
	w.spend(cmp.Or(w.latency, requestTime))
	return resp, nil
}

var errRefused = errors.New("failed to obtain root manifest: toomanyrequests")

// reconciler makes its requests in a row, and flattens errors as real ones do.
func (w *world) reconciler(client http.RoundTripper) reconcile.Reconciler {
	return reconcile.Func(func(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+key.String(), nil)
		for i := 0; err == nil && i < w.requests; i++ {
			var resp *http.Response
			if resp, err = client.RoundTrip(req); err == nil && resp.StatusCode != http.StatusOK {
				err = errRefused
			}
		}
		if err != nil {
			return reconcile.Result{}, fmt.Errorf("failed to look up release image: %v", err)
		}
		w.spend(cmp.Or(w.work, workTime))
		w.succeed(key.Name)
		return reconcile.Result{}, nil
	})
}

func (w *world) succeed(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.good[name] {
		return
	}
	w.good[name] = true
	if w.done = append(w.done, time.Since(w.began)); len(w.done) == w.wanted() {
		close(w.finished)
	}
}

package bench

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
)

// A world is one run of a case: its objects, their reconciler and the upstream.
type world struct {
	Case
	seed    uint64
	log     logr.Logger // for the controller, the library and every request
	objects []*object   // in the order of their events
	byName  map[string]*object
	began   time.Time
	// A run is given up once a timed object has waited this long for its first good reconcile.
	longestWait float64

	mu       sync.Mutex
	server   Server
	inFlight int
	result   result
}

type object struct {
	Object
	index       int
	key         reconcile.Request
	due         float64       // when its present reconcile came due
	good        int           // how many of its reconciles have succeeded
	first, last chan struct{} // closed by its first good reconcile, and by its last
	// Each object has random numbers of its own, so that they do not depend on which worker wakes first.
	random *rand.Rand
}

// A result is what happened in one run.
type result struct {
	took          float64   // the longest that a timed object waited for a good reconcile
	gaveUp        bool      // if so, took is only how long the run was given
	done, refused []float64 // when each timed object was done, and when each call was refused
}

func (r result) String() string {
	if r.gaveUp {
		return fmt.Sprintf("over %.0f s", r.took)
	}
	return fmt.Sprintf("%.0f s, %d refusals", r.took, len(r.refused))
}

func newWorld(c Case, seed uint64) *world {
	w := &world{Case: c, seed: seed, byName: map[string]*object{}, server: c.Server(), longestWait: math.Inf(1)}
	for i, spec := range c.Objects {
		o := &object{Object: spec, index: i, due: spec.At, random: rand.New(rand.NewPCG(seed, uint64(i)))}
		o.first, o.last = make(chan struct{}), make(chan struct{})
		o.key.Namespace, o.key.Name = fmt.Sprint("tenant-", o.Tenant), fmt.Sprint("object-", i)
		w.objects, w.byName[o.key.Name] = append(w.objects, o), o
	}
	slices.SortStableFunc(w.objects, func(a, b *object) int { return cmp.Compare(a.At, b.At) })
	return w
}

// play runs a case in virtual time, until every timed object is done, or for patience after the last event.
func play(c Case, s setUp, seed uint64, patience float64) result {
	return playUpTo(c, s, seed, patience, math.Inf(1))
}

// playUpTo is play for a caller to whom all times from enough on are the same. It stops when the time is sure to be one of them.
func playUpTo(c Case, s setUp, seed uint64, patience, enough float64) (r result) {
	sim.Run(func() {
		w := newWorld(c, seed)
		// A run that is given up counts as patience, so a longer wait does not settle its time.
		if enough < patience {
			w.longestWait = enough
		}
		r = w.run(patience, s.options(w))
	})
	return r
}

// run starts a controller for each replica, and deals the objects out among them.
func (w *world) run(patience float64, replicas ...controller.Options) result {
	var queues []sim.Queue
	for _, o := range replicas {
		q, stop := sim.Start(o)
		defer stop()
		queues = append(queues, q)
	}
	w.began = time.Now()
	ended := make(chan struct{})
	defer close(ended)
	go w.sendEvents(queues, ended)

	finished := w.await(patience)
	w.mu.Lock()
	defer w.mu.Unlock()
	if !finished {
		w.result.took, w.result.gaveUp = min(patience, w.longestWait), true
	}
	return w.result
}

func (w *world) sendEvents(queues []sim.Queue, ended <-chan struct{}) {
	for _, o := range w.objects {
		select {
		case <-ended:
			return
		case <-w.at(o.At):
			queues[o.index%len(queues)].Add(o.key)
		}
	}
}

// await reports whether every timed object is done in time.
func (w *world) await(patience float64) bool {
	var end float64
	var timed []*object
	for _, o := range w.objects {
		end = max(end, o.At+float64(o.Polls)*o.Every+patience)
		if !o.Untimed {
			timed = append(timed, o)
		}
	}
	for _, o := range timed {
		if !w.closedBy(o.first, min(end, o.At+w.longestWait)) {
			return false
		}
	}
	for _, o := range timed {
		if !w.closedBy(o.last, end) {
			return false
		}
	}
	return true
}

func (w *world) closedBy(c <-chan struct{}, deadline float64) bool {
	select {
	case <-c:
		return true
	default: // the deadline may have passed while an earlier object was awaited
	}
	select {
	case <-c:
		return true
	case <-w.at(deadline):
		return false
	}
}

func (w *world) now() float64 { return time.Since(w.began).Seconds() }

func (w *world) at(t float64) <-chan time.Time { return time.After(duration(t) - time.Since(w.began)) }

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// spend sleeps for so many seconds, give or take half.
func (o *object) spend(seconds float64) { time.Sleep(duration((0.5 + o.random.Float64()) * seconds)) }

var clientRetries = flag.Bool("retries", false, "whether the client retries a 429 after 1 and 3 seconds, as go-containerregistry does")

func (o *object) send(client http.RoundTripper, req *http.Request) (*http.Response, error) {
	resp, err := client.RoundTrip(req)
	for _, seconds := range [...]float64{1, 3} {
		if !*clientRetries || err != nil || resp.StatusCode == http.StatusOK {
			break
		}
		time.Sleep(duration(seconds * (1 + o.random.Float64()/10)))
		resp, err = client.RoundTrip(req)
	}
	return resp, err
}

// reconciler makes an object's calls in a row, and stops at the first that fails.
func (w *world) reconciler(client http.RoundTripper) reconcile.Reconciler {
	return reconcile.Func(func(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
		o := w.byName[key.Name]
		for call := range o.Calls {
			url := "https://registry.test/" + key.Name + "/" + strconv.Itoa(call)
			resp, err := o.send(client, must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil)))
			if err != nil {
				return reconcile.Result{}, fmt.Errorf("failed to obtain root manifest: %v", err) // flattened, as real code does
			}
			sim.Check(resp.Body.Close())
			if resp.StatusCode != http.StatusOK {
				return reconcile.Result{}, errRefused
			}
		}
		o.spend(w.Work)
		return reconcile.Result{RequeueAfter: w.succeed(o)}, nil
	})
}

// succeed records a good reconcile, and returns how soon the object polls again, or zero if it does not.
func (w *world) succeed(o *object) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.now()
	// A spare reconcile counts for nothing, and leaves the next poll where it was.
	if o.good > o.Polls {
		return 0
	}
	if early := duration(o.due - now); early > 0 {
		return early
	}

	if !o.Untimed {
		w.result.took = max(w.result.took, now-o.due)
	}
	o.good++
	if o.good == 1 {
		close(o.first)
	}
	if o.good <= o.Polls {
		o.due = now + o.Every
		return duration(o.Every)
	}
	if !o.Untimed {
		w.result.done = append(w.result.done, now)
	}
	close(o.last)
	return 0
}

// longestRefusal is the mean time that a refusal takes at most. It skips the work that makes an upstream slow.
const longestRefusal = 0.04

// RoundTrip is the network and the upstream, which decides once a fifth of the latency has passed.
func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	name, _, _ := strings.Cut(req.URL.Path[1:], "/")
	o := w.byName[name]
	o.spend(w.Latency / 5)
	resp := w.answer(o)
	resp.Request = req
	if w.log.Enabled() {
		w.log.Info("Request", "tenant", o.Tenant, "path", req.URL.Path, "status", resp.StatusCode, "retryAfter", resp.Header.Get("Retry-After"))
	}
	if resp.StatusCode != http.StatusOK {
		o.spend(min(w.Latency*4/5, longestRefusal))
		return resp, nil
	}
	o.spend(w.Latency * 4 / 5)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inFlight--
	return resp, nil
}

// answer puts one call to the case's server. A call that is served is in flight from then on.
func (w *world) answer(o *object) *http.Response {
	w.mu.Lock()
	defer w.mu.Unlock()
	ok, hint := w.server(Call{T: w.now(), Object: o.index, Tenant: o.Tenant, InFlight: w.inFlight + 1, Rand: o.random.Float64()})
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}
	if ok {
		w.inFlight++
		return resp
	}
	w.result.refused = append(w.result.refused, w.now())
	resp.StatusCode = http.StatusTooManyRequests
	if hint > 0 {
		resp.Header.Set("Retry-After", strconv.Itoa(int(math.Ceil(hint))))
	}
	return resp
}

package engine

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/metrics"
	"github.com/reconcilethrottle/reconcile-throttle/internal/quota"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	keysEach    = 6
	workersEach = 3
	// inlineGate is the number of the gate that has no queue. Those before it have.
	inlineGate = 2
)

var (
	errRefused = errors.New("429 Too Many Requests")
	getRequest = Request{Request: quota.Request{Method: http.MethodGet}}
)

func newEngine(s Settings) *Engine {
	s.Controller.Upstream = "default"
	s.Breaker = breaker.Options{Threshold: 2, MinCooldown: time.Second, MaxCooldown: time.Minute, MaxRetryAfter: time.Hour}
	s.AdaptiveMinQPS = 0.1
	m, err := metrics.Register(prometheus.NewRegistry())
	if err != nil {
		panic(err)
	}
	e := New(&s, logr.Discard(), m, nil)
	e.Seed(1)
	return e
}

type keyID struct{ gate, key int }

// job is a key that a worker has, until the test ends it.
type job struct {
	keyID
	ctx context.Context
	end chan error
}

// world is an engine whose workers and upstreams do nothing until a step tells them to.
type world struct {
	e       *Engine
	queues  []*Queue[int]
	inline  *Inline[int]
	ctx     context.Context
	cancel  func()
	workers sync.WaitGroup

	mu        sync.Mutex
	jobs      []*job
	calls     []*Call // that are under way
	owed      map[keyID]bool
	refusedAt map[*host]time.Time
}

func newWorld(s Settings) *world {
	w := &world{e: newEngine(s), owed: map[keyID]bool{}, refusedAt: map[*host]time.Time{}}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	hooks := Hooks[int]{Tenant: func(key int) string { return fmt.Sprint(key % 2) }, Urgent: func(key int) bool { return key == keysEach-1 }}
	w.inline = NewInline(w.e, "inline", hooks, nil, nil)
	for i := range inlineGate {
		q := NewQueue(w.e, "shared", hooks)
		w.queues = append(w.queues, q)
		for range workersEach {
			w.workers.Go(func() {
				for key, _, ok := q.Get(); ok; key, _, ok = q.Get() {
					q.Report(key, w.work(q.Context(w.ctx, key), keyID{i, key}))
					q.Done(key)
				}
			})
		}
	}
	synctest.Wait()
	return w
}

func (w *world) gates() []*gate[int] {
	return []*gate[int]{&w.queues[0].gate, &w.queues[1].gate, &w.inline.gate}
}

func (w *world) jobsOf(id keyID) (n int) {
	for _, j := range w.jobs {
		if j.keyID == id {
			n++
		}
	}
	return n
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// work runs a key until the test ends it, which also takes it off the list of jobs.
func (w *world) work(ctx context.Context, id keyID) error {
	j := &job{id, ctx, make(chan error)}
	w.locked(func() {
		w.jobs = append(w.jobs, j)
		slices.SortFunc(w.jobs, func(a, b *job) int { return (a.gate-b.gate)*keysEach + a.key - b.key })
		w.owed[id] = false
	})
	select {
	case err := <-j.end:
		return err
	case <-w.ctx.Done():
		w.locked(func() { take(&w.jobs, slices.Index(w.jobs, j)) })
		return nil
	}
}

// take removes an element, counting round the list. It returns nil if the list is empty.
func take[T any](list *[]*T, i int) *T {
	if len(*list) == 0 {
		return nil
	}
	i %= len(*list)
	x := (*list)[i]
	*list = slices.Delete(*list, i, i+1)
	return x
}

// step is one thing that happens. Which and How choose its subject and its variant.
type step struct {
	Action     string
	Which, How int
}

var actions = []string{
	"event", "event", "event", "call", "call", "call", "call", "answer", "answer", "answer",
	"finish", "finish", "wait", "wait", "operate",
}

func (w *world) do(s step) {
	switch s.Action {
	case "event":
		w.event(keyID{s.How % (inlineGate + 1), s.Which % keysEach})
	case "call":
		w.call(s.Which, s.How)
	case "answer":
		w.answer(s.Which, s.How)
	case "finish":
		w.finish(s.Which, s.How)
	case "wait":
		waits := []time.Duration{30 * time.Millisecond, 200 * time.Millisecond, 2 * time.Second, 5 * time.Second, time.Minute}
		time.Sleep(waits[s.How%len(waits)])
	case "operate":
		w.operate(s.How)
	}
	synctest.Wait()
}

func (w *world) event(id keyID) {
	if id.gate < inlineGate {
		w.locked(func() { w.owed[id] = true })
		w.queues[id.gate].Offer(id.key, id.key%3)
		return
	}
	w.workers.Go(func() {
		pass, retry := w.inline.Enter(w.ctx, id.key, func(_, _ context.Context) bool { return false })
		if retry == 0 {
			w.inline.Leave(pass, id.key, w.work(pass.Context, id), false)
		}
	})
}

// call begins a call: mostly with the context of a job, and sometimes with none.
func (w *world) call(which, how int) {
	ctx, name := w.ctx, "a"
	w.locked(func() {
		if len(w.jobs) > 0 && how%4 != 3 {
			ctx = w.jobs[which%len(w.jobs)].ctx
		}
	})
	if how%5 == 4 {
		name = "b"
	}
	w.workers.Go(func() {
		c, err := w.e.Begin(ctx, name, getRequest)
		if err != nil {
			w.owe(ctx)
			return
		}
		w.locked(func() { w.calls = append(w.calls, c) })
	})
}

// owe notes that the job of a context, if it is still running, has to run again.
func (w *world) owe(ctx context.Context) {
	w.locked(func() {
		for _, j := range w.jobs {
			if j.ctx == ctx {
				w.owed[j.keyID] = true
			}
		}
	})
}

func (w *world) answer(which, how int) {
	refused := upstream.Answer{Reached: true, Refused: true}
	answers := []upstream.Answer{refused, refused, {Reached: true}, {Reached: true, Refused: true, RetryAfter: 3 * time.Second}, {}}
	answer := answers[how%len(answers)]
	var c *Call
	w.locked(func() { c = take(&w.calls, which) })
	if c == nil {
		return
	}
	if answer.Refused {
		w.owe(c.Context)
		w.locked(func() { w.refusedAt[c.host] = time.Now() })
	}
	c.End(answer)
}

func (w *world) finish(which, how int) {
	var j *job
	w.locked(func() { j = take(&w.jobs, which) })
	if j == nil {
		return
	}
	var err error
	if how%4 == 3 {
		err = errRefused
		w.locked(func() { w.owed[j.keyID] = true })
	}
	j.end <- err
}

func (w *world) operate(how int) {
	switch how % 4 {
	case 0:
		w.e.Status()
	case 1:
		w.e.Configure(w.e.Settings())
	case 2:
		w.e.Reset("a")
	case 3:
		w.queues[1].Close(false)
		w.queues[1].Exhaust(true)
	}
}

// serveAll serves every call and ends every job, and reports whether any key is still owed a run.
func (w *world) serveAll() (owed bool) {
	for busy := true; busy; {
		w.do(step{Action: "answer", How: 2})
		w.do(step{Action: "finish"})
		w.locked(func() { busy = len(w.calls)+len(w.jobs) > 0 })
	}
	return w.queues[0].Waiting()+w.queues[1].Waiting() > 0
}

func (w *world) stop() {
	for _, q := range w.queues {
		q.Close(false)
		q.Exhaust(true)
	}
	w.cancel()
	w.workers.Wait()
	w.serveAll()
}

// play takes the steps, lets the upstreams recover, and stops. It returns the first broken invariant.
func (w *world) play(steps []step) error {
	defer w.stop()
	for i, s := range steps {
		w.do(s)
		if err := w.check(); err != nil {
			return fmt.Errorf("after step %d: %w", i, err)
		}
	}
	for deadline := time.Now().Add(time.Hour); w.serveAll(); time.Sleep(5 * time.Second) {
		if time.Now().After(deadline) {
			return fmt.Errorf("keys still wait after a healthy hour: %+v", w.e.Status())
		}
	}
	w.stop()
	time.Sleep(3 * time.Hour)
	synctest.Wait()
	return errors.Join(w.check(), w.checkEmpty())
}

func TestTheInvariantsHoldAfterEveryStep(outer *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		if err := flag.Set("rapid.seed", "375"); err != nil {
			outer.Fatal(err)
		}
	}
	rapid.Check(outer, func(t *rapid.T) {
		s := Settings{
			MaxConcurrent:    rapid.SampledFrom([]int{0, 5, 2}).Draw(t, "cap"),
			Controller:       ControllerSettings{Pause: rapid.SampledFrom([]time.Duration{0, 0, 0, 50 * time.Millisecond}).Draw(t, "pause")},
			Upstreams:        map[string]Limit{"a": {QPS: rapid.SampledFrom([]float64{0, 0, 2}).Draw(t, "ceiling"), Burst: 1}},
			AdaptiveDisabled: rapid.Bool().Draw(t, "no learned rate"),
		}
		steps := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
			// The remainder spreads the draws evenly, where rapid would favour the first actions.
			action := actions[rapid.Uint32().Draw(t, "action")%uint32(len(actions))]
			return step{action, rapid.IntRange(0, 59).Draw(t, "which"), rapid.IntRange(0, 59).Draw(t, "how")}
		}), 200, 400).Draw(t, "steps")

		var err error // rapid cannot be failed from inside the bubble
		synctest.Test(outer, func(*testing.T) { err = newWorld(s).play(steps) })
		if err != nil {
			t.Fatal(err)
		}
	})
}

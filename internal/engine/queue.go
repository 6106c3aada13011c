package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/holdqueue"
)

// Queue is the gate between a workqueue and its workers. One goroutine moves keys from the
// workqueue with Demand and Offer, and the workers call Get. Waiting keys stay here, so they
// hold neither a worker nor a slot. While nothing is throttled, a worker may instead take a
// key from the workqueue itself, and call Take.
type Queue[K comparable] struct {
	gate[K]
	aliases []string // further names under which a reconciler can claim its attempts

	workers sync.Cond // waits for granted, and for the end of a drain
	feeder  sync.Cond // waits for demand
	vacant  int       // workers in Get that no key is granted to
	granted []*entry[K]
	running int

	stage    stage
	draining bool // whether Drain should go on waiting
	deserted bool // whether it had shut down and had no worker at the last sweep
}

// stage is how far a queue's shutdown has got.
type stage uint8

const (
	serving   stage = iota
	closing         // the workqueue has been told to shut down
	exhausted       // it has nothing more to give
	retired         // the waiting keys are gone for good
)

// run is an attempt of a key that the gate keeps an entry for.
type run struct {
	Attempt
	result   result // the latest that was reported
	verdict  verdict
	ready    chan struct{} // closed when it begins, for a caller that waits in place
	owesDone bool          // whether the workqueue awaits Done for the key
	claimed  bool          // whether a reconciler wrapper has taken it as its context
	event    *event        // what came for the key while it ran
}

type event struct {
	priority int
	tenant   string
	urgent   bool
}

// NewQueue returns a gate for the named controller's workqueue. The engine keeps no
// reference to it until it is served.
func NewQueue[K comparable](e *Engine, name string, hooks Hooks[K]) *Queue[K] {
	q := &Queue[K]{}
	q.workers.L = &e.mu
	q.feeder.L = &e.mu
	q.idle = func() int { return q.vacant }
	q.started = q.grant
	q.init(e, name, hooks, q)
	return q
}

// Alias lets a reconciler that was wrapped under another name claim the queue's attempts.
func (q *Queue[K]) Alias(name string) {
	now := q.e.lock()
	defer q.e.unlock()
	q.aliases = append(q.aliases, q.e.controller(name, now).name)
}

// Engine returns the engine that the queue belongs to.
func (q *Queue[K]) Engine() *Engine { return q.e }

// enlist makes the engine keep the queue, which has a worker.
func (q *Queue[K]) enlist(now time.Time) {
	if q.stage < retired {
		q.attach(now)
		q.ctl.gates[q] = struct{}{}
		for _, name := range q.aliases {
			q.e.controller(name, now).aliased[q] = struct{}{}
		}
	}
	q.deserted = false
}

func (q *Queue[K]) grant(n *entry[K]) {
	q.vacant--
	q.running++
	q.granted = append(q.granted, n)
	q.workers.Signal()
}

// Demand blocks until another key is wanted, and reports whether one is. While any key
// waits or the cap is reached, all are, so that order and urgency are decided in one place.
func (q *Queue[K]) Demand() bool {
	q.e.mu.Lock()
	defer q.e.mu.Unlock()
	for q.vacant == 0 && q.keys.Waiting() == 0 && !q.e.full() && q.stage == serving {
		q.feeder.Wait()
	}
	return q.stage < exhausted
}

// Offer hands over a key from the workqueue. If it started at once, the workqueue's Done is
// left to the worker; if not, it is due now.
func (q *Queue[K]) Offer(key K, priority int) (started bool) {
	v := q.describe(key, priority)
	now := q.e.lock()
	defer q.e.unlock()
	return q.offer(v, now)
}

func (q *Queue[K]) offer(v arrival[K], now time.Time) (started bool) {
	if q.stage >= exhausted {
		return false
	}
	n := q.keys.Get(v.key)
	fresh := n == nil
	switch {
	case fresh:
		n = q.add(v, now)
	case n.State() == holdqueue.Running:
		if r := n.Data.run; r.event != nil {
			v.priority = max(v.priority, r.event.priority)
		}
		n.Data.run.event = &event{v.priority, v.tenant, v.urgent}
		return false
	default:
		n.Data.priority = max(n.Data.priority, v.priority)
		q.event(n, v, now)
	}
	q.enqueue(n, now)
	q.e.dispatch(now)
	if n.State() == holdqueue.Running {
		n.Data.run.owesDone = true
		return true
	}
	if fresh {
		q.notifyArrival(n, now)
	}
	q.feeder.Signal()
	return false
}

// Unthrottled reports whether a key that arrived now would start at once.
func (q *Queue[K]) Unthrottled() bool {
	q.e.mu.Lock()
	defer q.e.mu.Unlock()
	return q.unthrottled()
}

func (q *Queue[K]) unthrottled() bool {
	return q.stage == serving && q.keys.Waiting() == 0 && !q.ctl.gone && q.ctl.unthrottled()
}

// Take is Offer for a key that a worker has taken from the workqueue. If mine is true, that
// worker is to run it. Otherwise it calls Get, after the workqueue's Done if that is due.
func (q *Queue[K]) Take(key K, priority int) (mine, doneIsDue bool) {
	v := q.describe(key, priority)
	now := q.e.lock()
	defer q.e.unlock()
	q.enlist(now)
	if !q.unthrottled() || q.keys.Get(key) != nil {
		return false, !q.offer(v, now)
	}
	n := q.add(v, now)
	n.Data.run = &run{Attempt: v.attempt(context.Background()), owesDone: true}
	n.Data.run.begin(now, q.ctl)
	q.keys.Start(n)
	q.running++
	if q.e.full() {
		q.feeder.Signal()
	}
	return true, false
}

// Get blocks until a key may start. After shutdown it returns only the keys that need not wait.
func (q *Queue[K]) Get() (key K, priority int, ok bool) {
	now := q.e.lock()
	q.enlist(now)
	q.vacant++
	q.feeder.Signal()
	if q.keys.Waiting() > 0 {
		q.makeReady()
		q.e.dispatch(now)
		q.e.unlock()
		q.e.mu.Lock()
	}
	defer q.e.unlock()
	for len(q.granted) == 0 && q.stage < exhausted {
		q.workers.Wait()
	}
	if len(q.granted) == 0 {
		q.vacant--
		if q.running == 0 { // otherwise a worker is still busy, and will come back for the rest
			q.retire(time.Now())
		}
		return key, 0, false
	}
	n := q.granted[0]
	q.granted = slices.Delete(q.granted, 0, 1)
	return n.Key, n.Data.priority, true
}

// runOf returns the run of a key, or nil if it is not running.
func (q *Queue[K]) runOf(key K) *run {
	if n := q.keys.Get(key); n != nil {
		return n.Data.run
	}
	return nil
}

// Context returns a context that makes guards count for the attempt of a running key.
func (q *Queue[K]) Context(ctx context.Context, key K) context.Context {
	q.e.mu.Lock()
	defer q.e.mu.Unlock()
	if r := q.runOf(key); r != nil {
		r.linked = ctx
		return &link{Context: ctx, attempt: &r.Attempt}
	}
	return ctx
}

// Report takes the result of a running key. It returns whether the gate will bring the key
// back, and the caller has nothing to log.
func (q *Queue[K]) Report(key K, err error) (handled bool) {
	res := result{Signal: q.e.Classify(err), failed: err != nil}
	now := q.e.lock()
	defer q.e.unlock()
	r := q.runOf(key)
	if r == nil {
		return false
	}
	defer q.e.dispatch(now)
	return r.conclude(now, res).handled
}

// conclude reports a result.
func (r *run) conclude(now time.Time, res result) verdict {
	r.result = res
	v := r.report(now, res)
	r.decide(v)
	return v
}

// decide takes a new verdict. A key that is to be brought back stays so, since the caller's
// own retry may have been dropped by then.
func (r *run) decide(v verdict) {
	v.retry = v.retry || r.verdict.retry
	if v.wait != nil || !v.retry {
		r.verdict = v
	}
}

// Absorb reports whether the gate has the retry of a running key in hand, so that
// the caller's own Forget or requeue has to be dropped. It keeps the priority, if one is given.
func (q *Queue[K]) Absorb(key K, priority *int) bool {
	q.e.mu.Lock()
	defer q.e.mu.Unlock()
	n := q.keys.Get(key)
	if n == nil || n.Data.run == nil || !n.Data.run.verdict.retry {
		return false
	}
	if priority != nil {
		n.Data.priority = *priority
	}
	return true
}

// Done ends a running key. It reports whether the workqueue's Done is due, and whether the
// key was left with no result.
func (q *Queue[K]) Done(key K) (doneIsDue, unreported bool) {
	now := q.e.lock()
	defer q.e.unlock()
	n := q.keys.Get(key)
	if n == nil || n.Data.run == nil {
		return false, false
	}
	r := n.Data.run
	unreported = r.phase == running && !r.claimed
	// Guards may have stopped it after its result was reported, or with none reported at all.
	if r.phase == running {
		r.collectOrphans()
	}
	r.decide(fate(r.refusals, r.result))
	n.Data.run = nil
	q.running--
	q.finish(n, &r.Attempt, now)
	q.requeue(n, r, now)
	if q.stage > serving {
		q.workers.Broadcast()
	}
	q.e.dispatch(now)
	return r.owesDone, unreported
}

// requeue makes a key that has run wait again, if it has to run again.
func (q *Queue[K]) requeue(n *entry[K], r *run, now time.Time) {
	if q.stage == retired || !r.verdict.retry && r.event == nil {
		q.remove(n)
		if q.stage == retired && q.running == 0 {
			q.detach(now)
		}
		return
	}
	var v arrival[K]
	if ev := r.event; ev != nil {
		v = arrival[K]{key: n.Key, id: r.key, priority: ev.priority, tenant: ev.tenant, urgent: ev.urgent}
	}
	if r.verdict.retry {
		q.hold(n, *r.verdict.wait, now)
		if r.event != nil {
			n.Data.priority = max(n.Data.priority, v.priority)
			q.event(n, v, now)
		}
	} else {
		q.remove(n)
		n = q.add(v, now)
	}
	q.enqueue(n, now)
	q.feeder.Signal()
}

// Waiting returns the number of keys that wait in the gate.
func (q *Queue[K]) Waiting() int {
	q.e.mu.Lock()
	defer q.e.mu.Unlock()
	return q.keys.Waiting()
}

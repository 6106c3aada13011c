package engine

import (
	"slices"
	"sync"
	"time"
)

// Queue is the gate between a workqueue and its workers. One goroutine moves
// keys from the workqueue with Demand and Offer, and the workers call Get.
// Waiting keys stay here, so they hold neither a worker nor a slot.
type Queue[K comparable] struct {
	gate[K]
	aliases []*controller // the names under which its items can be claimed

	workers sync.Cond // waits for granted, and for the end of a drain
	feeder  sync.Cond // waits for demand
	vacant  int       // workers in Get that no key is granted to
	granted []*entry[K]
	running int

	closing   bool // whether shutdown has begun
	exhausted bool // whether the workqueue has nothing more to give
	dropped   bool // whether the waiting keys are gone for good
	drain     bool // whether Drain should go on waiting
}

// NewQueue returns a gate for the named controller's workqueue.
func NewQueue[K comparable](e *Engine, name string, hooks Hooks[K]) *Queue[K] {
	q := &Queue[K]{}
	q.workers.L, q.feeder.L = &e.mu, &e.mu
	q.init(e, name, hooks, host[K]{idle: q.idle, started: q.started})
	q.Alias(name)
	return q
}

// Alias lets the reconciler of the named controller claim the queue's items.
func (q *Queue[K]) Alias(name string) {
	now := q.e.lock()
	defer q.e.unlock()
	if c := q.e.controller(name, now); !slices.Contains(q.aliases, c) {
		q.aliases, c.queues = append(q.aliases, c), append(c.queues, q)
	}
}

// admission returns the admission of a running key, or nil.
func (q *Queue[K]) admission(key K) *Admission {
	if n := q.keys[key]; n != nil && n.run != nil {
		return n.run.a
	}
	return nil
}

// Engine returns the engine that the queue belongs to.
func (q *Queue[K]) Engine() *Engine { return q.e }

func (q *Queue[K]) idle() int { return q.vacant }

func (q *Queue[K]) started(n *entry[K]) {
	q.vacant--
	q.running++
	q.granted = append(q.granted, n)
	q.workers.Signal()
}

// Demand blocks until another key is wanted. While any key waits, all are, so
// that order and urgency are decided in one place.
func (q *Queue[K]) Demand() {
	q.e.mu.Lock()
	defer q.e.mu.Unlock()
	for q.vacant == 0 && q.waiting == 0 && !q.closing {
		q.feeder.Wait()
	}
}

// Offer hands over a key from the workqueue. If it started at once, the
// workqueue's Done is left to the worker; if not, it is due now.
func (q *Queue[K]) Offer(key K, priority int) (started bool) {
	urgent := q.isUrgent(key)
	now := q.e.lock()
	defer q.e.unlock()
	if q.exhausted {
		return false
	}
	n := q.entry(key, now)
	fresh := n.line == nil && n.run == nil
	switch {
	case n.run != nil:
		if r := n.run; !r.dirty || priority > r.priority {
			r.priority = priority
		}
		n.run.dirty, n.run.urgent = true, urgent
		return false
	case fresh:
		n.priority, n.since = priority, now
	default:
		q.unpark(n)
		n.priority = max(n.priority, priority)
	}
	n.urgent = urgent
	q.park(n, now)
	q.e.dispatch(now)
	if n.run != nil {
		n.run.open = true
		return true
	}
	if home := q.ctl.governor(); fresh && !urgent && home != nil && !home.closed(now) {
		q.notify(n, home, now)
	}
	return false
}

// Get blocks until a key may start. After shutdown it returns only the keys
// that need not wait.
func (q *Queue[K]) Get() (key K, priority int, ok bool) {
	now := q.e.lock()
	q.vacant++
	q.feeder.Signal()
	if q.waiting > 0 {
		q.e.dispatch(now)
		q.e.unlock()
		q.e.mu.Lock()
	}
	defer q.e.unlock()
	for len(q.granted) == 0 && !q.exhausted {
		q.workers.Wait()
	}
	if len(q.granted) == 0 {
		q.vacant--
		if q.running == 0 { // or else the worker that is will come back for the rest
			q.retire(q.e.now())
		}
		return key, 0, false
	}
	n := q.granted[0]
	q.granted = slices.Delete(q.granted, 0, 1)
	return n.key, n.priority, true
}

// Report takes the result of a running key. final says that the caller will not
// retry whatever happens. It returns whether the gate will bring the key back.
func (q *Queue[K]) Report(key K, err error, final bool) bool {
	sig := q.e.Classify(err)
	now := q.e.lock()
	defer q.e.unlock()
	n := q.keys[key]
	if n == nil || n.run == nil {
		return false
	}
	r := n.run
	if r.a.judged && (r.retry || !sig.Throttled && !r.a.held) {
		return r.retry && (err == nil || sig.Throttled && !sig.Mixed)
	}
	r.retry = r.a.judge(now, sig) && !final && (err == nil || sig.Throttled && !sig.Mixed)
	r.final = final
	q.e.dispatch(now)
	return r.retry
}

// Absorb reports whether the gate has the retry of a running key in hand, so that
// the caller's own Forget or requeue has to be dropped. It keeps the priority, if one is given.
func (q *Queue[K]) Absorb(key K, priority *int) bool {
	q.e.mu.Lock()
	defer q.e.mu.Unlock()
	n := q.keys[key]
	if n == nil || n.run == nil || !n.run.retry {
		return false
	}
	if priority != nil {
		n.priority = *priority
	}
	return true
}

// Done ends a running key. It reports whether the workqueue's Done is due, and
// whether the key was left with no result.
func (q *Queue[K]) Done(key K) (open, unreported bool) {
	now := q.e.lock()
	defer q.e.unlock()
	n := q.keys[key]
	if n == nil || n.run == nil {
		return false, false
	}
	r, a := n.run, n.run.a
	n.run = nil
	q.running--
	q.release(a, now)
	if a.held && !r.final {
		q.carry(n, a, now)
	} else {
		*n = entry[K]{key: key, priority: n.priority, since: now, due: now, past: a.past}
	}
	if r.dirty {
		if n.urgent = r.urgent; !r.retry || r.priority > n.priority {
			n.priority = r.priority
		}
	}
	switch {
	case q.dropped:
		q.forget(n)
		q.unalias()
	case r.retry || r.dirty:
		q.park(n, now)
		q.feeder.Signal()
	case !a.held || r.final:
		q.forget(n)
	}
	q.e.dispatch(now)
	if q.closing {
		q.workers.Broadcast()
	}
	return r.open, !a.judged && !a.claimed
}

// Waiting returns the number of keys that wait in the gate.
func (q *Queue[K]) Waiting() int {
	q.e.mu.Lock()
	defer q.e.mu.Unlock()
	return q.waiting
}

// Close begins the shutdown. With drain set, a following Drain waits; a later
// Close without it ends that wait.
func (q *Queue[K]) Close(drain bool) {
	q.e.mu.Lock()
	defer q.e.mu.Unlock()
	q.closing, q.drain = true, drain
	q.feeder.Signal()
	q.workers.Broadcast()
}

// Exhaust says that the workqueue has shut down and is empty. With drop set, the
// keys that wait in the gate are dropped too.
func (q *Queue[K]) Exhaust(drop bool) {
	now := q.e.lock()
	defer q.e.unlock()
	q.closing, q.exhausted = true, true
	if drop {
		q.retire(now)
	}
	q.e.dispatch(now)
	q.feeder.Signal()
	q.workers.Broadcast()
}

// Drain waits until no key is running.
func (q *Queue[K]) Drain() {
	q.e.mu.Lock()
	defer q.e.mu.Unlock()
	for q.drain && q.running > 0 {
		q.workers.Wait()
	}
}

// retire drops the waiting keys of a queue that has shut down, and lets the
// engine forget it.
func (q *Queue[K]) retire(now time.Time) {
	q.dropped = true
	for _, n := range q.keys {
		if n.line != nil {
			q.unpark(n)
		}
		if n.run == nil {
			delete(q.keys, n.key)
		}
	}
	q.settle()
	q.unlist()
	q.e.dispatch(now)
	q.unalias()
}

// unalias waits for the last item, which its reconciler may have yet to claim.
func (q *Queue[K]) unalias() {
	if q.running > 0 {
		return
	}
	for _, c := range q.aliases {
		c.queues = slices.DeleteFunc(c.queues, func(g contender) bool { return g == q })
	}
}

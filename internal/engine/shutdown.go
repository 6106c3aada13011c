package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/holdqueue"
)

// Close begins a queue's shutdown. With drain set, a following Drain waits; a later Close
// without it ends that wait.
func (q *Queue[K]) Close(drain bool) {
	now := q.e.lock()
	defer q.e.unlock()
	q.stage = max(q.stage, closing)
	q.draining = drain
	q.holds.cancel()
	for n := range q.keys.All() {
		if r := n.Data.run; r != nil && !drain {
			r.abandoned = true
			for _, p := range r.holdings {
				p.host.resume(now)
			}
		}
	}
	q.e.needSweep()
	q.e.dispatch(now)
	q.feeder.Signal()
	q.workers.Broadcast()
}

// Exhaust says that the workqueue has shut down and is empty. With drop set, the keys that
// wait in the gate are dropped too.
func (q *Queue[K]) Exhaust(drop bool) {
	now := q.e.lock()
	defer q.e.unlock()
	q.stage = max(q.stage, exhausted)
	if drop {
		q.retire(now)
	}
	q.feeder.Signal()
	q.workers.Broadcast()
}

// Drain waits until no key is running.
func (q *Queue[K]) Drain() {
	q.e.mu.Lock()
	defer q.e.mu.Unlock()
	for q.draining && q.running > 0 {
		q.workers.Wait()
	}
}

// retire drops the waiting keys of a queue that has shut down. The engine forgets the queue
// once its last attempt has ended.
func (q *Queue[K]) retire(now time.Time) {
	if q.stage == retired {
		return
	}
	q.stage = retired
	for n := range q.keys.All() {
		if n.State() != holdqueue.Running {
			q.remove(n)
		}
	}
	if q.running == 0 {
		q.detach(now)
	}
	q.e.ready.Set(&q.contender, false)
	q.feeder.Signal()
	q.e.dispatch(now)
}

// sweep implements member. It retires a queue whose workers have left without its backlog.
func (q *Queue[K]) sweep(now time.Time) (more bool) {
	if q.stage == serving {
		return false
	}
	if q.deserted {
		q.retire(now)
	}
	q.deserted = q.running == 0 && q.vacant == 0
	return true
}

package engine

import (
	"context"
	"math/rand/v2"
	"time"
)

// Door is the gate in front of a reconciler. A key that a [Queue] has admitted
// walks through. Any other waits in place for the cap, the pause and the global
// rate, and is told to come back later if its upstream is far from ready.
type Door[K comparable] struct {
	gate[K]
	names   []*controller // whose queues it claims from
	callers int           // the most that have been here at once, taken to be the workers
}

// Pass is an item that a [Door] has let in.
type Pass[K comparable] struct {
	a     *Admission // nil inside an item that is already admitted
	queue *Queue[K]  // that admitted the item, if one did
	past  *entry[K]
	again bool // whether an earlier pass has the admission as its context
}

// Context returns the context to give to the reconciler, in place of ctx.
func (p Pass[K]) Context(ctx context.Context) context.Context {
	if p.a == nil {
		return ctx
	} else if p.again {
		return &Call{Context: ctx, a: p.a}
	}
	return p.a
}

// Requeue is the delay that stands for "held" when a queue has the retry in hand.
const Requeue = time.Second + time.Nanosecond

// NewDoor returns a gate for the named controller's reconciler. If that has a door
// already, pass it as inner.
func NewDoor[K comparable](e *Engine, name string, hooks Hooks[K], inner *Door[K]) *Door[K] {
	d := &Door[K]{}
	d.init(e, name, hooks, host[K]{idle: d.idle, started: d.started, sendsAway: true})
	if d.names = []*controller{d.ctl}; inner != nil && inner.e == e {
		d.names = append(d.names, inner.names...)
	}
	return d
}

func (d *Door[K]) idle() int {
	d.callers = max(d.callers, d.ctl.running+max(d.waiting, 1))
	return d.callers - d.ctl.running
}

func (d *Door[K]) started(n *entry[K]) {
	if d.keys[n.key] == n {
		d.forget(n)
	}
	close(n.run.ready)
}

// Enter admits a key, or returns the delay after which to try again. After an
// admission the caller must call Leave, or Abandon.
func (d *Door[K]) Enter(ctx context.Context, key K) (p Pass[K], retry time.Duration) {
	outer, _ := d.e.scope(ctx)
	urgent := d.isUrgent(key)
	d.e.mu.Lock()
	if outer == nil && len(d.keys) == 0 && len(d.names) == 1 && d.ctl.walkIn() {
		a := &Admission{Context: ctx, e: d.e, ctl: d.ctl, started: d.e.seen}
		d.e.mu.Unlock()
		return Pass[K]{a: a}, 0
	}
	defer d.e.unlock()
	if outer != nil && outer.ctl != nil && !outer.ended {
		return p, 0
	}
	if p = d.claim(ctx, key); p.a != nil {
		return p, 0
	}
	now := d.e.now()
	d.e.dropOldStrays(now)
	return d.wait(ctx, key, urgent, now)
}

// claim takes over the admission that the key got in a queue, if it did.
func (d *Door[K]) claim(ctx context.Context, key K) (p Pass[K]) {
	for _, c := range d.names {
		for _, g := range c.queues {
			q, ok := g.(*Queue[K])
			if !ok {
				continue
			}
			switch a := q.admission(key); {
			case a == nil:
			case !a.claimed:
				a.Context, a.claimed = ctx, true
				return Pass[K]{a: a, queue: q}
			case a.judged: // middleware calls the reconciler again, and has the slot already
				p = Pass[K]{a: a, queue: q, again: true}
			}
		}
	}
	return p
}

// wait stands in line. It is called with the lock held, and returns with it.
func (d *Door[K]) wait(ctx context.Context, key K, urgent bool, now time.Time) (Pass[K], time.Duration) {
	n := d.keys[key]
	fresh := n == nil
	if fresh || n.run != nil { // the latter if controllers share the reconciler
		n = &entry[K]{key: key, since: now, due: now}
	}
	if fresh {
		d.keep(n, now)
	}
	// One worker at most waits on a named upstream, so that the rest stay free.
	crowded := n.on != nil && d.held[n.on] != nil
	n.urgent, n.run = urgent, &run{ready: make(chan struct{})}
	d.park(n, now)
	d.e.dispatch(now)

	for limit := now.Add(patience); n.run.a == nil; limit = now {
		at := d.heldUntil(n, now)
		if ctx.Err() != nil || at.After(limit) || crowded && at.After(now) {
			d.unpark(n)
			d.settle()
			n.run = nil
			if fresh && at.After(now) {
				d.notify(n, d.ctl.governor(), now)
			}
			d.e.dispatch(now)
			return Pass[K]{}, d.comeBack(n, now)
		}
		ready := n.run.ready
		d.e.unlock()
		await(ctx, ready)
		now = d.e.lock()
	}
	a := n.run.a
	a.Context, n.run = ctx, nil
	return Pass[K]{a: a, past: n}, 0
}

func await(ctx context.Context, ready <-chan struct{}) {
	t := time.NewTimer(patience)
	defer t.Stop()
	select {
	case <-ready:
	case <-t.C:
	case <-ctx.Done():
	}
}

// heldUntil returns when the key's rest and its upstreams let it start.
func (d *Door[K]) heldUntil(n *entry[K], now time.Time) time.Time {
	if n.urgent {
		return time.Time{}
	}
	return latest(n.due, latest(n.on.needed().expectAt(now), d.ctl.governor().expectAt(now)))
}

// comeBack returns the delay for a key that is sent away. There is no line to
// keep them in order, so the keys are spread out to return a few times faster
// than the upstream takes them.
func (d *Door[K]) comeBack(n *entry[K], now time.Time) time.Duration {
	const shortest, longest = 10 * time.Millisecond, 30 * time.Second
	gap := 100 * time.Millisecond
	for _, u := range [...]*upstream{d.ctl.governor(), n.on} {
		if u != nil && u.qps(now) > 0 {
			gap = time.Duration(min(1/u.qps(now), longest.Seconds()) * float64(time.Second))
		}
	}
	// The rate may soon be far higher, so a key that has not waited long stays near.
	keys := time.Duration(len(d.keys))
	spread := min(gap*keys/2, max(keys*3*time.Millisecond, now.Sub(n.since)/10), longest)
	if n.past != nil && n.past.marked && !n.past.alone() {
		spread = 0 // nothing is learned from its refusal until it is back
	}
	n.due = latest(n.due, now)
	// An update can end a long hold, and has no other way to bring the key back.
	const recheck = 5 * time.Minute
	return min(max(latest(d.heldUntil(n, now), now).Sub(now), shortest), recheck) + rand.N(spread+1)
}

// Leave ends an item with its result. final says that the caller will not retry
// whatever happens. A delay means that err, if any, was only a refusal, and
// that the key has to be requeued after that delay.
func (d *Door[K]) Leave(p Pass[K], key K, err error, final bool) (retry time.Duration) {
	if err == nil && p.a != nil && p.queue == nil && d.ctl.walkOut(p.a) {
		return 0
	}
	if p.queue != nil && p.queue.Report(key, err, final) {
		return Requeue
	}
	if p.a == nil || p.queue != nil {
		return 0
	}
	sig := d.e.Classify(err)
	now := d.e.lock()
	defer d.e.unlock()
	defer d.e.dispatch(now)
	held := p.a.judge(now, sig)
	d.release(p.a, now)
	if !held || final {
		return 0
	}
	n := p.past
	if n == nil {
		n = &entry[K]{key: key}
	}
	d.carry(n, p.a, now)
	if d.keys[key] == nil {
		d.keep(n, now)
	}
	if err != nil && (!sig.Throttled || sig.Mixed) {
		return 0
	}
	return d.comeBack(n, now)
}

// Abandon ends an item that has panicked.
func (d *Door[K]) Abandon(p Pass[K]) {
	if p.a == nil || p.queue != nil {
		return
	}
	now := d.e.lock()
	defer d.e.unlock()
	if !p.a.ended {
		d.release(p.a, now)
		d.e.dispatch(now)
	}
}

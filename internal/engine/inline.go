package engine

import (
	"context"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/holdqueue"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

const (
	// Requeue is the delay that stands for "held" when a queue has the retry in hand.
	Requeue = time.Second + time.Nanosecond
	// A key that is sent away returns after at least shortestAway. Nothing can call it back if
	// its wait gets shorter, so it also returns after a share of the time that it has waited,
	// within the other two bounds.
	shortestAway, firstRecheck, lastRecheck = 10 * time.Millisecond, 3 * time.Second, time.Minute
	// A key that returns early has had an event. One that is more than punctual late may have
	// had one while it waited for a worker.
	punctual = 20 * time.Millisecond
	// eventBurst is how long after one key's event the others are suspected of having had one too.
	eventBurst = time.Second
	// overdue is how long after its time a key that has not come back is forgotten.
	overdue = 10 * time.Minute
)

// Inline is the gate in front of a reconciler. A key that a [Queue] has started goes straight
// through. Any other waits in place for the cap, the pause and the global rate, and is told
// to come back later if its upstream is far from ready.
type Inline[K comparable] struct {
	gate[K]
	feeds   []*Feeds[K] // the queues that are known to be in front of it
	names   []string    // under which any other may be
	callers int         // the most that have been here at once, taken to be the workers
	earlyAt time.Time   // when a key last came back before its time
}

// Feeds is the queues that were made for one reconciler. The zero value has none.
type Feeds[K comparable] struct{ queues []*Queue[K] }

// Add adds a queue, and forgets those that have shut down.
func (f *Feeds[K]) Add(q *Queue[K]) {
	q.e.mu.Lock()
	defer q.e.mu.Unlock()
	f.queues = append(slices.DeleteFunc(f.queues, func(q *Queue[K]) bool { return q.stage > serving && q.running == 0 && q.vacant == 0 }), q)
}

// NewInline returns a gate for the named controller's reconciler. feeds may be nil. If the
// reconciler has a gate already, pass that as inner.
func NewInline[K comparable](e *Engine, name string, hooks Hooks[K], feeds *Feeds[K], inner *Inline[K]) *Inline[K] {
	g := &Inline[K]{}
	g.idle = func() int { return max(g.callers-g.ctl.running, 1) }
	g.started = func(n *entry[K]) { close(n.Data.run.ready) }
	g.init(e, name, hooks, g)
	g.names = []string{g.ctl.name}
	if feeds != nil {
		g.feeds = append(g.feeds, feeds)
	}
	if inner != nil && inner.e == e {
		g.feeds = append(g.feeds, inner.feeds...)
		g.names = append(g.names, inner.names...)
	}
	return g
}

// Pass is a key that an [Inline] has let in.
type Pass[K comparable] struct {
	// Context is the one to give to the reconciler.
	Context context.Context

	attempt *Attempt  // nil inside work that is admitted already
	queued  *run      // set if a queue started the attempt
	entry   *entry[K] // set if the key waited here
}

// Enter admits a key, or returns the delay after which to try again. After an admission the
// caller must call Leave, or Abandon. sameWork reports whether two contexts are of one
// reconcile, and not of a reconcile and a controller that it has started.
func (g *Inline[K]) Enter(ctx context.Context, key K, sameWork func(a, b context.Context) bool) (p Pass[K], retry time.Duration) {
	if outer := scopeOf(ctx, g.e).attempt; outer != nil && outer.key != 0 && g.inside(ctx, outer, sameWork) {
		return Pass[K]{Context: ctx}, 0
	}
	if len(g.feeds) > 0 {
		g.e.mu.Lock()
		p = g.claim(ctx, key)
		g.e.mu.Unlock()
		if p.attempt != nil {
			return p, 0
		}
	}
	v := g.describe(key, 0)
	now := g.e.lock()
	defer g.e.unlock()
	g.attach(now)
	g.e.needSweep()
	if p = g.claim(ctx, key); p.attempt != nil {
		return p, 0
	}
	if g.keys.Len() == 0 && g.ctl.unthrottled() {
		g.callers = max(g.callers, g.ctl.running+1)
		a := new(Attempt)
		*a = v.attempt(ctx)
		a.begin(now, g.ctl)
		return Pass[K]{Context: a, attempt: a}, 0
	}
	return g.await(ctx, v, now)
}

// inside reports whether ctx is that of an attempt which is running this same work.
func (g *Inline[K]) inside(ctx context.Context, outer *Attempt, sameWork func(a, b context.Context) bool) bool {
	g.e.mu.Lock()
	live, its := outer.phase != ended, outer.context()
	g.e.mu.Unlock()
	return live && sameWork(ctx, its)
}

// claim takes over the attempt that a queue has started for the key, if one has.
func (g *Inline[K]) claim(ctx context.Context, key K) Pass[K] {
	var found *run
	consider := func(q *Queue[K], known bool) {
		// An attempt that is claimed already may be this caller's, if middleware calls it again.
		if r := q.runOf(key); r != nil && (!r.claimed || found == nil && (known || r.phase == reported)) {
			found = r
		}
	}
	for _, f := range g.feeds {
		for _, q := range f.queues {
			consider(q, true)
		}
	}
	if found == nil {
		g.queuesByName(func(q *Queue[K]) { consider(q, false) })
	}
	if found == nil {
		return Pass[K]{}
	}
	found.claimed = true
	found.linked = ctx
	return Pass[K]{Context: &link{Context: ctx, attempt: &found.Attempt}, attempt: &found.Attempt, queued: found}
}

// queuesByName visits the queues that were wrapped apart from the reconciler, under its name.
func (g *Inline[K]) queuesByName(visit func(*Queue[K])) {
	for _, name := range g.names {
		c := g.ctl
		if name != c.name {
			c = g.e.controllers[name]
		}
		if c == nil {
			continue
		}
		for m := range c.gates {
			if q, ok := m.(*Queue[K]); ok {
				visit(q)
			}
		}
		for m := range c.aliased {
			if q, ok := m.(*Queue[K]); ok {
				visit(q)
			}
		}
	}
}

// await waits in place for a key to start, or sends it away. It releases the lock meanwhile.
func (g *Inline[K]) await(ctx context.Context, v arrival[K], now time.Time) (Pass[K], time.Duration) {
	n := g.keys.Get(v.key)
	fresh := n == nil || n.Data.run != nil // the latter if controllers share the reconciler
	if fresh {
		n = g.add(v, now)
	} else if v.urgent || g.hadEvent(n, now) {
		g.event(n, v, now)
	}
	// One worker at most waits for what other keys may not need, so that the rest stay free.
	crowded := g.keys.Waiting() > 0 && !g.waitsLikeAll(n, now)
	g.callers = max(g.callers, g.ctl.running+g.keys.Waiting()+1)
	r := &run{ready: make(chan struct{})}
	n.Data.run = r
	g.enqueue(n, now)
	g.e.dispatch(now)

	// Only the first round waits for an upstream. Later ones wait for the cap, the pause or the rate.
	cancelled := false
	for limit := now.Add(patience); n.State() != holdqueue.Running; limit = now {
		at, _ := g.expect(n, now)
		if cancelled || at.After(limit) || crowded && at.After(now) {
			n.Data.run = nil
			if fresh {
				g.notifyArrival(n, now)
			}
			return Pass[K]{}, g.sendAway(n, now)
		}
		g.e.unlock()
		timeout := time.NewTimer(patience)
		select {
		case <-r.ready:
		case <-timeout.C:
		case <-ctx.Done():
		}
		timeout.Stop()
		cancelled = ctx.Err() != nil
		now = g.e.lock()
	}
	r.Context = ctx
	return Pass[K]{Context: &r.Attempt, attempt: &r.Attempt, entry: n}, 0
}

// hadEvent reports whether a key that was sent away may have come back because of an event. While
// other keys have events, even a key that is on time may have had one and waited for a worker.
func (g *Inline[K]) hadEvent(n *entry[K], now time.Time) bool {
	late := now.Sub(g.keys.Due(n))
	if late < 0 {
		g.earlyAt = now
		return true
	}
	mayHaveWaited := late > punctual || now.Sub(g.earlyAt) < eventBurst
	return mayHaveWaited && now.Sub(g.e.time(n.Data.ran)) > firstRecheck
}

// waitsLikeAll reports whether a key waits for nothing but what every key of the controller does.
func (g *Inline[K]) waitsLikeAll(n *entry[K], now time.Time) bool {
	p, home := n.Place(), g.ctl.boundTo()
	if p.Line.host != nil || g.wait(n, now).Hold.After(now) {
		return false
	}
	if home == nil {
		return true
	}
	_, alone := home.Tenant(p.Tenant)
	return !alone
}

// sendAway releases a key, and returns the delay after which it is to come back. There is no
// line to keep such keys in order, so they are spread out to return a few times faster than
// the upstream takes them.
func (g *Inline[K]) sendAway(n *entry[K], now time.Time) time.Duration {
	const perKey, usualGap = 3 * time.Millisecond, 100 * time.Millisecond
	at, h := g.expect(n, now)
	gap := usualGap
	if h != nil && h.QPS(now) > 0 {
		gap = min(times.Seconds(1/h.QPS(now)), lastRecheck)
	}
	keys, age := time.Duration(g.keys.Len()), now.Sub(g.e.time(n.Data.since))
	// The rate may soon be far higher, so a key that has not waited long stays near.
	spread := min(gap*keys/2, max(keys*perKey, age/10), lastRecheck/2)
	delay := min(max(at.Sub(now), shortestAway), max(firstRecheck, age/4), lastRecheck)
	if h != nil {
		delay += time.Duration(g.e.random.Int64N(int64(spread) + 1))
	}
	g.keys.Release(n, n.Place(), now.Add(delay))
	if g.keys.Get(n.Key) != n {
		g.remove(n)
	}
	return delay
}

// Leave ends an attempt with its result. terminal says that the caller will not retry err. A
// delay means that err, if any, was only a refusal, and that the key has to be requeued after it.
func (g *Inline[K]) Leave(p Pass[K], key K, err error, terminal bool) (retry time.Duration, handled bool) {
	a := p.attempt
	if a == nil {
		return 0, false
	}
	res := result{Signal: g.e.Classify(err), failed: err != nil, terminal: terminal}
	now := g.e.lock()
	defer g.e.unlock()
	defer g.e.dispatch(now)
	switch {
	case a.phase == ended:
		// Two queues had the key running, and this was the other's attempt. What it met is lost.
		return Requeue, err == nil
	case p.queued != nil:
		v := p.queued.conclude(now, res)
		return Requeue, v.handled
	}
	v, n := a.report(now, res), p.entry
	if n == nil && v.wait != nil {
		n = g.add(arrival[K]{key: key, tenant: a.tenant, urgent: a.urgent}, now)
	}
	if n == nil {
		a.end(now)
		return 0, false
	}
	n.Data.run = nil
	g.finish(n, a, now)
	if v.wait == nil {
		g.remove(n)
		return 0, false
	}
	g.hold(n, *v.wait, now)
	return g.sendAway(n, now), v.retry
}

// Abandon ends an attempt that has panicked.
func (g *Inline[K]) Abandon(p Pass[K]) {
	if p.attempt == nil || p.queued != nil {
		return
	}
	now := g.e.lock()
	defer g.e.unlock()
	if p.attempt.phase != ended {
		p.attempt.end(now)
		if p.entry != nil {
			g.remove(p.entry)
		}
		g.e.dispatch(now)
	}
}

// sweep implements member. It forgets the keys that were to come back and did not.
func (g *Inline[K]) sweep(now time.Time) (more bool) {
	for n := range g.keys.All() {
		if n.State() == holdqueue.Released && now.Sub(g.keys.Due(n)) > overdue {
			g.remove(n)
		}
	}
	if g.keys.Len() == 0 && g.keys.Waiting() == 0 {
		used := g.ctl.used
		g.detach(now)
		g.ctl.used = used
	}
	return true
}

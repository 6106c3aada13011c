package engine

import (
	"container/list"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// abandoned is how long a key is remembered whose return is up to its controller. That is longer than
// controller-runtime's longest backoff.
const abandoned = 30 * time.Minute

// keyState passes from a waiting key to its attempt, and back if the key has to wait again.
type keyState struct {
	tenant   string
	priority int
	history  *history  // nil unless its last attempt has to be repeated
	since    time.Time // when it began to wait, or zero
	reason   Reason    // what it waited for last
	event    bool      // whether an event has come while it waited
	turn     *visit    // the turn that it was given, if any
}

// An entry is a key that waits without a worker. It is parked in an upstream's line, or has an alarm
// set, or both. Either way it comes back through the workqueue.
type entry struct {
	keyState
	id    keyID
	place upstream.Key
	host  *host // what it waits for, or nil
	kind  upstream.Kind
	alarm alarm
	until time.Time // when it is due, unless it is parked
	added bool      // whether it is on its way through the workqueue
	polls time.Time // without a queue: when its controller hands it over again

	list    *list.List
	element *list.Element
}

// keyID is a key of any type.
type keyID interface {
	add(priority int) // to the workqueue
	forget()
	String() string
}

func (k *entry) moveTo(l *list.List) {
	if k.list == l {
		return
	}
	if k.list != nil {
		k.list.Remove(k.element)
	}
	if k.list = l; l != nil {
		k.element = l.PushBack(k)
	}
}

// A hold is why a key cannot start.
type hold struct {
	reason Reason
	expectation
	parks bool      // whether it has to wait for a turn
	until time.Time // when to look at it again in any case, or zero
}

// obstacle returns what keeps a key from starting. It has no reason if nothing does, and the attempt
// is then marked as cleared if it starts in spite of its upstream.
func (c *controller) obstacle(now time.Time, a *Attempt) hold {
	if now.Before(a.notBefore) {
		return hold{reason: a.notBeforeReason, until: a.notBefore}
	}
	if a.cleared = a.turn != nil; a.cleared {
		return hold{}
	}
	h := c.backoff(now, a)
	if h.reason == "" {
		h = c.line(now, a)
	}
	switch {
	case h.reason == "":
		return h
	case a.urgent && (a.event || a.history == nil):
	case a.event && c.waitsLong(now, a, h):
	default:
		return h
	}
	// The object may have been deleted or pointed elsewhere, and a guard holds the call back if not.
	if at := a.history.eventAt(); now.Before(at) {
		if h.until.IsZero() || at.Before(h.until) {
			h.until = at
		}
		return h
	}
	a.cleared = true
	return hold{}
}

// backoff returns the wait of a key that was refused. An event cuts it short, but not a Retry-After.
func (c *controller) backoff(now time.Time, a *Attempt) hold {
	past := a.history
	if past == nil {
		return hold{}
	}
	until := past.backoffEnds
	if a.event {
		until = upstream.Earlier(until, past.eventAt())
	}
	if until = upstream.Later(until, past.retryAt(c.e.Settings())); !until.After(now) {
		return hold{}
	}
	return hold{reason: ReasonBackoff, expectation: expectation{host: c.e.hosts[past.route.host], kind: past.route.kind}, until: until}
}

// line returns the first of a key's expected upstreams that is not free for it.
func (c *controller) line(now time.Time, a *Attempt) hold {
	a.expects = c.expected(now, a, a.room[:0])
	for _, x := range a.expects {
		id := upstream.Tenant{Name: a.tenant, Kind: x.kind}
		// Keys that poll, or wait in place, are in no line, and a newcomer must not pass them.
		others := x.host.turns.Len() > 0 || !c.gate.hasQueue() && x.host.keys > 0
		if !x.host.Admits(now, id, a.history.fresh() && !others) {
			return hold{reason: ReasonUpstream, expectation: x, parks: true}
		}
	}
	return hold{}
}

// waitsLong reports whether a key whose calls are guarded would wait longer than a call does.
func (c *controller) waitsLong(now time.Time, a *Attempt, h hold) bool {
	if h.host == nil || !h.host.guarded || a.history != nil && !a.history.guarded {
		return false
	}
	turn := h.host.TurnAt(now, upstream.Tenant{Name: a.tenant, Kind: h.kind}, h.host.Parked())
	return upstream.Later(turn, h.until).Sub(now) > patience
}

// wait makes a key wait. Without a queue to add it to, wait returns how long its controller should.
func (c *controller) wait(now time.Time, k *entry, h hold) (retry time.Duration) {
	c.leave(k)
	k.host, k.kind, k.reason, k.until = h.host, h.kind, h.reason, h.until
	if k.since.IsZero() {
		k.since = now
	}
	if h.host != nil {
		h.host.countWaiting(k.tenant, 1)
	}
	switch past := k.history; {
	case past != nil && (past.alone || past.retryAfter > 0 && h.host != nil && h.host.state != status.Open):
		k.moveTo(&c.alone)
	case h.guessed:
		k.moveTo(&c.guessed)
	default:
		k.moveTo(&c.others)
	}
	if !c.gate.hasQueue() {
		return c.poll(now, k, h)
	}
	if !h.until.IsZero() {
		k.alarm.set(c.e, h.until, func(time.Time) { c.requeue(k) })
	}
	if h.parks {
		c.park(now, k, h)
	}
	return 0
}

func (c *controller) park(now time.Time, k *entry, h hold) {
	id := upstream.Tenant{Name: k.tenant, Kind: h.kind}
	k.place.Release = func(now time.Time) {
		k.turn = h.host.startKey(now, id, h.assumed)
		k.turn.lane = c.lanes[h.host]
		c.requeue(k)
	}
	h.host.Park(now, c.lane(h.host), &k.place, id, k.history.fresh(), k.priority)
	if h.guessed && h.host.Spent(now, id) {
		c.tryGuess(now)
	}
	h.host.dispatch(now)
}

// poll returns the RequeueAfter of a key that has no queue. Such keys are in no line, so they are
// spread over the time that they need together.
func (c *controller) poll(now time.Time, k *entry, h hold) time.Duration {
	const (
		longest = 2 * time.Minute       // so that a change of the settings is noticed
		perKey  = 10 * time.Millisecond // bounds the rate of polls
	)
	retry := h.until.Sub(now)
	if h.parks {
		id := upstream.Tenant{Name: k.tenant, Kind: h.kind}
		turn := upstream.Later(now, h.host.Ask(now, id, k.history.fresh(), h.host.keys))
		spread := h.host.TurnAt(now, id, h.host.keys).Sub(now) + h.host.SendWait(now, k.tenant, h.host.keys)
		spread = min(max(spread, time.Second), patience+time.Duration(h.host.keys)*perKey)
		retry = turn.Sub(now) + time.Duration(c.e.random.Float64()*float64(spread))
		if !h.until.IsZero() {
			retry = min(retry, h.until.Sub(now))
		}
	}
	retry = min(max(retry, time.Millisecond), longest)
	k.until = upstream.Later(now.Add(retry), h.until)
	k.polls = now.Add(retry)
	k.alarm.set(c.e, now.Add(retry+abandoned), func(time.Time) { c.remove(k) })
	return retry
}

// requeue adds a waiting key to the workqueue, where a worker finds out whether it can start.
func (c *controller) requeue(k *entry) {
	if !k.added && c.gate.hasQueue() {
		k.added = true
		c.added++
		id, priority := k.id, k.priority
		c.e.later(func() { id.add(priority) })
	}
}

// arrive notes that a worker has a key that was waiting.
func (c *controller) arrive(now time.Time, k *entry, priority int) {
	k.priority = max(k.priority, priority)
	if c.gate.hasQueue() {
		k.event = k.event || !k.added
	} else {
		k.event = k.event || now.Before(k.polls)
	}
	if k.added {
		k.added = false
		c.added--
	}
}

// leave ends whatever wait a key is in.
func (c *controller) leave(k *entry) {
	k.alarm.stop()
	if k.place.Parked() {
		k.host.Unpark(&k.place)
		c.dropLane(k.host)
	}
	if k.host != nil {
		k.host.countWaiting(k.tenant, -1)
		k.host = nil
	}
}

func (c *controller) remove(k *entry) {
	c.leave(k)
	k.moveTo(nil)
	k.id.forget()
	if k.added {
		c.added--
	}
}

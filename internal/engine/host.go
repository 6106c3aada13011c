package engine

import (
	"strconv"
	"strings"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const (
	// maxHosts bounds the table, since hosts can come from tenants' input. Those that the
	// options name are kept beyond it.
	maxHosts = 1024
	// hostLifetime is how long a healthy upstream is remembered unused.
	hostLifetime = time.Hour
)

// host is an upstream, with whatever waits for it.
type host struct {
	*upstream.Upstream
	e    *Engine
	name string

	users    int       // waiting keys, open permits and controllers, which keep it in the table
	used     time.Time // when it was last looked up
	troubled bool      // whether it has anything for the janitor to forget

	// What the user and the other replicas were last told.
	state     upstream.State
	since     time.Time
	published time.Time

	suspended map[suspension]struct{} // lines to resume when a wait gets shorter
	lineUntil time.Time               // when the latest of them is due to try again
	// unneeded says that a key left its token unused, as when a cache has filled. The
	// waiting keys then start with none, until one of them calls.
	unneeded bool

	calls      waitingCalls
	holdings   []*holding // permits that a call with no context may be part of
	heldBackAt time.Time  // when a call was last refused without being sent
}

// suspension is a line of one gate.
type suspension struct {
	gate  member
	route route
}

// host returns the host of that name, which it creates if need be.
func (e *Engine) host(name string, now time.Time) *host {
	h := e.hosts[name]
	if h == nil {
		name = names.Upstream(name)
		h = e.hosts[name]
	}
	if h == nil {
		h = &host{e: e, name: strings.Clone(name), state: upstream.Healthy}
		h.Upstream = upstream.New(now, e.Settings().upstream(name), e.random)
		h.calls.alarm.ring = h.serveCalls
		// If every host in the table is in use, the new one serves its caller and is then forgotten.
		if len(e.hosts) < maxHosts || e.evict() || e.Settings().names(name) {
			e.hosts[h.name] = h
		}
	}
	h.used = now
	return h
}

// release takes back one of the host's users. Without any, the host can expire.
func (h *host) release() {
	h.users--
	if h.users == 0 {
		h.e.needSweep()
	}
}

// evict forgets the host that will be missed least, and reports whether there was one.
func (e *Engine) evict() bool {
	var victim *host
	for _, h := range e.hosts {
		switch {
		case h.users > 0 || h.HasCeiling():
		case victim == nil, victim.troubled && !h.troubled:
			victim = h
		case victim.troubled == h.troubled && h.used.Before(victim.used):
			victim = h
		}
	}
	if victim != nil {
		delete(e.hosts, victim.name)
	}
	return victim != nil
}

// expire reports whether the host will have more to forget.
func (h *host) expire(now time.Time) (more bool) {
	if h.troubled {
		h.troubled = h.Expire(now)
		h.changed(now)
	}
	forgettable := h.users == 0 && !h.HasCeiling()
	if forgettable && !h.troubled && now.Sub(h.used) > hostLifetime {
		delete(h.e.hosts, h.name)
		return false
	}
	return h.troubled || forgettable
}

// trouble notes that the upstream has been told of something that it will have to forget.
func (h *host) trouble() {
	h.troubled = true
	h.e.needSweep()
}

// changed passes on what follows from a change to the upstream. The caller then dispatches.
func (h *host) changed(now time.Time) {
	if h.Eased() {
		h.resume(now)
	}
	if !h.troubled && h.state == upstream.Healthy {
		return
	}
	for _, tenant := range h.Isolated() {
		h.e.info("A tenant is refused while others are served, and backs off alone", "upstream", h.name, "tenant", names.Clean(tenant))
	}
	if at := h.News().At; !at.IsZero() && !at.Equal(h.published) {
		h.published = at
		h.e.signalNews()
	}
	if state := h.State(now); state != h.state {
		h.state = state
		h.since = now
		h.announce(h.status(now))
	}
}

// resume has everything that waits for the host ask again.
func (h *host) resume(now time.Time) {
	for s := range h.suspended {
		s.gate.resume(s.route)
	}
	h.suspended = nil
	if len(h.calls.list) > 0 {
		h.e.setAlarm(&h.calls.alarm, now)
	}
}

// suspend notes that a line waits for the host until the given time.
func (h *host) suspend(s suspension, until time.Time) {
	if h.suspended == nil {
		h.suspended = map[suspension]struct{}{}
	}
	h.suspended[s] = struct{}{}
	h.lineUntil = until
}

// hasLine reports whether keys wait for the host's next token.
func (h *host) hasLine(now time.Time) bool { return len(h.suspended) > 0 && !h.lineUntil.Before(now) }

// holdsBack reports whether the host can have caused a RefusedError lately.
func (h *host) holdsBack(now time.Time) bool {
	return h != nil && (now.Sub(h.heldBackAt) < time.Minute || h.Status(now).Until.After(now))
}

var announcements = map[upstream.State]string{
	upstream.Healthy: "Upstream is healthy again",
	upstream.Limited: "Upstream is being paced",
	upstream.Open:    "Upstream is refusing, so its work is on hold",
}

// announce logs a change of state and tells the user.
func (h *host) announce(s UpstreamStatus) {
	e := h.e
	switch message := announcements[s.State]; {
	case s.State == upstream.Open:
		e.info(message, "upstream", s.Name, "state", string(s.State), "until", s.Until)
	case s.QuotaSpent:
		e.info("Upstream says that a quota is spent, so calls that need it are on hold", "upstream", s.Name, "state", string(s.State), "until", s.Until)
	case s.QPS > 0:
		e.info(message, "upstream", s.Name, "state", string(s.State), "qps", rounded(s.QPS))
	default:
		e.info(message, "upstream", s.Name, "state", string(s.State))
	}
	if e.onChange != nil {
		e.changes.send(e, func() { e.onChange(s) })
	}
}

// rounded keeps three digits, which is all that a reader of a log wants.
func rounded(f float64) float64 {
	f, _ = strconv.ParseFloat(strconv.FormatFloat(f, 'g', 3, 64), 64)
	return f
}

// Reset makes the engine forget the named upstream's holds and learned rates. It reports
// whether there is such an upstream.
func (e *Engine) Reset(name string) bool {
	now := e.lock()
	defer e.unlock()
	h := e.hosts[names.Upstream(name)]
	if h == nil {
		return false
	}
	e.info("Forgetting an upstream's holds and learned rate, as asked", "upstream", h.name)
	h.Reset(now)
	h.trouble()
	h.changed(now)
	for _, c := range e.controllers {
		for g := range c.gates {
			g.reconsider(now, h)
		}
	}
	e.dispatch(now)
	return true
}

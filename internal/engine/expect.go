package engine

import (
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const (
	// severalAttempts in a row have to call an upstream before all keys of the controller are expected to.
	severalAttempts = 8
	// maxStreaks is the number of upstreams that are tracked for each controller.
	maxStreaks = 4
	// boundFor is how long after a refusal that no guard saw the controller's keys are still expected
	// to call that upstream, if it is healthy again.
	boundFor = 15 * time.Minute
)

// A route is an upstream's name and a kind of request to it. The zero value is none.
type route struct {
	host string
	kind upstream.Kind
}

// callPattern is what a controller's attempts have in common.
type callPattern struct {
	attempts int
	streaks  [maxStreaks]streak
	// The upstream that the last refusal counted against if no guard saw it, and when that was.
	refusedBy *host
	refusedAt time.Time
}

// A streak counts the latest attempts in a row that called an upstream, and those for one kind of work.
type streak struct {
	route
	length, sameKind int
}

// learn updates the streaks with the upstreams that an attempt needed, and returns one of them that is limited.
func (h *callPattern) learn(now time.Time, a *Attempt) (limited route) {
	before, count := h.streaks, 0
	h.attempts, h.streaks = h.attempts+1, [maxStreaks]streak{}
	for _, v := range a.visits {
		// A reconcile that succeeds in spite of a refusal does without that upstream.
		if !v.needed || v.failing && !a.failed && !a.noted || count == maxStreaks {
			continue
		}
		next := streak{route{v.host.name, v.kind}, 1, 1}
		if i := slices.IndexFunc(before[:], func(b streak) bool { return b.host == next.host }); i >= 0 {
			next.length += before[i].length
			if before[i].kind == next.kind {
				next.sameKind += before[i].sameKind
			} else if before[i].sameKind >= min(severalAttempts, h.attempts-1) {
				a.c.reconsider(before[i].route)
			}
		}
		h.streaks[count], count = next, count+1
		if v.host.Limited(now) {
			limited = next.route
		}
	}
	return limited
}

// reconsider requeues the newest keys that were parked on the guess that they make one kind of request,
// once the controller has made another kind. Otherwise reads would wait behind writes that are refused.
func (c *controller) reconsider(guess route) {
	const most = 256
	for element, n := c.held.Back(), 0; element != nil && n < most; element, n = element.Prev(), n+1 {
		if a := element.Value.(*Attempt); a.past.tries == 0 && a.hold.tenant.Kind == guess.kind && guess.kind != (upstream.Kind{}) {
			a.requeue()
		}
	}
}

// expected gives the upstreams that an attempt is expected to call, the likeliest first.
func (a *Attempt) expected(now time.Time) (routes [maxStreaks + 3]route) {
	all := append(routes[:0], a.past.route)
	if a.named == "" || a.named == a.remembered.host {
		all = append(all, a.remembered)
	}
	several := min(severalAttempts, a.c.attempts)
	for _, s := range a.c.streaks {
		if s.sameKind < several {
			s.kind = upstream.Kind{}
		}
		if s.host == a.named || a.named == "" && a.remembered.host == "" && s.length >= several {
			all = append(all, s.route)
		}
	}
	if h := a.bound(now); h != nil {
		routes[len(all)].host = h.name
	}
	return routes
}

// bound returns the upstream that the attempt is assumed to call without a guard having seen it, or nil.
// That is the one from WithUpstreamOf, or the controller's own if a ceiling or another replica limits
// it, or else the one that last refused the controller.
func (a *Attempt) bound(now time.Time) *host {
	switch c := a.c; {
	case a.named != "":
		return a.e.host(now, a.named)
	case c.own.HasCeiling() || c.own.Following():
		return c.own
	case c.refusedBy != nil && (now.Sub(c.refusedAt) < boundFor || c.refusedBy.report.State != status.Healthy):
		return c.refusedBy
	}
	return nil
}

// bind records which upstream gave a refusal that no guard saw. It does not replace an upstream that is
// still limited, as when both the API server and a registry refuse one controller.
func (h *callPattern) bind(now time.Time, to *host) {
	if h.refusedBy == nil || h.refusedBy == to || h.refusedBy.report.State == status.Healthy {
		h.refusedBy, h.refusedAt = to, now
	}
}

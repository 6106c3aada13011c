package engine

import (
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const (
	severalAttempts = 8
	maxStreaks      = 4
	// boundFor is how long a controller stays under an upstream that refused it and is free again.
	boundFor = 15 * time.Minute
)

// A route is a kind of work on a named upstream. The zero value is none.
type route struct {
	host string
	kind upstream.Kind
}

// callPattern is what a controller's attempts have in common.
type callPattern struct {
	attempts int
	streaks  [maxStreaks]streak
	// The upstream that answered for the last refusal that no guard saw, and when that was.
	refusedBy *host
	refusedAt time.Time
}

// A streak counts the latest attempts in a row that called an upstream, and those for one kind of work.
type streak struct {
	route
	length, sameKind int
}

// learn takes the upstreams that guards saw an attempt need, and returns one of them that is limited.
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

// reconsider has the newest keys looked at again that wait in a tenant's line for one kind of work, when
// the controller turns out to do another too. Otherwise reads would wait behind writes that are refused.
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

// bound returns the upstream that answers for the attempt though no guard says so, or nil. That is the
// one that the user has named, or one that has refused the controller or is limited by a setting or by another replica.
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

// bind notes a refusal that no guard saw. One from the API server does not free the controller from
// another upstream that is limited, nor the other way round.
func (h *callPattern) bind(now time.Time, to *host) {
	if h.refusedBy == nil || h.refusedBy == to || h.refusedBy.report.State == status.Healthy {
		h.refusedBy, h.refusedAt = to, now
	}
}

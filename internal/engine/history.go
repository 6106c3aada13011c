package engine

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

const (
	// A key is on its own once its doubt reaches aloneDoubt.
	aloneDoubt = 2
	// briefSpell is the longest closure after which others' success still says
	// much about a key. After a longer one, the upstream has simply changed.
	briefSpell = 5 * time.Second

	minBackoff = 2 * time.Second
	maxBackoff = 5 * time.Minute
)

// history is what is known of a key from its first refusal until it succeeds.
// It tells a key that is itself the trouble from an upstream that is.
type history struct {
	u         *upstream // where it was last refused
	refusedAt time.Time
	hint      time.Duration
	mark      pacing.Mark // of an isolated refusal, which the key's success confirms
	waited    []*upstream // where it has had its turn, and need not queue again

	refusals  int32
	doubt     int8
	backoffs  int8 // refusals since it was left on its own
	marked    bool
	announced bool
}

func (h *history) alone() bool { return h != nil && h.doubt >= aloneDoubt }

// suspect adds a real refusal to the key's history, and reports whether the key
// and not the upstream answers for it: it was refused before, and others have
// been served since.
func (a *Admission) suspect(u *upstream, now time.Time, hint time.Duration) bool {
	if a.past == nil {
		a.past = &history{}
	}
	h := a.past
	switch {
	case h.u != u:
		*h = history{u: u, waited: h.waited}
	case h.alone() || u.servedAt.Before(h.refusedAt):
	case hint > 0 || u.recoveredAt.After(h.refusedAt) || u.share.Active(now) && !h.marked:
		h.doubt++
	default:
		h.doubt += aloneDoubt
	}
	h.refusals++
	h.refusedAt, h.hint, h.marked = now, hint, false
	if h.alone() {
		h.backoffs = min(h.backoffs+1, 10)
	}
	return h.alone()
}

// acquit ends the history of a key that was not refused this time. So its
// earlier refusal was the upstream's limit, and can be learned from.
func (a *Admission) acquit(now time.Time) {
	if a.past != nil {
		a.confirm(a.past.u, now)
	}
	a.past = nil
}

// confirm learns from the key's earlier refusal by u, which has now served it.
func (a *Admission) confirm(u *upstream, now time.Time) {
	if h := a.past; h != nil && h.marked && h.u == u {
		h.marked = false
		u.teach(now, h.mark)
	}
}

// rest returns how long a key that was just held stays out of its line.
func (a *Admission) rest(now time.Time) time.Duration {
	s, h := a.e.Settings(), a.past
	shortest := s.Breaker.MinCooldown
	if h == nil || h.u == nil || h.refusedAt.Before(a.started) {
		// Held back, not refused: its line is all it has to wait in, unless the
		// upstream is unknown or has no turn to wait for.
		if a.heldOn.readyAt(now).After(now) {
			return 0
		}
		return shortest
	}
	hint := min(h.hint, s.Breaker.MaxRetryAfter)
	switch {
	case h.alone():
		return max(hint, backoff(max(minBackoff, shortest), 2*int(h.backoffs-1)))
	case s.BreakerDisabled:
		return max(hint, backoff(shortest, int(h.refusals-1)))
	case !h.u.closed(now), h.u.state == Limited && hint == 0:
		return 0
	}
	return max(hint, shortest)
}

func backoff(first time.Duration, doublings int) time.Duration {
	longest := max(first, maxBackoff)
	d := first
	for ; doublings > 0 && d < longest; doublings-- {
		d *= 2
	}
	d = min(d, longest)
	return d + rand.N(d/4+1)
}

// hadTurn records that the key was let out of u's line. A key that needs
// several upstreams would otherwise be sent from one line to the next for ever.
func (h *history) hadTurn(u *upstream) {
	const most = 8
	if !h.hasHadTurn(u) && len(h.waited) < most {
		h.waited = append(h.waited, u)
	}
}

func (h *history) hasHadTurn(u *upstream) bool {
	return h != nil && slices.Contains(h.waited, u)
}

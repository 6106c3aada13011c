package engine

import (
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// maxStrays is more than the workers that can be refused in the same moment.
const maxStrays = 256

// stray is a refusal of a call that had no context to say whose it was. It has
// been counted. The next outer guard to fail with a throttling error claims it,
// and so learns the upstream and does not count it again.
type stray struct {
	u        *upstream
	at       time.Time
	level    level
	hint     time.Duration
	mark     pacing.Mark
	isolated bool
	// secondhand marks another caller's refusal, which says nothing of the key.
	secondhand bool
	// open marks one that is not yet held against the upstream, and its call's start.
	open    bool
	started time.Time
}

// awaitsVerdict reports whether a refusal with no context may be that of a running
// key that would answer for it alone. It is then left open for its key to claim,
// once for each such key.
func (u *upstream) awaitsVerdict() bool {
	for _, v := range u.lenders {
		if h := v.a.past; !v.doubted && h != nil && h.u == u && (h.alone() || u.servedAt.After(h.refusedAt)) {
			v.doubted = true
			return true
		}
	}
	return false
}

func (e *Engine) addStray(s stray) {
	// An item that claims it will find out whether its key is at fault. Without
	// one, there is only the upstream to blame.
	if s.isolated && (e.slots.Used() == 0 || s.u.unclaimed) {
		s.u.teach(s.at, s.mark)
	}
	s.u.unclaimed = true
	e.pushStray(s)
}

func (e *Engine) pushStray(s stray) {
	if len(e.strays) == maxStrays {
		e.strays = slices.Delete(e.strays, 0, 1)
	}
	e.strays = append(e.strays, s)
}

// claimStray takes the latest stray that fits, and could be from inside a guard of
// the given level and start. The nearest level goes first, since one from further in
// may be about to be claimed by a guard in between.
func (e *Engine) claimStray(started time.Time, outer level, fits func(stray) bool) (stray, bool) {
	for inner := outer + 1; inner <= requestLevel; inner++ {
		for i, s := range slices.Backward(e.strays) {
			if s.at.Before(started) {
				break
			}
			if s.level == inner && fits(s) {
				e.strays = slices.Delete(e.strays, i, i+1)
				return s, true
			}
		}
	}
	return stray{}, false
}

// inherit adds a claimed stray to the key's history.
func (a *Admission) inherit(s stray, now time.Time) {
	if s.secondhand {
		return
	}
	if s.open {
		a.blame(a.visit(s.u, s.started), now, s.hint)
		return
	}
	if v := a.visiting(s.u); v != nil {
		v.restAt = now
	}
	if s.u.unclaimed = false; !a.suspect(s.u, now, s.hint) {
		a.remember(s.mark, s.isolated)
	}
}

// dropOldStrays forgets the strays that no guard is likely to claim any more.
func (e *Engine) dropOldStrays(now time.Time) {
	if n := len(e.strays); n > 0 && now.Sub(e.strays[n-1].at) > 10*time.Minute {
		e.strays = nil
	}
}

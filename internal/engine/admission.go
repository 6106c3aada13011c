package engine

import (
	"context"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// level says how far out a guard sits. An outer one contains the inner ones.
type level uint8

const (
	itemLevel    level = iota // a reconcile, or a workqueue's item
	callLevel                 // Do, or a cache's fetch
	requestLevel              // one HTTP request
)

// Admission is the permission for one piece of work to run, and the record of
// what that work met. It is also the work's context, which saves an allocation,
// and it is kept small because a context can be kept for long.
type Admission struct {
	context.Context
	e       *Engine
	ctl     *controller // nil for a call outside any item
	started time.Time
	past    *history // the key's earlier refusals, if any
	visits  []*visit

	level   level
	heldOn  *upstream // where the key has to wait, if that is known
	held    bool      // whether a refusal was noted, so that the key has to run again
	ahead   bool      // whether the key keeps its place in line
	judged  bool      // whether the item's result was reported
	ended   bool
	claimed bool // whether a reconciler wrapper has taken it over from its queue
}

// visit is an admission's dealings with one upstream.
type visit struct {
	a        *Admission
	u        *upstream
	started  time.Time
	prepaid  bool // whether it holds a turn that no call has used
	lent     bool // whether a call with no context is using its probe
	left     bool
	doubted  bool      // whether a refusal with no context was left open for it
	reported bool      // whether it has been reported as served before it ended
	busy     int       // calls under way
	lender   *visit    // that a call with no context is taken to be part of
	calls    int       // that were answered
	restAt   time.Time // after a refusal, when the admission may call again

	answeredAt time.Time
}

func (v *visit) refused() bool { return !v.restAt.IsZero() }

// scopeKey finds the innermost Admission or Call in a context.
type scopeKey struct{}

// Value implements [context.Context].
func (a *Admission) Value(key any) any {
	if key == (scopeKey{}) {
		return a
	}
	return a.Context.Value(key)
}

// scope returns the innermost admission of e in ctx, ended or not, and the call
// that ctx is inside, if any. With a nil e, any engine will do.
func (e *Engine) scope(ctx context.Context) (*Admission, *Call) {
	for {
		switch s := ctx.Value(scopeKey{}).(type) {
		case *Admission:
			if e == nil || s.e == e {
				return s, nil
			}
			ctx = s.Context
		case *Call:
			if e == nil || s.a.e == e {
				return s.a, s
			}
			ctx = s.Context
		default:
			return nil, nil
		}
	}
}

func (a *Admission) visiting(u *upstream) *visit {
	for _, v := range a.visits {
		if v.u == u {
			return v
		}
	}
	return nil
}

// visit returns the admission's visit to u. If there is none, it opens one that
// has taken nothing yet.
func (a *Admission) visit(u *upstream, started time.Time) *visit {
	if v := a.visiting(u); v != nil {
		return v
	}
	return a.open(u, started)
}

func (a *Admission) open(u *upstream, started time.Time) *visit {
	v := &visit{a: a, u: u, started: started}
	a.visits = append(a.visits, v)
	u.users++
	return v
}

// enter opens a visit with the upstream's next turn, and its probe if the
// breaker is half open.
func (a *Admission) enter(u *upstream, now time.Time) *visit {
	v := a.open(u, now)
	u.breaker.Allow(now)
	u.take(now)
	v.prepaid = true
	u.lend(v)
	return v
}

// leave closes a visit and gives the upstream its verdict.
func (a *Admission) leave(v *visit, now time.Time) {
	u := v.u
	u.users--
	v.left = true
	if i := slices.Index(u.lenders, v); i >= 0 {
		u.lenders = slices.Delete(u.lenders, i, i+1)
	}
	switch {
	case v.refused():
	case v.calls > 0 && v.lender != nil && !v.lender.left:
		v.lender.answered(now, v.calls)
	case v.calls > 0:
		u.served(now, v.started, v.calls)
	case !v.reported:
		u.breaker.Unreached(v.started)
		u.choosing = false
		if v.prepaid {
			u.refund(now)
			u.unneeded = true
		}
	}
}

// end closes every visit.
func (a *Admission) end(now time.Time) {
	for _, v := range a.visits {
		a.leave(v, now)
	}
	a.visits, a.ended = nil, true
}

// hold notes that the key has to run again, when u allows.
func (a *Admission) hold(u *upstream) {
	if !a.held || a.heldOn == nil {
		a.heldOn = u
	}
	a.held = true
}

// refuse records a real refusal in a visit.
func (a *Admission) refuse(v *visit, now time.Time, hint time.Duration) {
	v.u.refusals++
	a.blame(v, now, hint)
}

// blame decides who answers for a refusal that has been counted. The first is the
// visit's verdict.
func (a *Admission) blame(v *visit, now time.Time, hint time.Duration) {
	u, s := v.u, a.e.Settings()
	if v.refused() {
		return
	}
	v.prepaid = false
	v.restAt = now.Add(max(s.Breaker.MinCooldown, min(hint, s.Breaker.MaxRetryAfter)))
	if a.ctl == nil && u.awaitsVerdict() {
		a.e.pushStray(stray{u: u, at: now, level: a.level, hint: hint, open: true, started: v.started})
		return
	}
	fruitless := a.past != nil && u.servedAt.Before(a.past.refusedAt)
	again := fruitless && a.past.marked && u.strikes == 1
	if a.ctl != nil && a.suspect(u, now, hint) {
		u.breaker.Unreached(v.started)
		a.past.mark, a.past.marked = u.learned.Excuse(now, fruitless), u.state == Limited
		return
	}
	mark, isolated := u.refused(now, v.started, hint, again)
	if a.ctl == nil {
		a.e.addStray(stray{u: u, at: now, level: a.level, hint: hint, mark: mark, isolated: isolated})
		return
	}
	a.remember(mark, isolated)
}

// remember keeps an isolated refusal until the key shows whose fault it was.
func (a *Admission) remember(mark pacing.Mark, isolated bool) {
	h := a.past
	h.mark, h.marked = mark, isolated
	a.ahead = isolated && (h.refusals == 1 || h.u.learned.Measured()) || h.refusals == 1 && h.hint > 0
}

// note attributes a throttling error that no guard has seen in this admission.
func (a *Admission) note(now time.Time, sig breaker.Signal) {
	if a.held {
		return
	}
	if sig.Local {
		// Text can be forged. Unless it is borne out, it is an ordinary error.
		if u := a.e.upstreams[sig.Upstream]; u.holdsBack(now) {
			a.hold(u)
		}
		return
	}
	sameHint := func(s stray) bool { return sig.RetryAfter == 0 || (s.hint-sig.RetryAfter).Abs() < 2*time.Second }
	if s, ok := a.e.claimStray(a.started, itemLevel, sameHint); ok {
		a.hold(s.u)
		a.inherit(s, now)
		return
	}
	home := a.ctl.bind(now)
	a.hold(home)
	a.refuse(a.visit(home, a.started), now, sig.RetryAfter)
}

// judge takes the item's result. It reports whether the key was refused.
func (a *Admission) judge(now time.Time, sig breaker.Signal) bool {
	a.judged = true
	if sig.Throttled {
		a.note(now, sig)
	}
	if a.held {
		return true
	}
	a.acquit(now)
	// With no guard to count its calls, the item is one call to its governor.
	if home := a.ctl.governor(); home == nil {
		a.ctl.streak.see(a.started)
		a.ctl.streak.items++
	} else if v := a.visiting(home); v != nil && v.prepaid {
		v.calls, v.prepaid = 1, false
		home.learned.Served(v.started)
	}
	return false
}

// Note holds the key of the item running in ctx if err is a throttling error.
// It reports whether it did.
func Note(ctx context.Context, err error) bool {
	a, _ := (*Engine)(nil).scope(ctx)
	if a == nil || a.ctl == nil {
		return false
	}
	sig := a.e.Classify(err)
	if !sig.Throttled {
		return false
	}
	now := a.e.lock()
	defer a.e.unlock()
	if a.ended {
		return false
	}
	a.note(now, sig)
	a.e.dispatch(now)
	return a.held
}

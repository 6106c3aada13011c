package engine

import (
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/quota"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const (
	// claimTime is how long the upstream waits to hear whose a stray was.
	claimTime = 100 * time.Millisecond
	// maxStrays is more than the workers that can be refused in the same moment.
	maxStrays = 1024
)

// stray is a refusal of a call that had no context to say whose it was. An attempt that fails
// with a matching error claims it, so that the key can be blamed. Since errors get swallowed,
// every other attempt that was running at the time runs again too.
type stray struct {
	refusal
	number uint64
	at     time.Time
	// call is set until the upstream has been told whom to blame.
	call    *refusedCall
	claimer *Attempt
}

// refusedCall is what the upstream needs to know of a refusal.
type refusedCall struct {
	ticket upstream.Ticket
	answer upstream.Answer
	spent  *quota.Resource
}

// strays is those that a running attempt may have made, oldest first.
type strays struct {
	list  []*stray
	count uint64
	// dropped stands for those that did not fit. Nobody can claim it.
	dropped *stray
	alarm   alarm
}

// addStray records a refusal with no context. call is nil if nobody is to be blamed for it.
func (e *Engine) addStray(now time.Time, r refusal, call *refusedCall) {
	all := &e.strays
	all.count++
	s := &stray{refusal: r, number: all.count, at: now, call: call}
	if e.running.count == 0 || r.optional {
		s.blame(now, nil, e.running.count == 0)
	} else if call != nil && all.alarm.at.IsZero() {
		e.setAlarm(&all.alarm, now.Add(claimTime))
	}
	if len(all.list) == maxStrays {
		all.list[0].blame(now, nil, false)
		all.dropped = all.list[0]
		all.list = all.list[1:]
	}
	all.list = append(all.list, s)
	e.needSweep()
}

// blame tells the upstream of the stray, once. a is nil if no attempt has claimed it, and
// unowned says that none can.
func (s *stray) blame(now time.Time, a *Attempt, unowned bool) {
	c, h := s.call, s.host
	if c == nil {
		return
	}
	s.call = nil
	if a != nil {
		a.join(now, h).Refused(now, c.ticket, c.answer, c.spent)
	} else {
		p := h.Join(now, upstream.Caller{Unowned: unowned})
		p.Refused(now, c.ticket, c.answer, c.spent)
		p.Close(now, true)
	}
	h.trouble()
	h.changed(now)
}

// judgeOldStrays blames the upstream for the strays that nobody has claimed in time.
func (e *Engine) judgeOldStrays(now time.Time) {
	for _, s := range e.strays.list {
		if due := s.at.Add(claimTime); s.call != nil && due.After(now) {
			e.setAlarm(&e.strays.alarm, due)
			return
		}
		s.blame(now, nil, false)
	}
}

// since returns the strays that came after the given count.
func (all *strays) since(count uint64) []*stray {
	i := len(all.list)
	for i > 0 && all.list[i-1].number > count {
		i--
	}
	return all.list[i:]
}

// find returns the first unclaimed stray after the given count that explains an error. A later
// one may belong to work that started after this.
func (all *strays) find(count uint64, sig breaker.Signal, fits func(*stray) bool) *stray {
	for _, s := range all.since(count) {
		hinted := s.kind == answered && sig.RetryAfter > 0
		if s.claimer == nil && s.explains(sig) && (!hinted || s.retryAfter <= sig.RetryAfter+sameHint) && fits(s) {
			return s
		}
	}
	return nil
}

func (all *strays) remove(s *stray) {
	all.list = slices.DeleteFunc(all.list, func(t *stray) bool { return t == s })
}

// claimStray reports whether the attempt's error matches a stray, which is then its own.
func (a *Attempt) claimStray(now time.Time, sig breaker.Signal) bool {
	s := a.e.strays.find(a.strays, sig, func(*stray) bool { return true })
	if s == nil {
		return false
	}
	a.adopt(now, s, false)
	// A RefusedError names its upstream, so there is no doubt left. Any other error may have
	// come from some other service.
	if sig.Local {
		a.e.strays.remove(s)
	}
	return true
}

func (a *Attempt) adopt(now time.Time, s *stray, optional bool) {
	s.claimer = a
	s.blame(now, a, false)
	r := s.refusal
	r.owner = claimed
	r.optional = optional
	a.add(r)
}

// collectStrays adds the strays that may have been the attempt's to its refusals. One that
// another attempt has claimed is worth one spare run, and not two in a row.
func (a *Attempt) collectStrays() {
	all := &a.e.strays
	if a.strays == all.count {
		return
	}
	suspects := all.since(a.strays)
	if all.dropped != nil && all.dropped.number > a.strays {
		suspects = append([]*stray{all.dropped}, suspects...)
	}
	for _, s := range suspects {
		if !s.optional && s.claimer != a && (s.claimer == nil || !a.spare) {
			r := s.refusal
			r.owner = maybeMine
			a.add(r)
		}
	}
}

// expireStrays forgets those that no running attempt can have made. It reports whether any is left.
func (e *Engine) expireStrays() bool {
	all := &e.strays
	all.list = slices.DeleteFunc(all.list, func(s *stray) bool {
		return s.call == nil && (e.running.oldest == nil || s.number <= e.running.oldest.strays)
	})
	if len(all.list) == 0 {
		all.list, all.dropped = nil, nil
	}
	return len(all.list) > 0
}

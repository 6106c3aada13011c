package engine

import (
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/quota"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const (
	// claimTime is how long the upstream waits to hear whose an orphan was.
	claimTime = 100 * time.Millisecond
	// maxOrphans is more than the workers that can be refused in the same moment.
	maxOrphans = 1024
)

// orphan is a refusal of a call that had no context to say whose it was. An attempt that fails
// with a matching error claims it, so that the key can be blamed. Since errors get swallowed,
// every other attempt that was running at the time runs again too.
type orphan struct {
	refusal
	number uint64
	at     time.Time
	http   bool // whether Transport saw it, and not Do
	// call is set until the upstream has been told whom to blame, and nil if nobody is to be.
	call    *refusedCall
	claimer *Attempt
}

// refusedCall is what the upstream needs to know of a refusal.
type refusedCall struct {
	ticket upstream.Ticket
	answer upstream.Answer
	spent  *quota.Resource
}

// orphans is those that a running attempt may have made, oldest first.
type orphans struct {
	list  []*orphan
	count uint64
	// dropped stands for those that did not fit. Nobody can claim it.
	dropped *orphan
	alarm   alarm
}

// addOrphan records a refusal with no context, which has just happened.
func (e *Engine) addOrphan(s *orphan) {
	all, now := &e.orphans, s.at
	all.count++
	s.number = all.count
	if e.running.count == 0 || s.optional {
		s.blame(now, nil, e.running.count == 0)
	} else if s.call != nil && all.alarm.at.IsZero() {
		e.setAlarm(&all.alarm, now.Add(claimTime))
	}
	if len(all.list) == maxOrphans {
		oldest := all.list[0]
		oldest.blame(now, nil, false)
		if !oldest.optional {
			all.dropped = &orphan{refusal: oldest.refusal, number: oldest.number}
		}
		all.list = all.list[1:]
	}
	all.list = append(all.list, s)
	e.needSweep()
}

// blame tells the upstream of the orphan, once. a is nil if no attempt has claimed it, and
// unowned says that none can.
func (s *orphan) blame(now time.Time, a *Attempt, unowned bool) {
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

// judgeOldOrphans blames the upstream for the orphans that nobody has claimed in time.
func (e *Engine) judgeOldOrphans(now time.Time) {
	for _, s := range e.orphans.list {
		if due := s.at.Add(claimTime); s.call != nil && due.After(now) {
			e.setAlarm(&e.orphans.alarm, due)
			return
		}
		s.blame(now, nil, false)
	}
}

// since returns the orphans that came after the given count.
func (all *orphans) since(count uint64) []*orphan {
	i := len(all.list)
	for i > 0 && all.list[i-1].number > count {
		i--
	}
	return all.list[i:]
}

// find returns the first unclaimed orphan after the given count that explains an error. A later
// one may belong to work that started after this.
func (all *orphans) find(count uint64, sig breaker.Signal, fits func(*orphan) bool) *orphan {
	for _, s := range all.since(count) {
		hinted := s.kind == answered && sig.RetryAfter > 0
		if s.claimer == nil && s.explains(sig) && (!hinted || s.retryAfter <= sig.RetryAfter+sameHint) && fits(s) {
			return s
		}
	}
	return nil
}

func (all *orphans) remove(s *orphan) {
	all.list = slices.DeleteFunc(all.list, func(t *orphan) bool { return t == s })
}

// claimOrphan reports whether the attempt's error matches an orphan, which is then its own.
func (a *Attempt) claimOrphan(now time.Time, sig breaker.Signal) bool {
	s := a.e.orphans.find(a.orphans, sig, func(*orphan) bool { return true })
	if s == nil {
		return false
	}
	a.adopt(now, s, false)
	// A RefusedError names its upstream, so there is no doubt left. Any other error may have
	// come from some other service.
	if sig.Local {
		a.e.orphans.remove(s)
	}
	return true
}

func (a *Attempt) adopt(now time.Time, s *orphan, optional bool) {
	s.claimer = a
	s.blame(now, a, false)
	r := s.refusal
	r.owner = claimed
	r.optional = optional
	a.add(r)
}

// collectOrphans adds the orphans that may have been the attempt's to its refusals. One that
// another attempt has claimed is worth one spare run, and not two in a row.
func (a *Attempt) collectOrphans() {
	all := &a.e.orphans
	if a.orphans == all.count {
		return
	}
	suspects := all.since(a.orphans)
	if all.dropped != nil && all.dropped.number > a.orphans {
		suspects = append([]*orphan{all.dropped}, suspects...)
	}
	for _, s := range suspects {
		if !s.optional && s.claimer != a && (s.claimer == nil || !a.spare) {
			r := s.refusal
			r.owner = maybeMine
			a.add(r)
		}
	}
}

// expireOrphans forgets those that no running attempt can have made. It reports whether any is left.
func (e *Engine) expireOrphans() bool {
	all := &e.orphans
	all.list = slices.DeleteFunc(all.list, func(s *orphan) bool {
		return s.call == nil && (e.running.oldest == nil || s.number <= e.running.oldest.orphans)
	})
	if len(all.list) == 0 {
		all.list, all.dropped = nil, nil
	}
	return len(all.list) > 0
}

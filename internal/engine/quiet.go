package engine

import "time"

// quietTime is how long after its last answer a visit counts as served. The rest
// of a reconcile can take minutes, and the breaker and the rate should not wait.
const quietTime = time.Second

// answer is a moment at which a visit had a call answered.
type answer struct {
	v  *visit
	at time.Time
}

// answered notes calls that were served. Only an upstream in trouble is in a hurry
// to hear of them.
func (v *visit) answered(now time.Time, calls int) {
	v.calls += calls
	if e := v.u.e; v.u.state != Healthy && !v.left && v.a.level < requestLevel {
		v.answeredAt, e.answers = now, append(e.answers, answer{v, now})
	}
}

// occupy counts a call that waits or is sent for the visit, if there is one.
func (v *visit) occupy(calls int) {
	if v != nil {
		v.busy += calls
	}
}

// reportQuiet reports the visits that have gone quiet, and returns when the next may have.
func (e *Engine) reportQuiet(now time.Time) (next time.Time) {
	for ; len(e.answers) > 0; e.answers[0], e.answers = (answer{}), e.answers[1:] {
		v, at := e.answers[0].v, e.answers[0].at
		if v.left || v.refused() || v.calls == 0 || !v.answeredAt.Equal(at) {
			continue
		}
		if next = at.Add(quietTime); next.After(now) {
			return next
		}
		if v.busy == 0 && !v.lent {
			v.u.served(now, v.started, v.calls)
			v.calls, v.reported = 0, true
			v.a.confirm(v.u, now)
		}
	}
	return time.Time{}
}

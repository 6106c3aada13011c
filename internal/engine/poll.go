package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// poll returns the RequeueAfter of a key that has no queue. Such keys are in no line, so they are
// spread over the time that they need together.
func (a *Attempt) poll(now time.Time) time.Duration {
	const (
		longest = 2 * time.Minute       // so that a change of the settings is noticed
		perKey  = 10 * time.Millisecond // bounds the rate of polls
	)
	at, h := a.hold.until, a.hold.host
	if a.hold.reason == reasonUpstream {
		sent, _ := h.SendAt(now, a.hold.tenant, h.polling)
		spread := upstream.Later(sent, h.TurnAt(now, a.hold.tenant, 0, h.polling)).Sub(now)
		spread = min(max(spread, time.Second), maxTurnWait+time.Duration(h.polling)*perKey)
		turn := a.turnAt(now)
		if turn = turn.Add(time.Duration(a.e.random.Float64() * float64(spread))); at.IsZero() || turn.Before(at) {
			at = turn
		}
	}
	retry := min(max(at.Sub(now), time.Millisecond), longest)
	a.polls = now.Add(retry)
	a.alarm.set(a.e, a.polls.Add(idleLifetime), a.drop) // nothing says when its controller has stopped
	return retry
}

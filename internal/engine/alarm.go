package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// An alarm calls a function under the lock, at the earliest of the times that it has been set to.
type alarm struct {
	timer *time.Timer
	at    time.Time
}

func (a *alarm) set(e *Engine, at time.Time, ring func(now time.Time)) {
	ringsSooner := a.timer != nil && !at.Before(a.at)
	if ringsSooner || !at.Before(upstream.Never) {
		return
	}
	a.stop()
	var timer *time.Timer
	timer = time.AfterFunc(time.Until(at), func() {
		now := e.lock()
		defer e.unlock()
		if a.timer == timer { // or it was stopped while it waited for the lock
			a.timer = nil
			ring(now)
		}
	})
	a.timer, a.at = timer, at
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}

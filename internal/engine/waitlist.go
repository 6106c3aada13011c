package engine

import (
	"container/list"
	"context"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// An alarm calls a function under the lock, at the earliest of the times that it has been set to.
type alarm struct {
	timer *time.Timer
	at    time.Time
}

// due reports whether setting the alarm to a time would change it.
func (a *alarm) due(at time.Time) bool {
	return at.Before(upstream.Never) && (a.timer == nil || at.Before(a.at))
}

func (a *alarm) set(e *Engine, at time.Time, ring func(now time.Time)) {
	if !a.due(at) {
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

// A waitList holds goroutines that wait in place, in the order in which they came.
type waitList struct{ list.List }

// A tryFunc takes what its goroutine waits for if it can. If not, it returns when to try again, and
// whether everybody behind it has to wait as long.
type tryFunc func(now time.Time) (again time.Time, everyone bool)

type waiter struct {
	try    tryFunc
	served chan struct{}
}

// serve lets go those who can, and returns when to call it again.
func (l *waitList) serve(now time.Time) (again time.Time) {
	again = upstream.Never
	for next := l.Front(); next != nil; {
		element, w := next, next.Value.(*waiter)
		next = next.Next()
		at, everyone := w.try(now)
		if !at.After(now) {
			l.Remove(element)
			close(w.served)
			continue
		}
		if again = upstream.Earlier(again, at); everyone {
			break
		}
	}
	return again
}

// limit is what can end a wait early. Any part may be missing.
type limit struct {
	ctx      context.Context
	shutdown <-chan struct{}
	patience time.Duration
}

// await waits in l until try succeeds, and reports whether it did. dispatch has to serve l. The lock
// is released during the wait, so await returns the time again.
func (e *Engine) await(now time.Time, l *waitList, until limit, dispatch func(time.Time), try tryFunc) (time.Time, bool) {
	w := &waiter{try, make(chan struct{})}
	element := l.PushBack(w)
	if dispatch(now); isClosed(w.served) {
		return now, true
	}
	now = e.sleep(until, w.served)
	if isClosed(w.served) {
		return now, true
	}
	l.Remove(element)
	dispatch(now)
	return now, false
}

// sleep releases the lock until the limit is reached or woken is closed.
func (e *Engine) sleep(until limit, woken <-chan struct{}) time.Time {
	var timeout <-chan time.Time
	if until.patience > 0 {
		timeout = time.After(until.patience)
	}
	e.unlock()
	select {
	case <-woken:
	case <-timeout:
	case <-until.shutdown:
	case <-until.ctx.Done():
	}
	return e.lock()
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

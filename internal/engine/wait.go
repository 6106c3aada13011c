package engine

import (
	"container/list"
	"context"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// A waitList holds goroutines that wait in place, in the order in which they came.
type waitList struct{ list.List }

type waiter struct {
	// try takes what the goroutine waits for if it can. If not, it returns when to try again, and
	// whether everybody behind it has to wait as long.
	try    func(now time.Time) (again time.Time, everyone bool)
	served chan struct{}
}

// serve wakes each waiter whose try succeeds, and returns when to call it again.
func (l *waitList) serve(now time.Time) (again time.Time) {
	again = upstream.Never
	for next := l.Front(); next != nil; {
		element, w := next, next.Value.(waiter)
		next = next.Next()
		if at, everyone := w.try(now); !at.After(now) {
			l.Remove(element)
			close(w.served)
		} else if again = upstream.Earlier(again, at); everyone {
			break
		}
	}
	return again
}

// await waits in l until try succeeds, and reports whether it did. dispatch has to serve l.
func (a *Attempt) await(ctx context.Context, most time.Duration, l *waitList, dispatch func(time.Time), try func(time.Time) (time.Time, bool)) bool {
	w := waiter{try, make(chan struct{})}
	defer l.Remove(l.PushBack(w))
	dispatch(time.Now())
	return a.sleep(ctx, most, w.served)
}

// forever is a wait with no limit.
const forever = time.Duration(1<<63 - 1)

// sleep releases the lock for a time, and reports whether woken was closed. That ends it early, and
// so do ctx and a shutdown.
func (a *Attempt) sleep(ctx context.Context, most time.Duration, woken <-chan struct{}) bool {
	if most > 0 && !isClosed(woken) {
		a.waited = !a.started.IsZero()
		a.e.unlock()
		select {
		case <-woken:
		case <-time.After(most):
		case <-a.shutdown:
		case <-ctx.Done():
		}
		a.e.lock()
	}
	return isClosed(woken)
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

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
	// try takes what the goroutine waits for if it can. If not, it returns a time that is still to come.
	try    func(now time.Time) upstream.Wait
	served chan struct{}
}

// serve wakes each waiter whose try succeeds, and returns when to call it again.
func (l *waitList) serve(now time.Time) (again time.Time) {
	again = upstream.Never
	for next := l.Front(); next != nil; {
		element := next
		next = next.Next()
		wait := l.try(now, element)
		if !wait.Until.After(now) {
			continue
		}
		if again = upstream.Earlier(again, wait.Until); wait.Everyone {
			break
		}
	}
	return again
}

// serveFirst tries only the first waiter, and returns the time that it has to wait for.
func (l *waitList) serveFirst(now time.Time) time.Time { return l.try(now, l.Front()).Until }

func (l *waitList) try(now time.Time, element *list.Element) upstream.Wait {
	w := element.Value.(waiter)
	wait := w.try(now)
	if !wait.Until.After(now) {
		l.Remove(element)
		close(w.served)
	}
	return wait
}

// await waits in l until try succeeds, and reports whether it did. dispatch has to serve l.
func (e *Engine) await(ctx context.Context, shutdown <-chan struct{}, most time.Duration, l *waitList, dispatch func(time.Time), try func(time.Time) upstream.Wait) bool {
	w := waiter{try, make(chan struct{})}
	defer l.Remove(l.PushBack(w))
	dispatch(e.now())
	if most > 0 && !isClosed(w.served) {
		e.unlock()
		select {
		case <-w.served:
		case <-time.After(most):
		case <-shutdown:
		case <-ctx.Done():
		}
		e.lock()
	}
	return isClosed(w.served)
}

// forever is a wait with no limit.
const forever = time.Duration(1<<63 - 1)

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

package imagecache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"
)

// patience is how long a call may keep back a stale value. After that it goes
// on in the background, so that a registry that hangs does not stop the workers.
const patience = 5 * time.Second

var (
	errSlow    = errors.New("the registry is slow")
	errCrowded = errors.New("there is no room for another call in progress")
)

// flight is a call in progress, which any number of lookups wait for.
type flight[V any] struct {
	credential credential // whose secret it uses
	started    time.Time
	cancel     context.CancelCauseFunc
	done       chan struct{}
	outcome    outcome[V] // set before done is closed
}

// outcome is an entry, unless it is a failure.
type outcome[V any] struct {
	entry   entry[V]
	failure *failure
}

func failed[V any](k kind, err error) outcome[V] {
	return outcome[V]{failure: &failure{err: err, kind: k}}
}

// launch starts a call. It keeps the values of ctx, and with them the caller's
// admission: if that is the breaker's only probe, no other would be granted.
func (l *loader[V]) launch(ctx context.Context, k key, q query) *flight[V] {
	q.secret = bytes.Clone(q.secret) // the caller may leave, and reuse its buffer
	fl := &flight[V]{credential: q.credential, started: time.Now(), done: make(chan struct{})}
	ctx, fl.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	ctx, cancel := context.WithTimeout(ctx, l.settings().FetchTimeout)
	// Some clients ignore their context. The waiters are let go all the same.
	stop := context.AfterFunc(ctx, func() { l.land(k, fl, l.interrupted(ctx)) })
	go func() {
		defer cancel()
		defer stop()
		defer func() { // reached with the flight still up by a panic or runtime.Goexit
			if r := recover(); r != nil || !fl.landed() {
				err := conceal(l.wrap(fmt.Errorf("panic in the lookup of %q: %v", k.image, r)), q.secret)
				l.log.Error(err, "An image lookup panicked", "stack", string(debug.Stack()))
				l.land(k, fl, failed[V](aborted, err))
			}
		}()
		l.land(k, fl, l.call(ctx, k, q))
	}()
	return fl
}

// interrupted is the outcome of a flight whose context has ended.
func (l *loader[V]) interrupted(ctx context.Context) outcome[V] {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return failed[V](outage, l.wrap(fmt.Errorf("no answer within the fetch timeout: %w", ctx.Err())))
	}
	return failed[V](aborted, context.Cause(ctx))
}

// land ends a flight. The first outcome counts.
func (l *loader[V]) land(k key, fl *flight[V], o outcome[V]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !fl.landed() {
		delete(l.flights, k)
		fl.outcome = o
		close(fl.done)
	}
}

func (fl *flight[V]) landed() bool {
	select {
	case <-fl.done:
		return true
	default:
		return false
	}
}

// await waits for the flight for as long as q has reason to.
func (fl *flight[V]) await(ctx context.Context, q query) outcome[V] {
	var impatient <-chan time.Time
	if q.hasStale {
		wait := patience - max(time.Since(fl.started), time.Since(q.began))
		if deadline, ok := ctx.Deadline(); ok { // leave the caller time to use the value
			wait = min(wait, time.Until(deadline)/2)
		}
		impatient = time.After(wait)
	}
	select {
	case <-fl.done:
		return fl.outcome
	case <-impatient:
		return failed[V](outage, errSlow)
	case <-ctx.Done():
		return failed[V](aborted, ctx.Err())
	}
}

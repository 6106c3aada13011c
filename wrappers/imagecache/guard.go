package imagecache

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

var errPanic = errors.New("panic in the lookup")

// ask makes one call to the registry, through its breaker and within the fetch timeout.
func ask[V any](ctx context.Context, c *config, q query, f func(context.Context) (V, error)) (V, *failure) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.settings().FetchTimeout,
		c.wrap(fmt.Errorf("no answer within the fetch timeout: %w", context.DeadlineExceeded)))
	defer cancel()
	defer context.AfterFunc(c.lifetime, cancel)()

	var value V
	// The timeout ends the call from inside the guard, which can then still say
	// whether it was refused. The guard may log the error, so it gets no secret.
	guarded := func(ctx context.Context) (err error) {
		value, err = untilDone(ctx, c, q, f)
		return conceal(err, q.secret)
	}
	var refusedBy string
	var err error
	if c.engine == nil {
		err = guarded(ctx)
	} else {
		refusedBy, err = c.engine.Try(ctx, q.upstream, guarded)
	}
	switch {
	case c.lifetime.Err() != nil:
		return value, &failure{err: context.Cause(c.lifetime)}
	case errors.Is(err, errPanic):
		return value, &failure{err: err, refusedBy: refusedBy}
	case err != nil:
		return value, c.newFailure(err, refusedBy, ctx.Err() != nil)
	}
	return value, nil
}

// untilDone runs f on a goroutine of its own, since some clients ignore their context.
func untilDone[V any](ctx context.Context, c *config, q query, f func(context.Context) (V, error)) (none V, _ error) {
	var value V
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		returned := false // unlike recover, this also tells of runtime.Goexit
		defer func() {
			if r := recover(); !returned {
				err = conceal(c.wrap(fmt.Errorf("%w of %q: %v", errPanic, q.image, r)), q.secret)
				c.log.Error(err, "An image lookup panicked", "stack", string(debug.Stack()))
			}
		}()
		if value, err = f(ctx); err != nil {
			_ = err.Error() // a nil pointer in an error panics here, where that is caught
		}
		returned = true
	}()
	select {
	case <-done:
		return value, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// requeueIfThrottled makes the key of the reconcile in ctx run again after a refusal.
// A lookup that timed out may have been waiting for a rate limit, so at a registry
// that has refused calls or is limited, a timeout counts too.
func (c *config) requeueIfThrottled(ctx context.Context, upstream string, f *failure) {
	throttles := func(u throttle.UpstreamStatus) bool { return u.Name == upstream && (u.Refusals > 0 || u.QPS > 0) }
	switch {
	case f.refusedBy != "":
		c.engine.Hold(ctx, f.refusedBy)
	case f.timedOut && slices.ContainsFunc(c.throttle.Status().Upstreams, throttles):
		c.engine.Hold(ctx, upstream)
	}
}

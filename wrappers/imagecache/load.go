package imagecache

import (
	"bytes"
	"context"
	"errors"
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// maxStaleWait is how long a lookup that has a stale value waits for a fresh one. The fetch
// then goes on in the background, so that a registry that hangs does not stop the workers.
const maxStaleWait = 5 * time.Second

var errSlow = errors.New("the registry is slow")

// call is a load that any number of lookups wait for. otter shares and expires
// these, rather than loading by itself, because its loader runs on the first
// caller's goroutine and does not run for a stale entry.
type call[T any] struct {
	by      credential // whose secret it uses
	started time.Time
	done    chan struct{} // closed when value or failure is set
	value   T
	failure *failure
}

// load gets a fresh value for q. It joins the call in progress if there is one.
func (c *Cache[T]) load(ctx context.Context, q query, hasStale bool) (none T, _ *failure) {
	began, k := time.Now(), q.key
	if _, ok := c.calls.GetIfPresent(q.ownKey()); ok {
		k = q.ownKey()
	}
	if hasStale {
		// The reconcile can do without this call, so it waits for no probe and adds none.
		ctx = throttle.Optional(ctx)
	}
	for ctx.Err() == nil {
		shared := c.join(ctx, k, q)
		var tooSlow <-chan time.Time
		if hasStale {
			wait := maxStaleWait - max(time.Since(shared.started), time.Since(began))
			if deadline, ok := ctx.Deadline(); ok { // leave the caller time to use the value
				wait = min(wait, time.Until(deadline)/2)
			}
			tooSlow = time.After(wait)
		}
		select {
		case <-shared.done:
			if shared.failure == nil || shared.by == q.credential {
				return shared.value, shared.failure
			}
			k = q.ownKey() // the call used another secret, which may be why it failed and may be in its error
		case <-tooSlow:
			return none, &failure{err: errSlow, allowsStale: true}
		case <-ctx.Done():
		}
	}
	return none, &failure{err: ctx.Err(), timedOut: errors.Is(ctx.Err(), context.DeadlineExceeded)}
}

// join returns the call under k, and starts one if there is none. That call keeps
// the values of ctx, since the reconcile in them may have the upstream's turn.
func (c *Cache[T]) join(ctx context.Context, k key, q query) *call[T] {
	shared, isNew := c.calls.SetIfAbsent(k, &call[T]{by: q.credential, started: time.Now(), done: make(chan struct{})})
	if !isNew {
		return shared
	}
	q.secret = bytes.Clone(q.secret) // the caller may leave, and reuse its buffer
	go func() {
		defer close(shared.done)
		shared.value, shared.failure = c.refresh(context.WithoutCancel(ctx), q)
		if shared.failure != nil && shared.failure.denied {
			c.forget(q)
		}
		c.calls.Invalidate(k)
		if shared.failure != nil && shared.failure.remembered {
			c.calls.Set(q.ownKey(), shared)
		}
	}()
	return shared
}

// refresh asks the registry about q, and stores the answer.
func (c *Cache[T]) refresh(ctx context.Context, q query) (T, *failure) {
	if value, state := c.peek(q); state == fresh { // another call has stored it
		return value, nil
	}
	if q.resolves {
		return c.resolveAndLoad(ctx, q)
	}
	e, f := ask(ctx, c.config, q, func(ctx context.Context) (entry[T], error) {
		value, err := c.fetch(ctx, q.image, q.secret)
		e := entry[T]{value: value, by: q.credential, at: time.Now()}
		if err == nil && c.weigh != nil {
			e.weight = uint32(min(int64(max(c.weigh(value), 0)), math.MaxUint32))
		}
		return e, err
	})
	if f == nil {
		c.values.Set(q.key, e)
	}
	return e.value, f
}

// resolveAndLoad loads a tag by its digest, so that it does not matter if the tag
// moves in between. The repository stays in the key, so that one registry cannot
// speak for another's images.
func (c *Cache[T]) resolveAndLoad(ctx context.Context, q query) (none T, _ *failure) {
	pinned, f := ask(ctx, c.config, q, func(ctx context.Context) (string, error) {
		digest, err := c.resolve(ctx, q.image, q.secret)
		if err != nil || isDigest(q.image) {
			return q.image, err
		}
		if r, err := parse(q.image + "@" + digest); err == nil {
			return r.image, nil
		}
		return "", c.wrap(errors.New("the resolver's answer is not of the form sha256:HEX"))
	})
	if f != nil {
		return none, f
	}
	answer, byDigest := entry[string]{value: pinned, by: q.credential, at: time.Now()}, q
	byDigest.key = key{image: pinned}
	value, f := c.load(ctx, byDigest, false)
	if f == nil {
		c.digests.Set(q.key, answer)
		c.digests.Set(key{pinned, q.owner, true}, answer) // a secret that may read the tag may read its digest
	}
	return value, f
}

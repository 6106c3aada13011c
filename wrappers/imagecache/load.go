package imagecache

import (
	"bytes"
	"context"
	"errors"
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/loader"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// maxStaleWait is how long a lookup that has a stale value waits for a fresh one. The fetch
// then goes on in the background, so that a registry that hangs does not stop the workers.
const maxStaleWait = 5 * time.Second

var errSlow = errors.New("the registry is slow")

// outcome is how a load ended.
type outcome[T any] struct {
	by      credential // whose secret it used
	value   T
	failure *failure
}

// load gets a fresh value for q. It joins the load in progress if there is one.
func (c *Cache[T]) load(ctx context.Context, q query, hasStale bool) (none T, _ *failure) {
	began, k := time.Now(), q.key
	if c.loads.Has(q.ownKey()) {
		k = q.ownKey()
	}
	if hasStale {
		// The reconcile can do without this call, so it waits for no probe and adds none.
		ctx = throttle.Optional(ctx)
	}
	for ctx.Err() == nil {
		if f, ok := c.failures.GetIfPresent(q.ownKey()); ok {
			return none, f
		}
		shared := c.join(ctx, k, q)
		var got outcome[T]
		var err error
		if hasStale {
			got, err = shared.WaitUntil(ctx, earlier(began, shared.Started).Add(maxStaleWait))
		} else {
			got, err = shared.Wait(ctx)
		}
		if errors.Is(err, loader.ErrSlow) {
			return none, &failure{err: errSlow, allowsStale: true}
		}
		if err != nil {
			break
		}
		if got.failure == nil || got.by == q.credential {
			return got.value, got.failure
		}
		k = q.ownKey() // the load used another secret, which may be why it failed and may be in its error
	}
	return none, &failure{err: ctx.Err(), timedOut: errors.Is(ctx.Err(), context.DeadlineExceeded)}
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

// join returns the load under k, and starts one if there is none. That load keeps
// the values of ctx, since the reconcile in them may have the upstream's turn.
func (c *Cache[T]) join(ctx context.Context, k key, q query) *loader.Load[outcome[T]] {
	shared, leads := c.loads.Join(k)
	if !leads {
		return shared
	}
	q.secret = bytes.Clone(q.secret) // the caller may leave, and reuse its buffer
	go func() {
		value, f := c.refresh(context.WithoutCancel(ctx), q)
		if f != nil && f.denied {
			c.forget(q)
		}
		if f != nil && f.remembered {
			c.failures.Set(q.ownKey(), f)
		}
		shared.Finish(outcome[T]{q.credential, value, f})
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

package imagecache

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"
)

// loader is a table that fills itself from one function: fetch, or the resolver.
//
// otter's own loading does not fit. Its waiters cannot leave, and all of them get
// the first caller's error, which may be about that caller's secret.
type loader[V any] struct {
	*config
	ask      func(ctx context.Context, image string, pullSecret []byte) (V, error)
	weigh    func(V) int // may be nil
	onDenied func(query)

	table    *otter.Cache[key, entry[V]]
	failures *otter.Cache[key, *failure]

	mu      sync.Mutex
	flights map[key]*flight[V]
	closed  error
}

func newLoader[V any](c *config, ask func(context.Context, string, []byte) (V, error), capacity int, weigh func(V) int, onDenied func(query)) *loader[V] {
	return &loader[V]{
		config: c, ask: ask, weigh: weigh, onDenied: onDenied,
		flights: map[key]*flight[V]{},
		table: otter.Must(&otter.Options[key, entry[V]]{
			MaximumWeight: uint64(capacity),
			Weigher:       func(_ key, e entry[V]) uint32 { return e.weight },
			Executor:      inline,
		}),
		// Failures are swept out on time: a client's error can hold its request,
		// and with that a context and credentials.
		failures: otter.Must(&otter.Options[key, *failure]{
			MaximumSize: c.maxRecords,
			ExpiryCalculator: otter.ExpiryWritingFunc(func(otter.Entry[key, *failure]) time.Duration {
				return max(c.settings().FailureTTL, 1)
			}),
			Executor: inline,
		}),
	}
}

// get returns a fresh entry for k. If that takes a call, it is made with q's secret.
func (l *loader[V]) get(ctx context.Context, k key, q query) (entry[V], *failure) {
	for ctx.Err() == nil {
		fl, o := l.join(ctx, k, q)
		if fl == nil {
			return o.entry, o.failure
		}
		o = fl.await(ctx, q)
		// A failure that may be due to another's secret says nothing about q's. That
		// includes a refusal, since quotas can be counted by account.
		if f := o.failure; f == nil || fl.credential == q.credential || f.kind == outage && f.refusedBy == "" {
			return o.entry, o.failure
		}
	}
	return entry[V]{}, &failure{err: ctx.Err(), kind: aborted}
}

// join returns the flight for k, or nil and the outcome if none is needed. A
// flight stores its outcome before it leaves the map, so no call is made twice.
func (l *loader[V]) join(ctx context.Context, k key, q query) (*flight[V], outcome[V]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed != nil {
		return nil, failed[V](aborted, l.closed)
	}
	if o, ok := l.recall(k, q); ok {
		return nil, o
	}
	if l.flights[k] == nil {
		if len(l.flights) >= l.maxRecords {
			return nil, failed[V](outage, l.wrap(errCrowded))
		}
		l.flights[k] = l.launch(ctx, k, q)
	}
	return l.flights[k], outcome[V]{}
}

// recall returns what is known about k, if it is recent enough to be repeated.
func (l *loader[V]) recall(k key, q query) (outcome[V], bool) {
	if e, ok := l.table.GetIfPresent(k); ok && e.freshness(l.config) == fresh {
		return outcome[V]{entry: e}, true
	}
	for _, owner := range []credential{q.credential, k.owner} {
		if f, ok := l.failures.GetIfPresent(key{k.image, owner}); ok && time.Since(f.at) < l.settings().FailureTTL {
			return outcome[V]{failure: f}, true
		}
	}
	return outcome[V]{}, false
}

// call asks the registry, and stores what it says.
func (l *loader[V]) call(ctx context.Context, k key, q query) outcome[V] {
	var value V
	refusedBy, err := l.try(ctx, q.upstream, func(ctx context.Context) (err error) {
		value, err = l.ask(ctx, k.image, q.secret)
		return err
	})
	if ctx.Err() != nil {
		// Nobody is waiting any more, and a later call may have stored a newer answer.
		return l.interrupted(ctx)
	}
	if err != nil {
		f := newFailure(err, l.classify(err), refusedBy, q)
		l.remember(k, q, f)
		return outcome[V]{failure: f}
	}
	e := newEntry(k, value, q.credential)
	if l.weigh != nil {
		// otter never evicts a weight of zero.
		e.weight = uint32(min(int64(max(l.weigh(value), 1)), math.MaxUint32))
	}
	l.table.Set(k, e)
	return outcome[V]{entry: e}
}

func (l *loader[V]) remember(k key, q query, f *failure) {
	if f.kind == denied {
		l.onDenied(q)
	}
	if f.kind != outage {
		k.owner = q.credential
	}
	if f.lasting {
		l.failures.Set(k, f)
	}
}

func (l *loader[V]) close(reason error) {
	l.mu.Lock()
	l.closed = reason
	for _, fl := range l.flights {
		fl.cancel(reason)
	}
	l.mu.Unlock()
	l.failures.StopAllGoroutines()
	l.failures.InvalidateAll()
	l.table.InvalidateAll()
}

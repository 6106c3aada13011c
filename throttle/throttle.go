package throttle

import (
	"context"
	"errors"
	"fmt"

	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/metrics"
	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
)

// Throttle decides when the work of a process may start. Make one with [New] and
// give it to every wrapper, since the cap and the upstreams are its state.
//
// It is safe for concurrent use and needs no closing. A nil *Throttle passes
// everything through.
type Throttle struct {
	handle
	fixed   map[string]string
	matcher func(error) breaker.Signal
}

// handle keeps the embedded field's name unexported.
type handle = engine.Handle

// New returns a Throttle, or an error that lists every bad option. It starts no
// goroutine.
func New(o Options) (*Throttle, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	if o.Logger.IsZero() {
		o.Logger = ctrllog.Log.WithName("throttle")
	}
	if o.Registerer == nil {
		o.Registerer = ctrlmetrics.Registry
	}
	m, err := metrics.Register(o.Registerer)
	if err != nil {
		return nil, err
	}
	o.warnUnknown(o.Logger)
	var onChange func(status.Upstream)
	if f := o.OnStateChange; f != nil {
		onChange = func(u status.Upstream) { f(UpstreamStatus(u)) }
	}
	e := engine.New(o.resolve(), o.Logger, m, onChange)
	return &Throttle{handle: e.Handle(), fixed: o.fixed(), matcher: o.BreakerMatcher}, nil
}

// Update replaces the options while work is running, also for the keys that are
// waiting. What has been learned about upstreams is kept. The fields from Logger
// on stay as they were given to New.
//
// A bad value, or a change to workers, the cache size or the log settings, is an
// error that names each, and then nothing changes.
func (t *Throttle) Update(o Options) error {
	if t == nil {
		return o.validate()
	}
	if err := errors.Join(o.validate(), changed(t.fixed, o.fixed())); err != nil {
		return fmt.Errorf("update refused: %w", err)
	}
	e := engine.Of(t)
	o.warnUnknown(e.Log)
	o.BreakerMatcher = t.matcher
	e.Configure(o.resolve())
	return nil
}

// Do guards one call of any SDK with the breaker and rate of the named upstream,
// and returns the call's error unchanged. MaxConcurrent, Pause and QPS in [Options]
// do not apply to it.
//
// A call may wait a few seconds for its turn, and is then sent. Only if the upstream is known
// to refuse it, or its deadline cannot cover the wait for a configured limit, does Do return a
// [*breaker.RefusedError] without calling. After any refusal inside a wrapped reconcile, the
// key waits for the upstream and runs again, whatever the reconciler returns.
//
// The name appears in logs and metrics. An empty one means "default".
func (t *Throttle) Do(ctx context.Context, upstream string, call func(context.Context) error) error {
	if t == nil {
		return call(ctx)
	}
	return engine.Of(t).Do(ctx, upstream, call)
}

// Reset makes the Throttle forget what it has learned about the named upstream: its cooldown,
// learned rate and spent quotas, and those of its tenants and keys. The waiting keys start
// slowly and speed up, and configured limits stay. Use it when you know that the cause has gone,
// as after a quota was raised.
//
// It reports whether the name is one that [Throttle.Status] lists.
func (t *Throttle) Reset(upstream string) bool {
	return t != nil && engine.Of(t).Reset(upstream)
}

// Optional marks the calls made with the returned context as ones that the caller can do
// without, such as a lookup in a mirror that has a fallback. They are guarded like any
// other, but a refusal does not bring the key back unless the reconciler returns it.
func Optional(ctx context.Context) context.Context {
	return engine.Optional(ctx)
}

// Note reports an error that the reconciler is not going to return. If it is a
// throttling error and ctx is that of a wrapped reconcile, the refusal is counted
// and the key runs again. Note returns whether that is so.
func Note(ctx context.Context, err error) bool {
	return engine.Note(ctx, err)
}

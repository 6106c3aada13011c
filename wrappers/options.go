package wrappers

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
)

// Option adjusts [Controller], [Reconciler] or [Queue] for keys of type K.
type Option[K comparable] struct{ apply func(*engine.Hooks[K]) }

// WithUpstreamOf says which upstream a key's reconcile calls, such as the host in its spec. The key
// then waits for that upstream before it starts, and a refusal that it returns counts against that
// upstream. This needs no [Transport]. An empty name leaves it to the library to find out.
//
// It is asked each time a worker takes the key, so it should be quick. Names appear in logs and
// metrics, so never return a credential.
func WithUpstreamOf[K comparable](upstream func(key K) string) Option[K] {
	return Option[K]{func(h *engine.Hooks[K]) { h.Upstream = upstream }}
}

// WithUrgent lets the keys for which urgent returns true, such as objects being deleted, start
// although their upstream is on hold, and raises their priority if the queue has priorities.
// They pass no limit that you set: MaxConcurrent, Pause, QPS and Upstreams in [throttle.Options].
//
// It is asked on each event, so it should be quick, as a read from an informer's cache is.
// A panic in it is logged, and counts as false. An urgent key that is itself refused waits like
// any other until its next event.
func WithUrgent[K comparable](urgent func(key K) bool) Option[K] {
	return Option[K]{func(h *engine.Hooks[K]) { h.Urgent = urgent }}
}

// WithOnHold calls f when a key is refused, or arrives while its upstream
// refuses, so that f can set a condition or send an Event. It runs on a
// goroutine of its own, so a slow one delays no key.
func WithOnHold[K comparable](f func(key K, hold Hold)) Option[K] {
	return Option[K]{func(h *engine.Hooks[K]) {
		if f != nil {
			h.OnHold = func(key K, upstream string, until time.Time) { f(key, Hold{upstream, until}) }
		}
	}}
}

// Hold says what a key is waiting for.
type Hold struct {
	Upstream string
	// Until is the earliest that the key can run. Keep it out of an object's
	// status, where every new value would cause an event.
	Until time.Time
}

// WithTenant says which tenant a key belongs to. A tenant that is refused while others are
// served backs off alone, and tenants take turns for a limited upstream.
//
// Without it, the tenant is the namespace of a [reconcile.Request], a [types.NamespacedName],
// a [cache.ObjectName] or a "namespace/name" string, and all other keys share one tenant.
//
// It is asked each time a worker takes the key, so it should be quick. The names appear in logs and in
// [throttle.Throttle.Status], so never return a credential itself.
func WithTenant[K comparable](tenant func(key K) string) Option[K] {
	return Option[K]{func(h *engine.Hooks[K]) {
		if tenant != nil {
			h.Tenant = tenant
		}
	}}
}

// namespaceOf is the default for [WithTenant].
func namespaceOf[K comparable](key K) string {
	switch key := any(key).(type) {
	case reconcile.Request:
		return key.Namespace
	case types.NamespacedName:
		return key.Namespace
	case cache.ObjectName:
		return key.Namespace
	case string:
		return key[:max(strings.IndexByte(key, '/'), 0)]
	}
	return ""
}

func hooks[K comparable](opts []Option[K]) (h engine.Hooks[K]) {
	h.Tenant = namespaceOf[K]
	for _, o := range opts {
		if o.apply != nil {
			o.apply(&h)
		}
	}
	return h
}

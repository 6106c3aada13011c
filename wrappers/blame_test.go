package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about who waits for a refusal, and who does not.

func TestAKeyThatIsAlwaysRefusedPartWayHoldsNoOther(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("bad/0", 0))
		random := rand.New(rand.NewPCG(1, 1))
		l := r.start("c", 4, func(ctx context.Context, key string) error {
			if key != "bad" {
				return r.call(ctx, key)
			}
			for _, i := range random.Perm(6) { // as ranging over a map does
				if err := r.call(ctx, fmt.Sprint(key, "/", i)); err != nil {
					return err
				}
			}
			return nil
		})
		l.trickle(time.Hour, "bad")
		l.add(keys(100, "k")...)
		r.finishes(t, "k", 15*time.Second)
	})
}

func TestNewKeysDoNotSitOutTheCountdownOfBadOnes(t *testing.T) {
	each(t, everyGuard, defaults, func(t *testing.T, r *rig) {
		r.follow(countdown("bad", time.Hour))
		l := r.start("c", 4, r.call)
		l.add(keys(20, "bad")...)
		pass(5 * time.Minute)
		l.trickle(time.Minute, keys(20, "new")...)
		r.finishes(t, "new", 10*time.Second)
	})
}

func TestKeysResumeWhenALongCountdownEnds(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		const end = 20*time.Hour + 20*time.Minute
		r.follow(countdown("", end))
		r.start("c", 4, r.call).add("a", "b")
		r.finishes(t, "", end+5*time.Second)
		between(t, "429s, with at most an hour obeyed at a time", len(r.refused("")), 2, 44)
	})
}

func TestReadsDoNotWaitForWritesThatAreLimitedApart(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(countdown("write", 20*time.Minute))
		l := r.start("c", 4, func(ctx context.Context, key string) error {
			if strings.HasPrefix(key, "write") {
				return r.send(request(ctx, http.MethodPut, apiHost, key))
			}
			return r.call(ctx, key)
		})
		l.add(keys(40, "write")...)
		for i := range 100 {
			l.trickle(750*time.Millisecond, append(keys(3, fmt.Sprint("write", i, "-")), fmt.Sprint("read", i))...)
		}
		// Nothing tells a read from a write until a probe has happened to be one.
		r.finishes(t, "read", time.Minute)
		r.forget()
		for i := range 20 {
			l.trickle(750*time.Millisecond, append(keys(3, fmt.Sprint("write-late", i, "-")), fmt.Sprint("read-late", i))...)
		}
		r.finishes(t, "read", 15*time.Second)
	})
}

func TestWithTenantSaysWhoIsRefusedTogether(t *testing.T) {
	each(t, everyGuard, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("spent", time.Hour))
		l := r.start("c", 2, r.call, wrappers.WithTenant(func(key string) string { return key[:5] }))
		for _, namespace := range keys(100, "spent", "fresh") { // so that only the option ties keys together
			l.add(namespace + "/k")
		}
		r.finishes(t, "fresh", 20*time.Second)
		between(t, "refusals", len(r.refused("")), 1, 30)
		equal(t, "tenant", only(t, r.Status().Tenants).Name, "spent")
	})
}

// refusesANamespace checks that keys of one type have their namespace as their tenant.
func refusesANamespace[K comparable](t *testing.T, key func(namespace, name string) K) {
	once(t, defaults, func(t *testing.T, r *rig) {
		q := wrappers.Queue(r.Throttle, "q", workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[K]()))
		defer q.ShutDown()
		results := map[K]error{}
		for _, name := range keys(30, "k") {
			results[key("bad", name)] = refusedFor(time.Hour)
			q.Add(key("bad", name))
			q.Add(key("good", name))
		}
		for range 30 {
			k, _ := q.Get()
			time.Sleep(callTime)
			q.Report(k, results[k])
			q.Done(k)
		}
		equal(t, "tenant", only(t, r.Status().Tenants).Name, "bad")
	})
}

func TestAKeysTenantIsItsNamespace(t *testing.T) {
	namespaced := func(namespace, name string) types.NamespacedName {
		return types.NamespacedName{Namespace: namespace, Name: name}
	}
	refusesANamespace(t, namespaced)
	refusesANamespace(t, cache.NewObjectName)
	refusesANamespace(t, func(namespace, name string) reconcile.Request {
		return reconcile.Request{NamespacedName: namespaced(namespace, name)}
	})
	refusesANamespace(t, func(namespace, name string) any { return namespace + "/" + name })
}

func TestABadKeyWhoseFirstCallIsServedKeepsNoWorker(t *testing.T) {
	for _, c := range []struct {
		workers, bad int
		retryAfter   time.Duration
	}{{1, 1, time.Minute}, {1, 1, 0}, {4, 4, time.Minute}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			once(t, defaults, func(t *testing.T, r *rig) {
				r.follow(refusing("bad", c.retryAfter).when(func(c call) bool { return strings.HasSuffix(c.path, "/1") }))
				l := r.start("c", c.workers, steps(2, r.call))
				l.add(keys(c.bad, "bad")...)
				l.trickle(10*time.Second, keys(180, "good")...)
				pass(10 * time.Minute)
				r.finishes(t, "good", 6*time.Second)
			})
		})
	}
}

func TestOneRefusedDoOutsideAReconcileFailsNoOther(t *testing.T) {
	each(t, []setup{{onController, viaDo}}, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("bad", time.Hour))
		_ = r.call(context.Background(), "bad")
		r.start("c", 4, r.call).add(keys(20, "k")...)
		pass(30 * time.Minute)
		if err := r.call(context.Background(), "good"); err != nil && !errors.Is(err, errRefused) {
			t.Errorf("after half an hour, with %d served since: %v", len(r.reached("k")), err)
		}
	})
}

package wrappers_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// credential is what follows the "@" of a key such as "namespace/name@credential".
func credential(key string) string {
	_, name, _ := strings.Cut(key, "@")
	return name
}

func TestWithTenantSaysWhoIsRefusedTogether(t *testing.T) {
	eachWay(t, everyKind, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(func(c serviceCall) reply { return reply{refused: credential(c.key) == "spent", retryAfter: time.Hour} })
		l := s.start("c", 2, s.call, wrappers.WithTenant(credential))
		// Each has a namespace to itself, so only the credential ties them together.
		for _, namespace := range keys("bad", 100) {
			l.add(namespace + "/k@spent")
		}
		for _, namespace := range keys("good", 100) {
			l.add(namespace + "/k@fresh")
		}
		pass(harmless(callsTake(200, 2)))
		equal(t, "good keys done", len(s.done("good")), 100)
		pass(30 * time.Minute)
		between(t, "refusals", s.refusals(""), 2, 16)
	})
}

// startOrder returns the places among queued of the keys that a Queue hands out, in
// order, when all but the first have had to wait for the cap.
func startOrder[K comparable](r *rig, queued []K, opts ...wrappers.Option[K]) string {
	q := wrappers.Queue(r.Throttle, "c", workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[K]()), opts...)
	defer q.ShutDown()
	q.Add(queued[0])
	var order []int
	for range queued {
		key, _ := q.Get()
		if len(order) == 0 {
			for _, later := range queued[1:] {
				q.Add(later)
			}
		}
		order = append(order, slices.Index(queued, key))
		pass(time.Millisecond)
		q.Report(key, nil)
		q.Done(key)
	}
	return fmt.Sprint(order)
}

// namedKeys makes keys of one type: one to take the slot, three of a tenant and two of another.
func namedKeys[K comparable](key func(tenant, name string) K) []K {
	return []K{key("first", "0"), key("a", "1"), key("a", "2"), key("a", "3"), key("b", "4"), key("b", "5")}
}

func TestWhoAKeysTenantIs(t *testing.T) {
	const inRotation, byArrival = "[0 1 4 2 5 3]", "[0 1 2 3 4 5]"
	type job struct{ owner, name string }
	jobs := namedKeys(func(tenant, name string) job { return job{tenant, name} })
	paths := namedKeys(func(tenant, name string) string { return tenant + "/" + name })
	namespaced := func(tenant, name string) types.NamespacedName {
		return types.NamespacedName{Namespace: tenant, Name: name}
	}
	request := func(tenant, name string) reconcile.Request {
		return reconcile.Request{NamespacedName: namespaced(tenant, name)}
	}
	type expectation struct {
		want  string
		order func(*rig) string
	}
	cases(t, map[string]expectation{
		"a Request":        {inRotation, func(r *rig) string { return startOrder(r, namedKeys(request)) }},
		"a NamespacedName": {inRotation, func(r *rig) string { return startOrder(r, namedKeys(namespaced)) }},
		"an ObjectName":    {inRotation, func(r *rig) string { return startOrder(r, namedKeys(cache.NewObjectName)) }},
		"a string":         {inRotation, func(r *rig) string { return startOrder(r, paths) }},
		"a string with no namespace": {byArrival, func(r *rig) string {
			return startOrder(r, namedKeys(func(tenant, name string) string { return tenant + name }))
		}},
		"a type of the user's": {byArrival, func(r *rig) string { return startOrder(r, jobs) }},
		"the same, WithTenant": {inRotation, func(r *rig) string {
			return startOrder(r, jobs, wrappers.WithTenant(func(j job) string { return j.owner }))
		}},
		"WithTenant over a namespace": {byArrival, func(r *rig) string {
			return startOrder(r, paths, wrappers.WithTenant(func(string) string { return "all" }))
		}},
	}, func(t *testing.T, c expectation) {
		each(t, []kind{onQueue}, throttle.Options{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
			equal(t, "order", c.order(r), c.want)
		})
	})
}

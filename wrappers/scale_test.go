package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about large numbers of hosts and keys. They count bytes, since time is for benchmarks.

func allocatedBy(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestKeysBackOffWhenMoreHostsRefuseThanAreTracked(t *testing.T) {
	once(t, ceiling(5, 1), func(t *testing.T, r *rig) {
		r.follow(refusing("host", 0))
		r.start("c", 50, func(ctx context.Context, key string) error { return r.get(ctx, key+".test", key) }).add(keys(1030, "host")...)
		pass(30 * time.Second)
		most, refusals := 0, map[string]int{}
		for _, c := range r.refused("host") {
			refusals[c.host]++
			most = max(most, refusals[c.host])
		}
		between(t, "most 429s for one key", most, 1, 30)
		before := r.liveHeap()
		pass(30 * time.Second)
		between(t, "growth of the heap", max(r.liveHeap()-before, 0), 0, 1<<20)

		r.start("limited", 10, r.call).add(keys(20, "k")...)
		r.finishes(t, "k", 5*time.Second)
		shortest, _ := gaps(r.reached("k"))
		equal(t, "shortest gap under a ceiling", shortest, 200*time.Millisecond)
	})
}

func TestTenTimesTheKeysCostAboutTenTimesAsMuch(t *testing.T) {
	bytesForEachKey := func(n int) (bytes int) {
		each(t, []setup{{onController, unguarded}}, defaults, func(t *testing.T, r *rig) {
			l := r.start("c", 20, func(_ context.Context, key string) error {
				if time.Sleep(10 * time.Millisecond); strings.HasPrefix(key, "bad") {
					return errRefused
				}
				return nil
			})
			bytes = allocatedBy(func() {
				for i := range n {
					tenant, prefix := i%(n/100), "good"
					if tenant%10 == 0 {
						prefix = "bad"
					}
					l.add(fmt.Sprint(prefix, tenant, "/", i))
				}
				r.finishes(t, "good", time.Minute)
			}) / n
		})
		return bytes
	}
	few := bytesForEachKey(2_000)
	between(t, "bytes allocated for each of 20,000 keys", bytesForEachKey(20_000), 0, few*3/2)
}

func TestStatusAndAScrapeDoNotCopyTheWaitingKeys(t *testing.T) {
	const waiting = 50_000
	each(t, []setup{{onQueue, unguarded}}, defaults, func(t *testing.T, r *rig) {
		r.follow(outage)
		r.start("c", 5, r.call).add(keys(waiting, "k")...)
		pass(time.Minute)
		between(t, "waiting", only(t, r.Status().Controllers).Waiting, waiting-5, waiting)
		between(t, "bytes allocated for the status", allocatedBy(func() { r.Status() }), 0, waiting)
		between(t, "bytes allocated for a scrape", allocatedBy(func() { must(r.registry.Gather()) }), 0, 8*waiting)
	})
}

func TestKeysDoNotBounceBetweenTwoLimits(t *testing.T) {
	type limits struct {
		declared map[string]throttle.UpstreamOptions
		policy   policy
	}
	cases(t, map[string]limits{
		"two ceilings":            {map[string]throttle.UpstreamOptions{apiHost: {QPS: 5}, otherHost: {QPS: 4}}, bucket(100, 100)},
		"a tenant's and a host's": {map[string]throttle.UpstreamOptions{apiHost: {QPS: 5, TenantQPS: 2}}, bucket(100, 100)},
		"two learned rates":       {nil, bucket(5, 10).on(apiHost, bucket(4, 10))},
	}, func(t *testing.T, c limits) {
		once(t, throttle.Options{Upstreams: c.declared}, func(t *testing.T, r *rig) {
			r.follow(c.policy)
			var taken atomic.Int64
			// The tenant is asked for each time that a worker takes a key.
			tenant := wrappers.WithTenant(func(key string) string { taken.Add(1); return key[:1] })
			r.start("c", 10, func(ctx context.Context, key string) error {
				return errors.Join(r.get(ctx, apiHost, key), r.get(ctx, otherHost, key))
			}, tenant).add(keys(400, "a/", "b/", "c/")...)
			pass(time.Minute)
			// The keys change lines once more whenever one of the breakers opens.
			trips := int(r.upstream(apiHost).Trips + r.upstream(otherHost).Trips)
			between(t, "times that each key was taken", int(taken.Load())/1200, 1, 5+trips)
		})
	})
}

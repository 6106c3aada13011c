package bench

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/go-logr/logr"

	"github.com/reconcilethrottle/reconcile-throttle/internal/leasetest"
	"github.com/reconcilethrottle/reconcile-throttle/throttle/lease"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

type replicasResult struct {
	ratio           float64
	refused, writes int
}

// spread runs 3750 objects on the bucket upstream, over replicas that all start at
// the same moment with ten workers each.
func spread(replicas int, share bool, seed uint64) (r replicasResult) {
	simulate(func() {
		w := newWorld(scenario{objects: 3750, requests: 3, limit: tenASecond}, seed)
		server := leasetest.NewServer(requestTime / 2)
		ctx, cancel := context.WithCancel(context.Background())
		var running sync.WaitGroup
		keys := w.keys()
		for shard := range slices.Chunk(keys, (len(keys)+replicas-1)/replicas) {
			running.Go(func() {
				t := newThrottle(logr.Discard())
				if share {
					sharer := must(lease.New(ctx, t, server, lease.Options{Namespace: "operators", Name: "registry"}))
					running.Go(func() { check(sharer.Start(ctx)) })
				}
				o, wrapped := wrappers.Controller(t, "bench", withUnnamedQueue(baseOptions(logr.Discard())), w.reconciler(w))
				o.Reconciler = wrapped
				_, stop := start(o, shard)
				<-ctx.Done()
				stop()
			})
		}
		r.ratio = w.await()
		cancel()
		running.Wait()
		r.refused, r.writes = len(w.refused), server.Calls("create")+server.Calls("update")
	})
	return r
}

func measureReplicas(replicas int, share bool) replicasResult {
	all := runAll(5, func(seed uint64) replicasResult { return spread(replicas, share, seed) })
	return replicasResult{
		ratio:   quantile(all, 0.5, func(r replicasResult) float64 { return r.ratio }),
		refused: quantile(all, 0.5, func(r replicasResult) int { return r.refused }),
		writes:  quantile(all, 0.5, func(r replicasResult) int { return r.writes }),
	}
}

func BenchmarkReplicas(b *testing.B) {
	for _, replicas := range []int{8, 375} {
		for _, share := range []bool{false, true} {
			b.Run(fmt.Sprintf("%d/shared=%t", replicas, share), func(b *testing.B) {
				var r replicasResult
				for b.Loop() {
					r = measureReplicas(replicas, share)
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(r.ratio, "time/floor")
				b.ReportMetric(float64(r.refused), "429s")
				b.ReportMetric(float64(r.writes), "API-writes")
			})
		}
	}
}

func TestReplicas(t *testing.T) {
	for replicas, maxRatio := range map[int]float64{8: 1.15, 375: 1.5} {
		alone, shared := measureReplicas(replicas, false), measureReplicas(replicas, true)
		if shared.ratio > maxRatio || shared.refused > alone.refused/2 {
			t.Errorf("%d replicas: %+v with sharing, and %+v without", replicas, shared, alone)
		}
	}
}

// Clients that compete for one limit must not take each other for noise, and race.
func TestReplicasThatDoNotShareStillSlowDown(t *testing.T) {
	if alone := measureReplicas(8, false); alone.refused > 1000 {
		t.Errorf("%+v", alone)
	}
}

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
		for i, shard := range slices.Collect(slices.Chunk(keys, (len(keys)+replicas-1)/replicas)) {
			running.Go(func() {
				t := newThrottle(logr.Discard(), seed*uint64(replicas)+uint64(i))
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
		took, _ := w.await(giveUp * w.floor())
		r.ratio = float64(took) / float64(w.floor())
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

// One client cannot always tell a crowd from shedding, but a few that do not
// share must not collapse. Hundreds take too long to simulate here.
func TestReplicas(t *testing.T) {
	for _, row := range []struct {
		name     string
		replicas int
		share    bool
	}{{"8, no Lease", 8, false}, {"8, with a Lease", 8, true}, {"375, with a Lease", 375, true}} {
		withRerun(t, func(t testing.TB) {
			r := measureReplicas(row.replicas, row.share)
			cell := func(column string) figure { return published(t, "Replicas", row.name, column)[0] }
			cell("Time / floor").atMost(t, r.ratio, tailMargin)
			cell("429s").atMost(t, float64(r.refused), countMargin)
			cell("API writes").atMost(t, float64(r.writes), countMargin)
		})
	}
}

package bench

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
	"github.com/reconcilethrottle/reconcile-throttle/throttle/lease"
)

const replicas = 12

// BenchmarkReplicas deals one row's objects out among replicas that start together, each with Controller alone.
func BenchmarkReplicas(b *testing.B) {
	c := rowNamed("bucket-10x")
	for _, row := range []struct {
		name  string
		share bool
	}{{"Lease", true}, {"no-Lease", false}} {
		sim.Report(b, row.name, func() sim.Figures {
			runs := sim.Parallel(seeds, func(seed uint64) replicasResult { return playReplicas(c, row.share, seed) })
			slices.SortFunc(runs, func(a, b replicasResult) int { return cmp.Compare(a.took, b.took) })
			median := runs[seeds/2]
			figures := median.figures(c)
			figures["Lease-writes"] = float64(median.writes)
			return figures
		})
	}
}

type replicasResult struct {
	result
	writes int
}

func playReplicas(c Case, share bool, seed uint64) (r replicasResult) {
	sim.Run(func() {
		w, server := newWorld(c, seed), newLeaseServer()
		ctx, cancel := context.WithCancel(context.Background())
		var sharers sync.WaitGroup
		var options []controller.Options
		for i := range uint64(replicas) {
			t := sim.NewThrottle(w.log, seed*replicas+i)
			if share {
				sharer := must(lease.New(ctx, t, server, lease.Options{Namespace: leaseNamespace, Name: "registry"}))
				sharers.Go(func() { sim.Check(sharer.Start(ctx)) })
			}
			options = append(options, throttled(w, t, w))
		}
		r.result = w.run(drawPatience(c), options...)
		cancel()
		sharers.Wait()
		r.writes = server.writes
	})
	return r
}

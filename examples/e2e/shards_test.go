//go:build e2e

package e2e

import (
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// TestShards runs three operators that share one registry and one Lease.
func TestShards(t *testing.T) {
	t.Parallel()
	s, r := startAPIServer(t), startRegistry(t)
	start := func(shard string) *operator { return startOperator(s, r, "--shard="+shard) }
	a, b, c := start("a"), start("b"), start("c")

	t.Log("Only shard a has work, so only it is told to come back later.")
	end := r.refuseAll(withHint)
	s.createClusters(r, "a", fleetSize/3)
	for _, o := range []*operator{a, b, c} {
		waitFor(t, "the trip to reach every shard", func() bool { return o.registryStatus().State == throttle.Open })
	}
	waitFor(t, "the requests under way to be refused", func() bool { return a.status().Running == 0 })
	end() // from here on, only the cooldown holds anyone back
	refusals := r.traffic()
	if len(refusals) == 0 || refusals.refused() != len(refusals) {
		t.Fatalf("%d of %d requests got 429, want all", refusals.refused(), len(refusals))
	}
	// The log's times are those of the answers, so each hint ends after this.
	cooldownEnds := refusals[0].at.Add(retryAfter)

	t.Log("The others get work, and shard a is killed and restarted.")
	a.kill()
	a.checkQuiet()
	a = start("a")
	s.createClusters(r, "b", fleetSize/3)
	s.createClusters(r, "c", fleetSize/3)
	for _, o := range []*operator{a, b, c} {
		waitFor(t, "every shard to hold its keys", func() bool {
			return o.registryStatus().Waiting > 0 || time.Now().After(cooldownEnds)
		})
	}
	left := time.Until(cooldownEnds)
	if left <= 0 {
		t.Error("the cooldown ended before every shard was holding keys")
	}

	t.Logf("With %v of the cooldown left, nothing is sent early and nothing is lost.", left.Round(time.Second))
	s.waitForFinished(fleetSize)
	after := r.traffic()[len(refusals):]
	if early := after.between(time.Time{}, cooldownEnds); len(early) > 0 {
		t.Errorf("%d requests came early, the first by %v", len(early), cooldownEnds.Sub(early[0].at))
	}
	t.Logf("After the cooldown, %d of %d requests got 429.", after.refused(), len(after))
	for _, o := range []*operator{a, b, c} {
		o.checkQuiet()
	}
}

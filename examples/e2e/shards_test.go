//go:build e2e

package e2e

import (
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// shardSize is small enough for a busy machine to create every Cluster within the cooldown.
const shardSize = 50

// TestShards runs three operators that share one registry and one Lease.
func TestShards(t *testing.T) {
	t.Parallel()
	s, r := startAPIServer(t), startRegistry(t)
	start := func(shard string) *operator { return startOperator(s, r, "--shard="+shard) }
	// By default cooldowns start short, and only grow towards a Retry-After. No other process has
	// this flag, so only the Lease can hold them for that long.
	a := startOperator(s, r, "--shard=a", "--throttle-breaker-min-cooldown="+retryAfter.String())
	b, c := start("b"), start("c")

	t.Log("The registry refuses everybody, but only shard a has work, so only its breaker opens.")
	end := r.refuseAll(withHint)
	s.createClusters(r, "a", shardSize)
	for _, o := range []*operator{a, b, c} {
		waitFor(t, "the trip to reach every shard", func() bool { return o.registryStatus().State == throttle.Open })
	}

	// Shard a sends probes, and one that is served would rightly end the
	// cooldown. So the registry goes on refusing until that process has gone.
	t.Log("Shard a is killed and restarted, and the others get work.")
	a.kill()
	a.checkQuiet()
	waitFor(t, "the requests under way to be logged", func() bool {
		sent := len(r.traffic())
		time.Sleep(time.Second)
		return len(r.traffic()) == sent
	})
	end() // from here on, only the cooldown holds anyone back
	refusals := r.traffic()
	if len(refusals) == 0 || refusals.refused() != len(refusals) {
		t.Fatalf("%d of %d requests got 429, want all", refusals.refused(), len(refusals))
	}
	// The log's times are those of the answers, so the breaker opened after the first of them.
	cooldownEnds := refusals[0].at.Add(retryAfter)
	a = start("a")
	s.createClusters(r, "b", shardSize)
	s.createClusters(r, "c", shardSize)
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
	s.waitForFinished(3 * shardSize)
	after := r.traffic()[len(refusals):]
	if early := after.between(time.Time{}, cooldownEnds); len(early) > 0 {
		t.Errorf("%d requests came early, the first by %v", len(early), cooldownEnds.Sub(early[0].at))
	}
	t.Logf("After the cooldown, %d of %d requests got 429.", after.refused(), len(after))
	for _, o := range []*operator{a, b, c} {
		o.checkQuiet()
	}
}

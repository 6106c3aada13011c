//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// TestIncident takes one fleet through a crash, a change of the cap and an outage.
func TestIncident(t *testing.T) {
	t.Parallel()
	s, r := startAPIServer(t), startRegistry(t)
	s.createClusters(r, "prod", fleetSize)

	t.Log("The operator is killed midway, and restarted.")
	killed := startOperator(s, r, "--image-cache=false")
	s.waitForFinished(fleetSize / 5)
	killed.kill()
	killed.checkQuiet()
	if s.finished() == fleetSize {
		t.Fatal("the operator had finished before it was killed")
	}
	old, sent := s.leader(), len(r.traffic())
	o := startOperator(s, r, "--image-cache=false")
	waitFor(t, "the new leader to work", func() bool {
		return *s.leader().HolderIdentity != *old.HolderIdentity && len(r.traffic()) > sent+2*registryRate
	})
	elected := s.leader()

	t.Log("The ConfigMap lowers the cap, and then raises it while keys wait.")
	s.setCap("2")
	waitFor(t, "the cap to fall", func() bool { st := o.status(); return st.MaxConcurrent == 2 && st.Running <= 2 })
	thaw := r.freeze()
	o.waitAtCap(2)
	s.setCap("12")
	o.waitAtCap(12)
	thaw()

	t.Log("The registry refuses everything, for longer than a leader lease lasts.")
	end := r.refuseAll(withoutHint)
	waitFor(t, "the breaker to open", func() bool { return o.registryStatus().State == throttle.Open })
	opened := time.Now()

	// A deletion does not wait for the registry.
	waitFor(t, "an Event on a held Cluster", func() bool { return s.heldCluster() != nil })
	must(t, s.Delete(t.Context(), s.heldCluster()))
	waitFor(t, "the deletion", func() bool { return len(s.clusters()) == fleetSize-1 })

	waitFor(t, "the leader to renew its lease throughout", func() bool {
		o.mustBeRunning()
		lease := s.leader()
		return lease.RenewTime.Sub(opened) > time.Duration(*lease.LeaseDurationSeconds)*time.Second
	})
	// What the alerts rely on.
	if o.metric("reconcile_throttle_breaker_open") == 0 || o.metric("reconcile_throttle_waiting_items") == 0 {
		t.Errorf("the metrics do not show the outage; status: %+v", o.status())
	}
	lasted := time.Since(opened)
	// Calls that were under way at the trip, and then probes.
	if n, most := len(r.traffic().between(opened, time.Now())), 12+int(lasted.Seconds()); n > most {
		t.Errorf("%d requests in %v with the breaker open, want at most %d", n, lasted, most)
	}

	t.Log("The backlog clears at the limit's pace, nothing is lost, and the leader is the same.")
	// The backlog is counted in keys and not in unfinished Clusters: a restarted
	// operator with no cache looks up the finished ones again too.
	backlog := o.backlog()
	end()
	ended := time.Now()
	s.waitForFinished(fleetSize - 1)
	waitFor(t, "the backlog to clear", func() bool { return o.backlog() == 0 })
	took, needed := time.Since(ended), timeAtLimit(backlog*requestsPerLookup)
	after := r.traffic().between(ended, time.Now())
	t.Logf("%d keys took %.1f s, %.2f times what the limit needs. The first request came after %.1f s, and %d of %d got 429.",
		backlog, took.Seconds(), took.Seconds()/needed.Seconds(), after[0].at.Sub(ended).Seconds(), after.refused(), len(after))
	if took.Seconds() > allowedSlowdown*needed.Seconds() {
		t.Errorf("the backlog took %v, want at most %v times the %v that the limit needs", took, allowedSlowdown, needed)
	}
	if now := s.leader(); *now.HolderIdentity != *elected.HolderIdentity || *now.LeaseTransitions != *elected.LeaseTransitions {
		t.Errorf("the leader lease changed hands: it was %v and is %v", &elected, &now)
	}
	o.checkQuiet()

	t.Log("A bad value in the ConfigMap is logged, and changes nothing.")
	s.setCap("plenty")
	waitFor(t, "the complaint", func() bool { return strings.Contains(o.log(), "THROTTLE_MAX_CONCURRENT") })
	if got := o.status().MaxConcurrent; got != 12 {
		t.Errorf("the cap is %d, want 12 still", got)
	}
}

func (s *apiServer) leader() coordinationv1.LeaseSpec {
	s.t.Helper()
	var lease coordinationv1.Lease
	s.get("fleet-leader", &lease)
	return lease.Spec
}

func (s *apiServer) setCap(value string) {
	s.t.Helper()
	var configMap corev1.ConfigMap
	s.get("fleet-throttle", &configMap)
	configMap.Data["THROTTLE_MAX_CONCURRENT"] = value
	must(s.t, s.Update(s.t.Context(), &configMap))
}

// heldCluster returns a Cluster that has a Throttled Event and is not yet Ready.
func (s *apiServer) heldCluster() client.Object {
	s.t.Helper()
	var events eventsv1.EventList
	must(s.t, s.informers.List(s.t.Context(), &events))
	for _, c := range s.clusters() {
		throttled := func(e eventsv1.Event) bool { return e.Reason == "Throttled" && e.Regarding.UID == c.UID }
		if c.Status.Version == "" && slices.ContainsFunc(events.Items, throttled) {
			return c.DeepCopy()
		}
	}
	return nil
}

// waitAtCap waits until n items run and the cap is what holds the rest.
func (o *operator) waitAtCap(n int) {
	o.t.Helper()
	waitFor(o.t, fmt.Sprintf("work to queue behind a cap of %d", n), func() bool {
		status := o.status()
		if status.Running > n {
			o.t.Fatalf("%d items run under a cap of %d", status.Running, n)
		}
		return status.MaxConcurrent == n && status.Running == n &&
			slices.ContainsFunc(status.Controllers, func(c throttle.ControllerStatus) bool { return c.Reason == "cap" })
	})
}

// backlog is the number of keys that are waiting or running, over both controllers.
func (o *operator) backlog() (keys int) {
	o.t.Helper()
	for _, c := range o.status().Controllers {
		keys += c.Waiting + c.Running
	}
	return keys
}

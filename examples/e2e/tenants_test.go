//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/api/v1alpha1"
)

const (
	tenantSize = 50
	// refusedTenant sorts first, so its keys are at the front of the first list.
	refusedTenant = "alpha"
)

var servedTenants = []string{"beta", "delta", "gamma"}

// TestTenants runs a fleet that has one refused namespace and a mirror that always
// refuses, beside a fleet of the served namespaces alone. Each has its own servers.
// They run at the same time, so that whatever else the machine does slows both.
func TestTenants(t *testing.T) {
	calm, calmRegistry := startAPIServer(t), startRegistry(t)
	s, r := startAPIServer(t), startRegistry(t)
	s.createClustersFrom(r.imageIn(refusedRepository), refusedTenant, tenantSize)
	for _, tenant := range servedTenants {
		calm.createClusters(calmRegistry, tenant, tenantSize)
		s.createClusters(r, tenant, tenantSize)
	}

	start := time.Now()
	calmOperator := startOperator(calm, calmRegistry, "--image-cache=false")
	troubledStart := time.Now()
	o := startOperator(s, r, "--image-cache=false", "--mirror="+r.mirror)
	served := len(servedTenants) * tenantSize
	var calmTook, took time.Duration
	waitFor(t, "the served namespaces of both fleets", func() bool {
		calmOperator.mustBeRunning()
		o.mustBeRunning()
		if calmTook == 0 && calm.finished() == served {
			calmTook = time.Since(start)
		}
		if took == 0 && s.finished() == served {
			took = time.Since(troubledStart)
		}
		return calmTook > 0 && took > 0
	})
	toMirror := r.trafficTo(r.mirror)
	t.Logf("The served namespaces took %.1f s, and %.1f s with no trouble. The mirror got %d requests, and %d of the source's %d got 429.",
		took.Seconds(), calmTook.Seconds(), len(toMirror), r.traffic().refused(), len(r.traffic()))
	if took.Seconds() > allowedSlowdown*calmTook.Seconds() {
		t.Errorf("that is over %v times as long", allowedSlowdown)
	}
	if len(toMirror) == 0 || len(toMirror) >= served {
		t.Errorf("the mirror got %d requests, want some, but under one for each Cluster", len(toMirror))
	}

	o.checkHeld()
	if !slices.ContainsFunc(s.clusters(), isWaiting) {
		t.Error("no refused Cluster says that it is waiting")
	}

	t.Log("The tenant's quota is raised, and an annotation frees it long before its Retry-After ends.")
	r.raiseQuota()
	s.askForReset(r.host)
	s.waitForFinished(served + tenantSize)
	o.checkQuiet()
}

func (s *apiServer) askForReset(upstream string) {
	s.t.Helper()
	var configMap corev1.ConfigMap
	s.get("fleet-throttle", &configMap)
	metav1.SetMetaDataAnnotation(&configMap.ObjectMeta, "fleet.example.com/reset", upstream)
	must(s.t, s.Update(s.t.Context(), &configMap))
}

func isWaiting(c v1alpha1.Cluster) bool {
	ready := meta.FindStatusCondition(c.Status.Conditions, v1alpha1.ConditionReady)
	return ready != nil && ready.Reason == v1alpha1.ReasonWaiting
}

// checkHeld wants the status to name the refused tenant alone, and to show that the Retry-After
// binds the keys that got it.
func (o *operator) checkHeld() {
	o.t.Helper()
	status := o.status()
	var tenants []string
	for _, h := range status.Tenants {
		// One that is done may still be listed with a rate of its own.
		if h.Upstream == o.upstream && h.Cause == "retry-after" {
			tenants = append(tenants, h.Name)
		}
	}
	if !slices.Equal(tenants, []string{refusedTenant}) || len(status.Keys) == 0 {
		o.t.Errorf("the status should hold %s alone, and some of its keys: %s", refusedTenant, o.get("/debug/throttle"))
	}
	for _, k := range status.Keys {
		if !strings.HasPrefix(k.Key, refusedTenant+"/") || time.Until(k.Until) < tenantRetryAfter/2 {
			o.t.Errorf("%s is held until %v, want only keys of %s, for most of %v", k.Key, k.Until, refusedTenant, tenantRetryAfter)
		}
	}
}

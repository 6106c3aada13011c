//go:build e2e

package e2e

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/api/v1alpha1"
)

const (
	scanSize            = 200
	scanRate, scanBurst = 8, 20
	// failuresToFindLimit is how many more Clusters the library may see fail than stock does.
	failuresToFindLimit = 10
)

// TestScan runs a controller that is shaped like Flux's image-reflector, with and without
// the library. Its client's own retries already get it through the limit, so the library
// must save 429s without costing time or marking healthy objects as failed.
//
// Each run has its own servers. They run at the same time, so that whatever else the
// machine does slows both.
func TestScan(t *testing.T) {
	stock, wrapped := prepareScan(t), prepareScan(t)
	stock.start("--unthrottled")
	wrapped.start("--throttle-workers=4") // the Deployment asks for 10
	waitFor(t, "both fleets to be scanned", func() bool {
		stockDone, wrappedDone := stock.done(), wrapped.done()
		return stockDone && wrappedDone
	})
	stock.report("Stock")
	wrapped.report("Wrapped")

	if got, most := len(wrapped.failures()), len(stock.failures())+failuresToFindLimit; got > most {
		t.Errorf("%d Clusters were marked failed, want at most %d", got, most)
	}
	if most := stock.took + stock.took/10; wrapped.took > most {
		t.Errorf("it took %v, want at most %v", wrapped.took, most)
	}
	if got, stocks := wrapped.registry.traffic().refused(), stock.registry.traffic().refused(); 3*got >= stocks {
		t.Errorf("%d requests got 429, want under a third of stock's %d", got, stocks)
	}
}

// scan is one operator's pass over a fleet of its own.
type scan struct {
	*apiServer
	registry *registry
	operator *operator
	failures func() map[string]string
	began    time.Time
	took     time.Duration // zero until every Cluster is Ready
}

func prepareScan(t *testing.T) *scan {
	t.Helper()
	s := &scan{apiServer: startLenientAPIServer(t), registry: startRegistryWithLimit(t, scanRate, scanBurst)}
	s.failures = s.watchFailures()
	s.createClusters(s.registry, "prod", scanSize)
	return s
}

func (s *scan) start(flag string) {
	s.began = time.Now()
	s.operator = startOperator(s.apiServer, s.registry, "--scan", flag)
}

func (s *scan) done() bool {
	s.operator.mustBeRunning()
	ready := 0
	for _, c := range s.clusters() {
		if meta.IsStatusConditionTrue(c.Status.Conditions, v1alpha1.ConditionReady) {
			ready++
		}
	}
	if ready == scanSize && s.took == 0 {
		s.took = time.Since(s.began)
	}
	return s.took > 0
}

func (s *scan) report(name string) {
	s.t.Helper()
	all, failures := s.registry.traffic(), s.failures()
	s.t.Logf("%s: %.1f s, %d of %d requests got 429, and %d of %d Clusters were marked failed.",
		name, s.took.Seconds(), all.refused(), len(all), len(failures), scanSize)
	for cluster, message := range failures {
		s.t.Logf("For example %s: %s", cluster, message)
		break
	}
}

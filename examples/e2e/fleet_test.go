//go:build e2e

package e2e

import (
	"os"
	"testing"
	"time"
)

// The unwrapped operator is here for the table, and to show that the registry's
// limit is one that an operator runs into.
func TestFleetUnwrapped(t *testing.T) {
	if os.Getenv("E2E_BASELINE") == "" {
		t.Skip("set E2E_BASELINE=1 to measure the operator without the library")
	}
	m, _ := measure(t, "unwrapped", 3*time.Minute, "--unthrottled", "--image-cache=false")
	if m.finished == 0 || m.traffic.refused() == 0 {
		t.Errorf("%d Clusters are finished and %d requests got 429, want some of each", m.finished, m.traffic.refused())
	}
}

func TestFleetWithoutCache(t *testing.T) {
	m, o := measure(t, "wrapped, cache off", patience, "--image-cache=false")
	checkFinished(t, m, o)
	checkFewRefusals(t, m.traffic)
}

func TestFleetWithCache(t *testing.T) {
	m, o := measure(t, "wrapped, cache on", patience)
	checkFinished(t, m, o)
	// Uncached, each Cluster costs six requests.
	if len(m.traffic) >= fleetSize {
		t.Errorf("%d Clusters on %d releases took %d requests, want under one each", fleetSize, releases, len(m.traffic))
	}
	if n := o.metric("reconcile_throttle_cache_lookups_total"); n < 2*fleetSize {
		t.Errorf("the metrics count %d lookups, want one for each Cluster and controller", n)
	}
}

func checkFinished(t *testing.T, m measurement, o *operator) {
	t.Helper()
	if m.finished != fleetSize {
		t.Errorf("%d of %d Clusters are finished; status: %+v", m.finished, fleetSize, o.status())
	}
	if n := o.metric("controller_runtime_reconcile_errors_total"); n != 0 {
		t.Errorf("controller-runtime counts %d errors, want none", n)
	}
	if want := m.traffic.refused(); want > 0 {
		if got := o.metric("reconcile_throttle_refusals_total"); got != want {
			t.Errorf("the metrics count %d refusals, and nginx %d", got, want)
		}
	}
	o.checkQuiet()
}

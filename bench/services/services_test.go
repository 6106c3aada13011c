package services

import (
	"cmp"
	"slices"
	"testing"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	goleak.VerifyTestMain(m)
}

var scenarios = slices.Concat(registryScenarios, gitHubScenarios, awsScenarios, []scenario{azureScenario}, kubernetesScenarios, restScenarios)

// BenchmarkServices gives virtual time and refusals for stock controller-runtime,
// for a wrapped controller, and for one with Transport too.
func BenchmarkServices(b *testing.B) {
	for _, s := range scenarios {
		b.Run(s.name, func(b *testing.B) {
			for _, how := range []setUp{stock, controllerAlone, withTransport} {
				sim.Report(b, string(how), func() sim.Figures { return median(s, how) })
			}
		})
	}
}

// median gives the middle run by time. Each has its own seed for the library's jitter.
// That of the SDKs cannot be seeded, nor can the order of workers that wake together.
func median(s scenario, how setUp) sim.Figures {
	const seeds = 5
	runs := sim.Parallel(seeds, func(seed uint64) result { return run(s, how, seed) })
	slices.SortFunc(runs, func(a, b result) int { return cmp.Compare(a.took, b.took) })
	r, unit := runs[seeds/2], "seconds"
	if r.took >= giveUp {
		unit = "seconds-and-not-done"
	}
	return sim.Figures{unit: r.took.Seconds(), "refusals": float64(r.refusals)}
}

func TestEveryModelFinishesWithTransport(t *testing.T) {
	for _, s := range scenarios {
		if r := run(s, withTransport, 0); r.took >= giveUp {
			t.Errorf("%s is not done after %v and %d refusals", s.name, r.took, r.refusals)
		}
	}
}

package services

import (
	"cmp"
	"slices"
	"testing"
)

var scenarios = slices.Concat(registryScenarios, gitHubScenarios, awsScenarios, []scenario{azureScenario}, kubernetesScenarios, restScenarios)

// median returns the middle run by time. Each has its own seed for the library's jitter.
// That of the SDKs cannot be seeded, nor can the order of workers that wake together.
func median(s scenario, how setUp) result {
	const runs = 3
	results := make([]result, runs)
	for i := range results {
		s.seed = uint64(i)
		results[i] = run(s, how)
	}
	slices.SortFunc(results, func(a, b result) int { return cmp.Compare(a.took, b.took) })
	return results[runs/2]
}

// BenchmarkServices gives virtual time and refusals for stock controller-runtime,
// for a wrapped controller, and for one with Transport too.
func BenchmarkServices(b *testing.B) {
	for _, s := range scenarios {
		for _, how := range []setUp{stock, controllerAlone, withTransport} {
			b.Run(s.name+"/"+string(how), func(b *testing.B) {
				var r result
				for b.Loop() {
					r = median(s, how)
				}
				b.ReportMetric(0, "ns/op") // real time says nothing here
				b.ReportMetric(r.took.Seconds(), "seconds")
				b.ReportMetric(float64(r.refusals), "refusals")
			})
		}
	}
}

package bench

import (
	"testing"
)

const (
	seeds     = 9
	peerSeeds = 3 // peers that retry hard are slow to simulate
	draws     = 200
)

// applies reports whether a contender is run on a scenario.
func (c contender) applies(s scenario) bool {
	return !s.transport || c.name != controllerAlone.name && c.name != reconcilerAlone.name
}

func (m summary) report(b *testing.B) {
	b.ReportMetric(0, "ns/op") // real time says nothing here
	b.ReportMetric(m.ratio, "time/floor")
	b.ReportMetric(float64(m.refused), "429s")
	b.ReportMetric(float64(m.lines), "log-lines")
}

func benchmarkTable(b *testing.B, scenarios []scenario, contenders []contender, seeds int) {
	for _, s := range scenarios {
		for _, c := range contenders {
			if c.applies(s) {
				b.Run(s.name+"/"+c.name, func(b *testing.B) {
					var m summary
					for b.Loop() {
						m = measure(s, c, seeds)
					}
					m.report(b)
				})
			}
		}
	}
}

func BenchmarkLibrary(b *testing.B) { benchmarkTable(b, scenarios, library, seeds) }

func BenchmarkHardCases(b *testing.B) {
	benchmarkTable(b, hardCases, judged, seeds)
	benchmarkTable(b, hardCases, peers[4:], peerSeeds)
}

func BenchmarkPeers(b *testing.B) { benchmarkTable(b, scenarios, peers, peerSeeds) }

func TestTargets(t *testing.T) {
	for _, s := range scenarios {
		for _, c := range library {
			if !c.applies(s) {
				continue
			}
			m := measure(s, c, seeds)
			if c.isJudged() && (m.ratio > s.maxRatio || m.refused > s.maxRefused) {
				t.Errorf("%s with %s: %.3f of the floor and %d refusals, want at most %.2f and %d",
					s.name, c.name, m.ratio, m.refused, s.maxRatio, s.maxRefused)
			}
			cell := published(t, "One rate limit", s.name, labels[c.name])
			cell[0].atMost(t, m.ratio, ratioMargin)
			cell[1].atMost(t, float64(m.refused), countMargin)
			cell[2].atMost(t, float64(m.lines), countMargin)
		}
	}
}

func TestHardCases(t *testing.T) {
	for _, s := range hardCases {
		for _, c := range judged {
			withRerun(t, func(t testing.TB) {
				m, cell := measure(s, c, seeds), published(t, "Hard cases", s.name, labels[c.name])
				cell[0].atMost(t, m.ratio, ratioMargin)
				cell[1].atMost(t, float64(m.refused), countMargin)
			})
		}
	}
}

// A model that let anyone finish on time would make every target meaningless.
func TestTheUnwrappedControllerCollapses(t *testing.T) {
	bucket := named("bucket")
	bucket.objects = 150
	if m := measure(bucket, peers[1], 1); m.ratio < 2 || m.refused < 1000 {
		t.Errorf("%.2f of the floor and %d refusals", m.ratio, m.refused)
	}
}

// sweepResult sums up the runs on randomly drawn upstreams.
type sweepResult struct {
	median, worst float64
	p95           float64
	onTime        float64 // share of the draws within their target for time
	inBudget      float64 // and within that for 429s
	worstCase     string
}

// The law is tuned on the draws numbered from one of these, and judged on those from the other.
const firstTuningDraw, firstReportedDraw = 0, 50_000

func sweep(firstSeed uint64, c contender) sweepResult {
	type drawn struct {
		scenario
		result
	}
	all := runAll(draws, func(i uint64) drawn {
		s := draw(firstSeed + i)
		return drawn{s, run(s, c.unnamed(), i)}
	})
	ratio := func(d drawn) float64 { return d.ratio }
	r := sweepResult{median: quantile(all, 0.5, ratio), p95: quantile(all, 0.95, ratio), worst: quantile(all, 1, ratio)}
	for _, d := range all {
		if d.ratio <= d.maxRatio {
			r.onTime += 1.0 / draws
		}
		if len(d.refused) <= d.maxRefused {
			r.inBudget += 1.0 / draws
		}
		if d.ratio == r.worst {
			r.worstCase = d.name
		}
	}
	return r
}

func BenchmarkSweep(b *testing.B) {
	for _, c := range library {
		b.Run(c.name, func(b *testing.B) {
			var r sweepResult
			for b.Loop() {
				r = sweep(firstReportedDraw, c)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(r.median, "median-time/floor")
			b.ReportMetric(r.p95, "p95-time/floor")
			b.ReportMetric(r.worst, "worst-time/floor")
			b.ReportMetric(100*r.onTime, "%-within-1.2")
			b.ReportMetric(100*r.inBudget, "%-within-429-budget")
			b.Log("worst:", r.worstCase)
		})
	}
}

func TestSweep(t *testing.T) {
	for _, c := range library {
		r := sweep(firstReportedDraw, c)
		cell := func(column string) figure { return published(t, "Random limits", labels[c.name], column)[0] }
		cell("Median").atMost(t, r.median, ratioMargin)
		cell("95th percentile").atMost(t, r.p95, tailMargin)
		cell("Worst").atMost(t, r.worst, extremeMargin)
		cell("Within 1.2").atLeast(t, 100*r.onTime, percentMargin)
		cell("Within the budget").atLeast(t, 100*r.inBudget, percentMargin)
	}
}

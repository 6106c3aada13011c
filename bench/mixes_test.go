package bench

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	mixes    = 500
	mixSeeds = 3

	// The library is tuned on the mixes numbered from one of these, and judged on
	// those from the other.
	firstTuningMix   = 0
	firstReportedMix = 1_000_000

	// worstHarmFactor is the factor that every mix is meant to keep to.
	worstHarmFactor = 3
)

// medianRun returns the median of a mix's runs, and its seed. It stops once most
// of them have lasted for patience, since the median then has too.
func medianRun(number uint64, patience time.Duration, run func(seed uint64) outcome) (outcome, uint64) {
	type seeded struct {
		outcome
		seed uint64
	}
	var runs []seeded
	slow := 0
	for seed := number * mixSeeds; len(runs) < mixSeeds; seed++ {
		o := run(seed)
		if o.Longest >= patience {
			slow++
		}
		if slow > mixSeeds/2 {
			return o, seed
		}
		runs = append(runs, seeded{o, seed})
	}
	slices.SortFunc(runs, func(a, b seeded) int { return cmp.Compare(a.Longest, b.Longest) })
	return runs[mixSeeds/2].outcome, runs[mixSeeds/2].seed
}

// verdict compares the library with doing without it, on one mix.
type verdict struct {
	number, seed  uint64
	mix, baseline string
	ours, without outcome
}

// harm is the factor in "so many times as long, plus harmSlack". It is never
// under 1, because the baselines are not run for long enough to tell.
func (v verdict) harm() float64 {
	if v.without.GaveUp {
		return 1
	}
	return max(float64(v.ours.Longest-harmSlack)/float64(v.without.Longest), 1)
}

func (o outcome) String() string {
	if o.GaveUp {
		return fmt.Sprintf("over %.1fs, %d 429s", o.Longest.Seconds(), o.Refused)
	}
	return fmt.Sprintf("%.1fs, %d 429s", o.Longest.Seconds(), o.Refused)
}

func (v verdict) String() string {
	return fmt.Sprintf("harm %.2f: -mix %d -seed %d: ours %v; %s %v\n\t%s",
		v.harm(), v.number, v.seed, v.ours, cmp.Or(v.baseline, "without"), v.without, v.mix)
}

// forLibrary is the mix as the library is timed on it.
//
// A key is not blamed for obeying a Retry-After that shedding gave to that very
// key: the upstream would have served it sooner, so a baseline gains that time
// only by disobeying. No other Retry-After is excused. Those of limits and outages
// are true to within a second, so disobeying them gains nothing, and one that was
// given to another key is the library's own choice to obey.
func forLibrary(s scenario) scenario {
	s.excuseHints = true
	return s
}

// judge runs the library first, since its time says how long the baselines have
// to run. Its own cut-off depends on theirs in turn, so that starts from the floor
// and grows for as long as the baselines turn out to be slow too.
func judge(s scenario, number uint64, c contender, known *baselineRuns) verdict {
	v := verdict{number: number, mix: s.name}
	ours := forLibrary(s)
	for ours.patience = cutOff * allowed(s.floor()); ; ours.patience *= cutOff {
		v.ours, v.seed = medianRun(number, ours.patience, func(seed uint64) outcome { return outcomeOf(run(ours, c.unnamed(), seed)) })
		if v.ours.Longest <= harmSlack {
			v.without = outcome{GaveUp: true}
			return v
		}
		needed := v.ours.Longest - harmSlack
		if v.ours.GaveUp {
			needed = ours.patience / cutOff
		}
		v.without, v.baseline = known.without(s, number, needed)
		if !v.ours.GaveUp || !v.without.GaveUp {
			return v
		}
		if ours.patience > hopeless {
			panic(fmt.Sprintf("nobody can finish mix %d: %s", number, s.name))
		}
	}
}

// hopeless is longer than any mix that can be finished takes.
const hopeless = 7 * 24 * time.Hour

// verdicts are those of a sweep, worst first.
type verdicts []verdict

func sweepMixes(first uint64, n int, c contender, known *baselineRuns) verdicts {
	return judgeAll(n, func(i uint64) verdict { return judge(drawMix(first+i), first+i, c, known) })
}

func judgeAll(n int, judge func(i uint64) verdict) verdicts {
	// The live heap is tiny, so by default the collector would run all the time.
	const lazyGC = 1000
	defer debug.SetGCPercent(debug.SetGCPercent(lazyGC))
	all := runAll(n, judge)
	slices.SortStableFunc(all, func(a, b verdict) int { return cmp.Compare(b.harm(), a.harm()) })
	return all
}

// within returns the share of the mixes whose harm is at most factor.
func (all verdicts) within(factor float64) float64 {
	n := 0
	for _, v := range all {
		if v.harm() <= factor {
			n++
		}
	}
	return float64(n) / float64(len(all))
}

func (all verdicts) String() string {
	return fmt.Sprintf("of %d mixes, %.1f%% are within %v times and %.1f%% within %v; the worst is %.2f",
		len(all), 100*all.within(harmFactor), harmFactor, 100*all.within(worstHarmFactor), worstHarmFactor, all[0].harm())
}

func reportedMixes(c contender, known *baselineRuns) verdicts {
	return sweepMixes(firstReportedMix, mixes, c, known)
}

func BenchmarkMixes(b *testing.B) { benchmarkHarm(b, reportedMixes) }

func benchmarkHarm(b *testing.B, sweep func(contender, *baselineRuns) verdicts) {
	const listed = 9 // a benchmark's log is cut at ten lines
	known := openBaselines(b)
	for _, c := range library {
		b.Run(c.name, func(b *testing.B) {
			var all verdicts
			for b.Loop() {
				all = sweep(c, known)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*all.within(harmFactor), "%-within-1.5")
			b.ReportMetric(100*all.within(worstHarmFactor), "%-within-3")
			b.ReportMetric(all[0].harm(), "worst-harm")
			for _, v := range all[:listed] {
				b.Log(strings.ReplaceAll(v.String(), "\n", ""))
			}
		})
	}
}

// guardHarm holds a sweep to the table under a heading of the docs.
func guardHarm(t *testing.T, sweep func(contender, *baselineRuns) verdicts, heading string) {
	known := openBaselines(t)
	for _, c := range library {
		all := sweep(c, known)
		cell := func(column string) figure { return published(t, heading, labels[c.name], column)[0] }
		cell("Within 1.5").atLeast(t, 100*all.within(harmFactor), percentMargin)
		cell("Within 3").atLeast(t, 100*all.within(worstHarmFactor), percentMargin)
		cell("Worst").atMost(t, all[0].harm(), extremeMargin)
	}
}

func TestMixes(t *testing.T) { guardHarm(t, reportedMixes, "Random mixes") }

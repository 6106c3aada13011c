package bench

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
)

var (
	firstDraw = flag.Uint64("first", 0, "the number of the sweep's first draw")
	drawCount = flag.Uint64("draws", 600, "how many limits the sweep draws, and how many mixes")
)

// The units of a sweep's figures.
const (
	medianTime     = "median-time/floor"
	ninetiethTime  = "p90-time/floor"
	medianRefusals = "median-refusals/object"
	harmless       = "%-mixes-harmless"
)

// The library is harmless on a mix if it takes at most harmFactor times as long as doing without, plus harmSlack seconds.
const harmFactor, harmSlack = 1.5, 10

func limitPatience(c Case) float64 { return 20 * c.Floor }

// mixPatience lasts until an hour after the last event, even for the first object.
func mixPatience(c Case) float64 {
	last := 0.0
	for _, o := range c.Objects {
		last = max(last, o.At)
	}
	return last + hour
}

// BenchmarkSweep plays random limits and random mixes. With -v it prints a line for each.
func BenchmarkSweep(b *testing.B) {
	if *drawCount == 0 {
		b.Fatal("-draws must be at least 1")
	}
	for i, figures := range sweep(*firstDraw, *drawCount) {
		sim.Report(b, library[i].name, func() sim.Figures { return figures })
	}
}

// TestSweepSample guards the averages on a few draws. The bounds are wider than the targets,
// because a small sample strays from the whole sweep and its runs differ a little.
func TestSweepSample(t *testing.T) {
	const first, draws = 0, 150
	for i, f := range sweep(first, draws) {
		t.Logf("%s: %v", library[i].name, f)
		if f[medianTime] > 1.35 || f[ninetiethTime] > 2.3 || f[medianRefusals] > 0.9 || f[harmless] < 88 {
			t.Errorf("%s: %v", library[i].name, f)
		}
	}
}

// sweep returns the figures of each of the library's set-ups, on n limits and n mixes.
func sweep(first, n uint64) (figures []sim.Figures) {
	limits := sim.Parallel(n, func(i uint64) []limitScore { return scoreLimit(first + i) })
	mixes := sim.Parallel(n, func(i uint64) []bool { return scoreMix(first + i) })
	for s := range library {
		var times, refusals []float64
		unharmed := 0.0
		for i := range n {
			times, refusals = append(times, limits[i][s].overFloor), append(refusals, limits[i][s].refusalsEach)
			if mixes[i][s] {
				unharmed++
			}
		}
		figures = append(figures, sim.Figures{
			medianTime:     quantile(times, 0.5),
			ninetiethTime:  quantile(times, 0.9),
			medianRefusals: quantile(refusals, 0.5),
			harmless:       100 * unharmed / float64(n),
		})
	}
	return figures
}

type limitScore struct{ overFloor, refusalsEach float64 }

func scoreLimit(number uint64) (scores []limitScore) {
	c := Limit(number)
	line := fmt.Sprint("limit-", number)
	for _, s := range library {
		r := play(c, s, 0, limitPatience(c))
		score := limitScore{r.took / c.Floor, float64(len(r.refused)) / float64(len(c.Objects))}
		scores = append(scores, score)
		line += fmt.Sprintf("\t%s %.2f floors, %.2f refusals each", s.name, score.overFloor, score.refusalsEach)
	}
	if testing.Verbose() {
		fmt.Printf("%s\tfloor %.0f s\t%s\n", line, c.Floor, c.Name)
	}
	return scores
}

// scoreMix reports whether each of the library's set-ups is harmless.
func scoreMix(number uint64) (verdicts []bool) {
	c := Mix(number)
	var runs []result
	var needed []float64 // for each run, the least time without the library that makes it harmless
	for _, s := range library {
		r := play(c, s, 0, mixPatience(c))
		runs, needed = append(runs, r), append(needed, (r.took-harmSlack)/harmFactor)
	}
	// Runs without the library cost the most CPU, so they stop once they are too slow to change a verdict.
	other := result{gaveUp: true}
	if patience := slices.Max(needed); patience > 0 {
		other = without(c, 0, patience)
	}
	line := fmt.Sprint("mix-", number)
	for i, r := range runs {
		verdicts = append(verdicts, other.took >= needed[i])
		line += fmt.Sprintf("\t%s %v", library[i].name, r)
		if !verdicts[i] {
			line += fmt.Sprintf(", HARM %.2f", r.took/(harmFactor*other.took+harmSlack))
		}
	}
	if testing.Verbose() {
		fmt.Printf("%s\tWithout %v\t%s\n", line, other, c.Name)
	}
	return verdicts
}

func quantile(values []float64, p float64) float64 {
	slices.Sort(values)
	return values[int(p*float64(len(values)-1))]
}

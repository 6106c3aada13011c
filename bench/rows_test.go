package bench

import (
	"cmp"
	"slices"
	"testing"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
)

const (
	hour  = 3600.0
	seeds = 5
)

// BenchmarkRows plays each named case without the library, and with each of its set-ups.
func BenchmarkRows(b *testing.B) {
	for _, c := range Rows {
		b.Run(c.Name, func(b *testing.B) {
			reportMedian(b, "Without", c, func(seed uint64) result { return without(c, seed, hour) })
			reportEach(b, c, library)
		})
	}
}

func reportEach(b *testing.B, c Case, setUps []setUp) {
	for _, s := range setUps {
		reportMedian(b, s.name, c, func(seed uint64) result { return play(c, s, seed, rowPatience(c)) })
	}
}

// reportMedian reports the seed whose time is the median.
func reportMedian(b *testing.B, name string, c Case, run func(seed uint64) result) {
	sim.Report(b, name, func() sim.Figures {
		runs := sim.Parallel(seeds, run)
		slices.SortFunc(runs, func(a, b result) int { return cmp.Compare(a.took, b.took) })
		return runs[seeds/2].figures(c)
	})
}

func rowPatience(c Case) float64 { return max(hour, 4*c.Floor) }

func (r result) figures(c Case) sim.Figures {
	f := sim.Figures{"refusals": float64(len(r.refused))}
	if r.gaveUp {
		f["seconds-and-not-done"] = r.took
		return f
	}
	f["seconds"] = r.took
	if c.Floor > 0 {
		f["time/floor"] = r.took / c.Floor
	}
	return f
}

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
	drawCount = flag.Uint64("draws", 600, "how many limits and how many mixes the sweep draws; it draws fewer of the other kinds")
)

// The units of a sweep's figures.
const (
	medianTime        = "median-time/floor"
	ninetiethTime     = "p90-time/floor"
	medianRefusals    = "median-refusals/reconcile"
	ninetiethRefusals = "p90-refusals/reconcile"
	notDone           = "%-not-done"
	harmless          = "%-harmless"
	medianHarm        = "median-harm"
	ninetiethHarm     = "p90-harm"
	ninetyNinthHarm   = "p99-harm"
)

// A kind is one way to draw cases, and to judge a set-up on them.
type kind struct {
	name   string
	draw   func(number uint64) Case
	rarity uint64 // the sweep draws one case of this kind for so many limits
	judge  func([]*drawn, setUp) sim.Figures
}

var (
	limits = kind{"limit", Limit, 1, pace}
	kinds  = []kind{
		limits,
		{"tight", Tight, 10, pace},
		{"pollers", Pollers, 6, pace},
		{"mix", Mix, 1, harm(ninetyNinthHarm, 0.99)},
		{"latecomers", Latecomers, 3, harm(ninetiethHarm, 0.9)},
		{"lifted", Lifted, 8, harm(medianHarm, 0.5)},
		{"trickle", Trickle, 5, harm(ninetiethHarm, 0.9)},
	}
)

// drawn is one case of a sweep.
type drawn struct {
	Case
	id       string // as -replay takes it
	baseline baseline
}

// cases draws the kind's part of a sweep of n limits.
func (k kind) cases(first, n uint64) []*drawn {
	return sim.Parallel(max(1, n/k.rarity), func(i uint64) *drawn {
		return &drawn{Case: k.draw(first + i), id: fmt.Sprint(k.name, "-", first+i)}
	})
}

func drawPatience(c Case) float64 {
	if c.Floor == 0 {
		return hour
	}
	return 20 * c.Floor * float64(1+c.Objects[0].Polls)
}

func playAll(cases []*drawn, s setUp) []result {
	return sim.Parallel(uint64(len(cases)), func(i uint64) result { return play(cases[i].Case, s, 0, drawPatience(cases[i].Case)) })
}

// BenchmarkSweep plays random cases, as Sweep/KIND/SETUP. With -v it prints a line for each.
func BenchmarkSweep(b *testing.B) {
	for _, k := range kinds {
		b.Run(k.name, func(b *testing.B) { k.report(b, library) })
	}
}

func (k kind) report(b *testing.B, setUps []setUp) {
	if *drawCount == 0 {
		b.Fatal("-draws must be at least 1")
	}
	cases := k.cases(*firstDraw, *drawCount)
	for _, s := range setUps {
		sim.Report(b, s.name, func() sim.Figures { return k.judge(cases, s) })
	}
}

// sampleBounds leave room for the little that the sample's runs differ, and not enough for the loss of a main rule.
// Beside each kind are the rules whose loss it shows. They are not the targets: a small sample strays from the whole sweep.
var sampleBounds = map[string]struct{ most, least sim.Figures }{
	"limit":   {most: sim.Figures{medianTime: 1.25, ninetiethTime: 1.75, medianRefusals: 0.55, notDone: 0}},
	"pollers": {most: sim.Figures{medianTime: 2.2, medianRefusals: 0.55, notDone: 0}},
	// The first and the second check of a refusal.
	"tight": {most: sim.Figures{medianTime: 1.2, ninetiethRefusals: 0.14, notDone: 0}},
	// A tenant's own scope, and turns for the oldest key.
	"mix": {most: sim.Figures{ninetyNinthHarm: 2.5}, least: sim.Figures{harmless: 95}},
	// The raise for newcomers, closer probes while many keys wait, and turns for the newest key.
	"latecomers": {most: sim.Figures{ninetiethHarm: 2.4}, least: sim.Figures{harmless: 66}},
	// The raise after a false alarm.
	"lifted": {most: sim.Figures{medianHarm: 0.75}},
	// The lower weight of a key that is refused again and again.
	"trickle": {most: sim.Figures{ninetiethHarm: 3.8}},
}

// TestSweepSample guards the averages on a few draws.
func TestSweepSample(t *testing.T) {
	const first, draws = 0, 150
	for _, k := range kinds {
		cases, bounds := k.cases(first, draws), sampleBounds[k.name]
		for _, s := range library {
			t.Run(k.name+"/"+s.name, func(t *testing.T) {
				figures := k.judge(cases, s)
				t.Log(figures)
				for unit, most := range bounds.most {
					if got, ok := figures[unit]; !ok || got > most {
						t.Errorf("%s is %.2f, want at most %v", unit, got, most)
					}
				}
				for unit, least := range bounds.least {
					if figures[unit] < least {
						t.Errorf("%s is %.2f, want at least %v", unit, figures[unit], least)
					}
				}
			})
		}
	}
}

// pace compares a set-up with the floor.
func pace(cases []*drawn, s setUp) sim.Figures {
	var times, refusals []float64
	var gaveUp float64
	for i, r := range playAll(cases, s) {
		c := cases[i]
		reconciles := len(c.Objects) * (1 + c.Objects[0].Polls)
		times = append(times, r.took/c.Floor)
		refusals = append(refusals, float64(len(r.refused))/float64(reconciles))
		if r.gaveUp {
			gaveUp++
		}
		if testing.Verbose() {
			fmt.Printf("%s\t%s\t%.2f floors\t%.2f refusals each\tfloor %.0f s\t%s\n", c.id, s.name, times[i], refusals[i], c.Floor, c.Name)
		}
	}
	return sim.Figures{
		medianTime:        quantile(times, 0.5),
		ninetiethTime:     quantile(times, 0.9),
		medianRefusals:    quantile(refusals, 0.5),
		ninetiethRefusals: quantile(refusals, 0.9),
		notDone:           100 * gaveUp / float64(len(cases)),
	}
}

func quantile(values []float64, p float64) float64 {
	return slices.Sorted(slices.Values(values))[int(p*float64(len(values)-1))]
}

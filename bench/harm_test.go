package bench

import (
	"fmt"
	"math"
	"testing"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
)

// A run's harm is its time over a bound: harmFactor times the time without the library, plus harmSlack seconds.
// It is harmless if that is at most 1.
const harmFactor, harmSlack = 1.5, 10

// A baseline is what is known so far of a case's time without the library.
// Those runs cost the most CPU, so they go on only for as long as they can change a figure.
type baseline struct {
	result
	exact bool // otherwise took is a lower bound
}

// harmOf returns a run's harm if that is above least, and otherwise a number between its harm and least.
func (c *drawn) harmOf(r result, least float64) float64 {
	enough := (r.took/least - harmSlack) / harmFactor
	if !c.baseline.exact && c.baseline.took < enough {
		other := without(c.Case, 0, enough)
		c.baseline = baseline{other, !other.gaveUp || enough >= hour}
	}
	harm := r.took / (harmFactor*c.baseline.took + harmSlack)
	if !c.baseline.exact {
		return min(harm, least) // whatever the rounding
	}
	return harm
}

// harm compares a set-up with doing without the library. It gives the share of harmless cases, and one quantile of harm.
func harm(unit string, p float64) func([]*drawn, setUp) sim.Figures {
	return func(cases []*drawn, s setUp) sim.Figures {
		runs := playAll(cases, s)
		var harms []float64
		// The quantile is exact once it is among the harms that are.
		for least := 1.0; ; least *= 0.8 {
			harms = sim.Parallel(uint64(len(cases)), func(i uint64) float64 { return cases[i].harmOf(runs[i], least) })
			if quantile(harms, p) > least {
				break
			}
		}
		var unharmed float64
		for i, c := range cases {
			verdict := fmt.Sprintf("HARM %.2f", harms[i])
			if harms[i] <= 1 {
				verdict = "harmless"
				unharmed++
			}
			if testing.Verbose() {
				fmt.Printf("%s\t%s\t%s\t%v\twithout %v\t%s\n", c.id, s.name, verdict, runs[i], c.baseline, c.Name)
			}
		}
		return sim.Figures{harmless: 100 * unharmed / float64(len(cases)), unit: quantile(harms, p)}
	}
}

func (b baseline) String() string {
	if b.took == 0 {
		return "not played"
	}
	return b.result.String()
}

func TestHarmIsThatOfWholeRuns(t *testing.T) {
	// One object that is refused for 100 s takes 105 s with a backoff of 1 to 10 s, and 164 s in stock.
	c := row("", 0, fleet(1, 1), until(100))
	whole := play(c, backoff, 0, hour).took
	for _, wait := range []float64{101, 500} {
		late := setUp{"late", func(w *world) controller.Options {
			o := plain(w, w.reconciler(w))
			o.RateLimiter = workqueue.NewTypedItemFastSlowRateLimiter[reconcile.Request](0, duration(wait), 0)
			return o
		}}
		want := play(c, late, 0, hour).took / (harmFactor*whole + harmSlack)
		got := harm(ninetiethHarm, 0.9)([]*drawn{{Case: c}}, late)
		if math.Abs(got[ninetiethHarm]-want) > 1e-9 || (got[harmless] == 100) != (want <= 1) {
			t.Errorf("a retry after %v s has %v, want a harm of %.2f", wait, got, want)
		}
	}
}

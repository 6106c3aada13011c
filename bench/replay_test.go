package bench

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
)

const caseNames = "a row's name, limit-N, tight-N, pollers-N, mix-N or latecomers-N"

var (
	replayCase  = flag.String("replay", "", "the case that TestReplay plays: "+caseNames)
	replaySetUp = flag.String("setup", "Controller", "the replay's set-up: Controller, Transport, stock or backoff")
	replaySeed  = flag.Uint64("seed", 0, "the replay's seed; the sweep uses 0, and the rows 0 to 4")
)

// TestReplay prints every request and log line of one run.
func TestReplay(t *testing.T) {
	if *replayCase == "" {
		t.Skip("run with -replay")
	}
	setUps := slices.Concat(library, []setUp{stock, backoff})
	chosen := slices.IndexFunc(setUps, func(s setUp) bool { return s.name == *replaySetUp })
	if chosen < 0 {
		t.Fatalf("-setup is %q, want Controller, Transport, stock or backoff", *replaySetUp)
	}
	c, patience := findCase(t, *replayCase)
	sim.Run(func() {
		w, began := newWorld(c, *replaySeed), time.Now()
		w.log = funcr.New(func(_, line string) { fmt.Printf("%9.3f %s\n", time.Since(began).Seconds(), line) }, funcr.Options{})
		fmt.Printf("%s: %v\n", c.Name, w.run(patience, setUps[chosen].options(w)))
	})
}

func findCase(t *testing.T, name string) (c Case, patience float64) {
	for _, k := range kinds {
		var number uint64
		if _, err := fmt.Sscanf(name, k.name+"-%d", &number); err == nil {
			c = k.draw(number)
			return c, drawPatience(c)
		}
	}
	if !slices.ContainsFunc(Rows, func(c Case) bool { return c.Name == name }) {
		t.Fatalf("-replay is %q, want %s", name, caseNames)
	}
	c = rowNamed(name)
	return c, rowPatience(c)
}

package bench

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"testing"
	"time"
)

var baselineFile = flag.String("baselines", "", "file that keeps the sweep's runs of stock and backoff; delete it when the world changes")

// outcome is what the sweep needs from one run.
type outcome struct {
	Longest time.Duration
	Refused int
	GaveUp  bool // whether Longest is only how long the run was given
}

func outcomeOf(r result) outcome { return outcome{r.longest, len(r.refused), r.gaveUp} }

// baselineRuns remembers runs that do not involve the library.
type baselineRuns struct {
	mu   sync.Mutex
	runs map[string]outcome
}

// openBaselines reads the file that -baselines names, if there is one, and
// writes it when the test ends.
func openBaselines(t testing.TB) *baselineRuns {
	b := &baselineRuns{runs: map[string]outcome{}}
	if *baselineFile == "" {
		return b
	}
	data, err := os.ReadFile(*baselineFile)
	if err == nil {
		err = json.Unmarshal(data, &b.runs)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("reading %s: %v", *baselineFile, err)
	}
	t.Cleanup(func() {
		if err := os.WriteFile(*baselineFile, must(json.Marshal(b.runs)), 0o644); err != nil {
			t.Error(err)
		}
	})
	return b
}

func (b *baselineRuns) run(s scenario, c contender, seed uint64) outcome {
	name := fmt.Sprintf("%s; %s; seed %d", s.name, c.name, seed)
	b.mu.Lock()
	o, known := b.runs[name]
	b.mu.Unlock()
	if !known || o.GaveUp && o.Longest < s.patience {
		o = outcomeOf(run(s, c.unnamed(), seed))
		b.mu.Lock()
		b.runs[name] = o
		b.mu.Unlock()
	}
	return o
}

// without returns the median run of the better baseline on a mix. A baseline that
// has collapsed is slow to simulate, so neither runs for longer than patience, nor
// the second for longer than the first took.
func (b *baselineRuns) without(s scenario, number uint64, patience time.Duration) (best outcome, name string) {
	best = outcome{Longest: patience, GaveUp: true}
	for _, c := range baselines {
		s.patience = best.Longest
		o, _ := medianRun(number, s.patience, func(seed uint64) outcome { return b.run(s, c, seed) })
		if o.Longest < best.Longest {
			best, name = o, c.name
		}
	}
	return best, name
}

package bench

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"
)

// The package comment says how these are used.
var (
	rowsFlag  = flag.String("rows", "", "print the field's and the rate limits' rows whose names match this regular expression")
	seedsFlag = flag.Int("seeds", seeds, "how many seeds -rows runs")
	worstFlag = flag.Int("worst", 0, "print so many of the worst mixes of the tuning range")
	mixesFlag = flag.Int("mixes", mixes, "how many mixes -worst draws")
	drawsFlag = flag.Bool("draws", false, "print the sweep of rate limits on the tuning range")
	rowFlag   = flag.String("row", "", "replay the row with this name")
	mixFlag   = flag.Int("mix", -1, "replay the mix with this number")
	drawFlag  = flag.Int("draw", -1, "replay the rate limit with this number")
	seedFlag  = flag.Uint64("seed", 0, "the seed of a replay")
	setUpFlag = flag.String("setup", "", "the one set-up to run, such as Controller, Controller+Transport or stock")
)

// chosen returns the contender that -setup names, or else the usual ones.
func chosen(t *testing.T) []contender {
	if *setUpFlag == "" {
		return judged
	}
	var names []string
	for _, c := range slices.Concat(library, peers) {
		if c.name == *setUpFlag {
			return []contender{c}
		}
		names = append(names, c.name)
	}
	t.Fatalf("-setup %q is none of %q", *setUpFlag, names)
	return nil
}

// everyRow is the field, and then the scenarios of one rate limit with their
// targets turned into times.
func everyRow() []row {
	rows := slices.Clone(field)
	for _, s := range scenarios {
		rows = append(rows, row{scenario: s, maxTime: time.Duration(s.maxRatio * float64(s.floor()))})
	}
	return rows
}

func TestTuneRows(t *testing.T) {
	if *rowsFlag == "" {
		t.Skip("run with -rows")
	}
	filter, err := regexp.Compile(*rowsFlag)
	if err != nil {
		t.Fatal(err)
	}
	const columns = "%-16s %-21s %8s %8s %5s %8s | %7s %7s %5s %7s %s\n"
	fmt.Printf(columns, "row", "set-up", "seconds", "worst", "seed", "target", "429s", "worst", "seed", "target", "")
	inSeconds := func(d time.Duration) string { return fmt.Sprintf("%.1f", d.Seconds()) }
	for _, r := range everyRow() {
		for _, c := range chosen(t) {
			if !filter.MatchString(r.name) || !c.applies(r.scenario) {
				continue
			}
			results := runAll(*seedsFlag, func(seed uint64) result { return run(r.prepared(), c.unnamed(), seed) })
			slowest, loudest := 0, 0
			for seed, x := range results {
				if x.longest > results[slowest].longest {
					slowest = seed
				}
				if len(x.refused) > len(results[loudest].refused) {
					loudest = seed
				}
			}
			m, mark := summarize(results), ""
			if !r.met(m) {
				mark = "MISSED"
			}
			if results[slowest].gaveUp {
				mark += " (cut off)"
			}
			fmt.Printf(columns, r.name, c.name,
				inSeconds(m.longest), inSeconds(results[slowest].longest), fmt.Sprint(slowest), inSeconds(r.target()),
				fmt.Sprint(m.refused), fmt.Sprint(len(results[loudest].refused)), fmt.Sprint(loudest), r.refusalTarget(), mark)
		}
	}
}

func TestTuneMixes(t *testing.T) {
	if *worstFlag <= 0 {
		t.Skip("run with -worst")
	}
	if *mixesFlag < 1 || *mixesFlag > firstReportedMix-firstTuningMix {
		t.Fatalf("-mixes must be from 1 to %d", firstReportedMix-firstTuningMix)
	}
	known := openBaselines(t)
	for _, c := range chosen(t) {
		all := sweepMixes(firstTuningMix, *mixesFlag, c, known)
		fmt.Printf("%s: %v\n", c.name, all)
		for _, v := range all[:min(*worstFlag, len(all))] {
			fmt.Println(v)
		}
	}
}

func TestTuneDraws(t *testing.T) {
	if !*drawsFlag {
		t.Skip("run with -draws")
	}
	for _, c := range chosen(t) {
		fmt.Printf("%s: %+v\n", c.name, sweep(firstTuningDraw, c))
	}
}

// replayed returns the scenario that -row, -mix or -draw names.
func replayed(t *testing.T, c contender) scenario {
	if *mixFlag >= 0 {
		s := drawMix(uint64(*mixFlag))
		const longerThanAnyMix = 2 * time.Hour
		without, _ := openBaselines(t).without(s, uint64(*mixFlag), longerThanAnyMix)
		s.patience = cutOff * allowed(without.Longest)
		if slices.ContainsFunc(library, func(l contender) bool { return l.name == c.name }) {
			return forLibrary(s)
		}
		return s
	}
	if *drawFlag >= 0 {
		return draw(uint64(*drawFlag))
	}
	rows := everyRow()
	i := slices.IndexFunc(rows, func(r row) bool { return r.name == *rowFlag })
	if i < 0 {
		t.Fatalf("no row is named %q", *rowFlag)
	}
	return rows[i].prepared()
}

func TestTuneReplay(t *testing.T) {
	if *rowFlag == "" && *mixFlag < 0 && *drawFlag < 0 {
		t.Skip("run with -row, -mix or -draw")
	}
	c := chosen(t)[0]
	s := replayed(t, c)
	s.trace = func(at time.Duration, line string) { fmt.Printf("%10.3f %s\n", at.Seconds(), line) }
	r := run(s, c.unnamed(), *seedFlag)
	fmt.Printf("%s\n%s, seed %d: %v\n", s.name, c.name, *seedFlag, outcomeOf(r))
}

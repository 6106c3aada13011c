package bench

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// The guards read their figures from the docs, so that the two cannot drift apart.
const publishedIn = "../docs/benchmarks.md"

// margin is how much worse than its figure a measurement may be: a share of the
// figure, and an amount on top. A rerun differs because goroutines that wake at
// the same instant run in any order.
type margin struct{ share, plus float64 }

var (
	ratioMargin   = margin{share: 0.04}
	secondsMargin = margin{share: 0.08, plus: 0.5}
	countMargin   = margin{share: 0.15, plus: 3}
	percentMargin = margin{plus: 1.5}
	// The far end of a sweep is a single run, which varies more than a median does.
	tailMargin    = margin{share: 0.08}
	extremeMargin = margin{share: 0.25}
)

// figure is one number of the docs, with the place where it stands. Where reruns
// differ widely, the docs give a range, as in "92 to 279".
type figure struct {
	low, high float64
	place     string
}

func (f figure) atMost(t testing.TB, got float64, m margin) {
	t.Helper()
	t.Logf("%s: %.4g, published %v", f.place, got, f.high)
	if most := f.high*(1+m.share) + m.plus; got > most {
		t.Errorf("%s: measured %.4g, want at most %.4g, since %s says %v", f.place, got, most, publishedIn, f.high)
	}
}

func (f figure) atLeast(t testing.TB, got float64, m margin) {
	t.Helper()
	t.Logf("%s: %.4g, published %v", f.place, got, f.low)
	if least := f.low*(1-m.share) - m.plus; got < least {
		t.Errorf("%s: measured %.4g, want at least %.4g, since %s says %v", f.place, got, least, publishedIn, f.low)
	}
}

// withRerun runs a guard again if it fails. Some figures now and then come out far off by the
// luck of the scheduler, whereas a regression shows both times.
func withRerun(t *testing.T, guard func(testing.TB)) {
	t.Helper()
	first := &firstRun{TB: t}
	guard(first)
	if first.failed {
		guard(t)
	}
}

type firstRun struct {
	testing.TB
	failed bool
}

func (r *firstRun) Errorf(format string, args ...any) {
	r.failed = true
	r.Logf(format, args...)
}

var numberOrRange = regexp.MustCompile(`(\d+(?:\.\d+)?)(?: to (\d+(?:\.\d+)?))?`)

// published returns the numbers in one cell of a table under a heading. A row is
// named by its first cell.
func published(t testing.TB, heading, row, column string) (figures []figure) {
	t.Helper()
	page, err := os.ReadFile(publishedIn)
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	place := strings.Join([]string{heading, row, column}, ", ")
	for table := range strings.SplitSeq(section, "\n\n") {
		lines := strings.Split(strings.TrimSpace(table), "\n")
		at := slices.Index(cellsOf(lines[0]), column)
		for _, line := range lines[1:] {
			if cells := cellsOf(line); at >= 0 && cells[0] == row {
				for _, n := range numberOrRange.FindAllStringSubmatch(cells[at], -1) {
					low, high := n[1], cmp.Or(n[2], n[1])
					figures = append(figures, figure{must(strconv.ParseFloat(low, 64)), must(strconv.ParseFloat(high, 64)), place})
				}
			}
		}
	}
	if len(figures) == 0 {
		t.Fatalf("%s has no figure for %s", publishedIn, place)
	}
	return figures
}

func cellsOf(line string) []string {
	plain := strings.NewReplacer("`", "", "*", "").Replace(line)
	return strings.Split(strings.Trim(plain, "| "), " | ")
}

// labels are what the docs call the library's set-ups.
var labels = map[string]string{
	controllerAlone.name: "Controller",
	withTransport.name:   "with Transport",
	noContext.name:       "no context",
	reconcilerAlone.name: "Reconciler",
}

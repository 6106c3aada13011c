package bench

import (
	"fmt"
	"testing"
	"time"
)

// The grid takes one trouble at a time, on an upstream with no limit, through every way of
// working. The mixes meet most of these only with other troubles on top.

// grid returns its scenarios.
func grid() (all []scenario) {
	const second = time.Second
	add := func(what string, s scenario, t trouble) {
		s.troubles = []trouble{t}
		s.quoteHints = true
		s.name = fmt.Sprintf("%s, Retry-After %v; %d x %d of %d tenants, %d workers, %v apart",
			what, t.retryAfter, s.objects, s.requests, max(s.tenants, 1), s.workers, max(s.gap, s.late.gap))
		all = append(all, s)
	}
	backlogs := []scenario{{objects: 100, workers: 1}, {objects: 300, workers: 10}, {objects: 300, workers: 100}}
	trickles := []scenario{{objects: 120, gap: second / 4}, {objects: 120, gap: second}, {objects: 120, gap: 10 * second}}
	for i := range trickles {
		trickles[i].workers = workers
	}

	for _, s := range append(backlogs, trickles...) {
		for _, shed := range []struct {
			share    float64
			requests int
		}{{0.1, 3}, {0.3, 1}, {0.3, 3}, {0.5, 1}, {0.5, 2}} {
			s.requests = shed.requests
			for _, hint := range []time.Duration{0, 2 * second} {
				add(fmt.Sprintf("sheds %.0f%%", 100*shed.share), s, trouble{share: shed.share, retryAfter: hint})
			}
		}
		s.requests = 3
		for _, hint := range []time.Duration{0, 14 * second, time.Hour} {
			refuse := func(what string, s scenario, only func(*object) bool) {
				add(what+" refused", s, trouble{share: 1, retryAfter: hint, only: only})
			}
			refuse("a fifth of the keys", s, func(o *object) bool { return o.index%15 < 2 || o.index%15 == 7 })
			tenants := s
			tenants.tenants = 10
			refuse("the first half of the tenants", tenants, func(o *object) bool { return o.tenant < 5 })
			if s.gap > 0 {
				late := scenario{objects: 50, requests: 3, workers: workers, timed: isLate}
				late.late = batch{objects: 50, from: 30 * time.Minute, gap: s.gap}
				refuse("all but those that come half an hour later", late, func(o *object) bool { return !o.late })
				continue
			}
			tenants.tenants = 40
			refuse("every other tenant", tenants, func(o *object) bool { return o.tenant%2 == 0 })
			refuse("every other key", s, func(o *object) bool { return o.index%2 == 0 })
			for _, percent := range [][2]int{{0, 10}, {0, 50}, {33, 67}, {0, 97}} {
				from, to := percent[0]*s.objects/100, percent[1]*s.objects/100
				refuse(fmt.Sprintf("keys %d to %d", from, to), s, func(o *object) bool { return o.index >= from && o.index < to })
			}
		}
	}
	return all
}

// sweepGrid uses seeds that the library was not tuned on.
func sweepGrid(c contender, known *baselineRuns) verdicts {
	all := grid()
	return judgeAll(len(all), func(i uint64) verdict { return judge(all[i], firstReportedMix+i, c, known) })
}

func BenchmarkGrid(b *testing.B) { benchmarkHarm(b, sweepGrid) }

func TestGrid(t *testing.T) { guardHarm(t, sweepGrid, "One trouble at a time") }

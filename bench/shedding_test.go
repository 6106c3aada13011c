package bench

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// shed returns the median time for 375 objects of one request each, on an upstream
// that refuses a share of all requests.
func shed(c contender, share float64) time.Duration {
	const horizon = 24 * time.Hour
	times := runAll(21, func(seed uint64) (took time.Duration) {
		s := scenario{objects: 375, requests: 1, patience: horizon, limit: func() limit {
			return shedding{share: share, rand: rand.New(rand.NewPCG(seed, 3))}
		}}
		return time.Duration(run(s, c.unnamed(), seed).ratio * float64(s.floor()))
	})
	return quantile(times, 0.5, func(d time.Duration) time.Duration { return d })
}

func BenchmarkShedding(b *testing.B) {
	for _, percent := range []float64{2, 10, 30, 50} {
		for _, c := range []contender{controllerAlone, peers[0]} {
			b.Run(fmt.Sprintf("%v%%/%s", percent, c.name), func(b *testing.B) {
				var took time.Duration
				for b.Loop() {
					took = shed(c, percent/100)
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(took.Seconds(), "seconds")
			})
		}
	}
}

func TestRefusalsAtRandomDoNotDriveTheRateToNothing(t *testing.T) {
	for share, most := range map[float64]time.Duration{0.1: 2 * time.Minute, 0.3: 15 * time.Minute, 0.5: 2 * time.Hour} {
		for _, c := range []contender{controllerAlone, withTransport} {
			if took := shed(c, share); took > most {
				t.Errorf("%s took %v with %v of the requests refused, want at most %v", c.name, took, share, most)
			}
		}
	}
}

//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"
)

// measurement is one operator's run over the whole fleet, from a cold start.
type measurement struct {
	name     string
	finished int
	elapsed  time.Duration
	traffic  traffic
	logBytes int
	peakRSS  int
}

var measurements []measurement

// measure runs an operator until the fleet is finished or the limit is up. Its
// callers are not parallel, so that each has the machine to itself.
func measure(t *testing.T, name string, limit time.Duration, flags ...string) (measurement, *operator) {
	t.Helper()
	s, r := startAPIServer(t), startRegistry(t)
	s.createClusters(r, "prod", fleetSize)

	start := time.Now()
	o := startOperator(s, r, flags...)
	poll(t, limit, func() bool {
		o.mustBeRunning()
		return s.finished() == fleetSize
	})
	m := measurement{name, s.finished(), time.Since(start), r.traffic(), len(o.log()), o.peakRSS()}
	measurements = append(measurements, m)
	return m, o
}

// printMeasurements prints the table in docs/e2e.md.
func printMeasurements() {
	if len(measurements) == 0 {
		return
	}
	fmt.Print("\n| Operator | Finished | Time | Requests | 429s | Log | Peak RSS |\n|---|--:|--:|--:|--:|--:|--:|\n")
	for _, m := range measurements {
		refused := m.traffic.refused()
		fmt.Printf("| %s | %d of %d | %.1f s | %d | %d (%.1f%%) | %.1f KiB | %.1f MiB |\n",
			m.name, m.finished, fleetSize, m.elapsed.Seconds(), len(m.traffic),
			refused, 100*float64(refused)/float64(max(len(m.traffic), 1)),
			float64(m.logBytes)/(1<<10), float64(m.peakRSS)/(1<<20))
	}
	fmt.Println()
}

package bench

import (
	"cmp"
	"strconv"
	"testing"
	"time"
)

// The promise: work that the upstream would serve takes at most harmFactor times
// as long as it does without the library, plus harmSlack.
const (
	harmFactor = 1.5
	harmSlack  = 5 * time.Second
)

func allowed(without time.Duration) time.Duration {
	return time.Duration(harmFactor*float64(without)) + harmSlack
}

// cutOff is the multiple of its target at which a run of the library is stopped.
const cutOff = 4

// row is a scenario of the field, where a refusal need not mean that the upstream
// is over its rate. A maxRefused of zero sets no target here.
type row struct {
	scenario
	without time.Duration // the better of stock and backoff, or zero if neither finishes
	maxTime time.Duration // a target tighter than the promise, if there is one
}

// inField tells the field's rows from those of one rate limit, which are judged against a floor.
func (r row) inField() bool { return r.maxRatio == 0 }

func (r row) target() time.Duration { return cmp.Or(r.maxTime, allowed(r.without)) }

// prepared is the scenario as every contender meets it.
func (r row) prepared() scenario {
	s := r.scenario
	s.quoteHints = r.inField()
	s.patience = cutOff * r.target()
	return s
}

func sheds(share float64) []trouble { return []trouble{{share: share}} }

// everyNth gives every nth object many requests, and the others few.
func everyNth(n, many, few int) func(int) int {
	return func(index int) int {
		if index%n == 0 {
			return many
		}
		return few
	}
}

var field = []row{
	{without: 39 * time.Second, scenario: scenario{name: "shed-2", objects: 1500, requests: 3, troubles: sheds(0.02)}},
	{without: 44 * time.Second, scenario: scenario{name: "shed-10", objects: 1500, requests: 3, troubles: sheds(0.1)}},
	{without: 26 * time.Second, scenario: scenario{name: "shed-30", objects: 1500, requests: 1, troubles: sheds(0.3)}},
	{without: 40 * time.Second, scenario: scenario{name: "shed-50", objects: 1500, requests: 1, troubles: sheds(0.5)}},
	{without: 39 * time.Second, scenario: scenario{
		name: "shed-hint", objects: 1500, requests: 3,
		troubles: []trouble{{share: 0.02, retryAfter: 5 * time.Second}},
	}},
	{without: 9 * time.Second, scenario: scenario{
		name: "one-key-hint", objects: 375, requests: 3, maxRefused: 5,
		troubles: []trouble{{only: firstKey, share: 1, retryAfter: time.Hour}},
	}},
	{without: 32 * time.Second, scenario: scenario{
		name: "one-tenant", objects: 1500, requests: 3, tenants: 5, maxRefused: 60,
		troubles: []trouble{{only: firstTenant, share: 1}},
	}},
	{without: 32 * time.Second, scenario: scenario{
		name: "one-tenant-hint", objects: 1500, requests: 3, tenants: 5, maxRefused: 30,
		troubles: []trouble{{only: firstTenant, share: 1, retryAfter: time.Hour}},
	}},
	{without: 32 * time.Second, scenario: scenario{
		name: "slow-tenant", objects: 1500, requests: 3, tenants: 5, maxRefused: 100,
		troubles: []trouble{{only: firstTenant, quota: oneASecond}},
	}},
	{without: 150 * time.Second, scenario: scenario{
		name: "tenant-quotas", objects: 1500, requests: 1, tenants: 10, maxRefused: 300,
		troubles: []trouble{{quota: oneASecond}},
	}},
	{without: 4 * time.Second, scenario: scenario{
		name: "flood", objects: 1500, requests: 3, limit: tenASecond, maxRefused: 100,
		late: batch{objects: 20, from: time.Minute, gap: 10 * time.Second, newTenant: true}, timed: isLate,
	}},
	{without: 14 * time.Second, scenario: scenario{
		name: "few-callers", objects: 1500, size: everyNth(5, 3, 0), limit: oneASecond, transport: true,
		timed: func(o *object) bool { return o.requests == 0 },
	}},
	{without: 97 * time.Second, scenario: scenario{
		name: "blip", objects: 3750, requests: 3, maxRefused: 50,
		troubles: []trouble{{share: 1, from: 10 * time.Second, until: 13 * time.Second}},
	}},
	{without: 38 * time.Second, scenario: scenario{
		name: "blip-then-work", objects: 30, requests: 3, troubles: []trouble{{share: 1, until: 20 * time.Second}},
		late: batch{objects: 1500, from: 2 * time.Minute}, timed: isLate,
	}},
	{without: 159 * time.Second, scenario: scenario{
		name: "limit-lifted", objects: 1500, requests: 3, maxRefused: 80,
		limit: func() limit { return &bucket{rate: 1, burst: 20, moveAt: 120, movedRate: 1000} },
	}},
	{without: 20 * time.Minute, maxTime: 246 * time.Second, scenario: scenario{
		name: "noisy-bucket", objects: 375, requests: 3, troubles: sheds(0.1), limit: tenASecond, maxRefused: 600,
	}},
	{without: 22 * time.Minute, maxTime: 324 * time.Second, scenario: scenario{
		name: "seats", objects: 1500, requests: 3, workers: 50, latency: 500 * time.Millisecond, seats: 10, maxRefused: 450,
	}},
	{without: 22 * time.Minute, maxTime: 324 * time.Second, scenario: scenario{
		name: "seats-hint", objects: 1500, requests: 3, workers: 50, latency: 500 * time.Millisecond, seats: 10, hints: true, maxRefused: 450,
	}},
	{maxTime: 840 * time.Second, scenario: scenario{
		name: "long-reconcile", objects: 3, requests: 100, maxRefused: 60, transport: true,
		limit: func() limit { return &bucket{rate: 0.5, burst: 20} },
	}},
	{maxTime: 174 * time.Second, scenario: scenario{
		name: "mixed-sizes", objects: 400, size: everyNth(20, 40, 1), limit: tenASecond, maxRefused: 150, transport: true,
	}},
	{without: 51 * time.Second, maxTime: 30 * time.Second, scenario: scenario{
		name: "fast", objects: 20_000, requests: 1, workers: 400, maxRefused: 2000,
		limit: func() limit { return &bucket{rate: 1000, burst: 200} },
	}},
	{without: 191 * time.Second, maxTime: 187 * time.Second, scenario: scenario{
		name: "slow-answers", objects: 375, requests: 3, workers: 50, latency: 3 * time.Second, limit: tenASecond, maxRefused: 120,
	}},
}

func (r row) anyRefusals() bool { return r.maxRefused == 0 && r.inField() }

func (r row) met(m summary) bool {
	return m.longest <= r.target() && (r.anyRefusals() || m.refused <= r.maxRefused)
}

func BenchmarkField(b *testing.B) {
	for _, r := range field {
		s := r.prepared()
		benchmarkWaits(b, s, library, seeds)
		// A baseline gets long enough to show whether the row's figure still holds.
		s.patience = max(s.patience, 2*r.without)
		benchmarkWaits(b, s, baselines, peerSeeds)
	}
}

func benchmarkWaits(b *testing.B, s scenario, contenders []contender, seeds int) {
	for _, c := range contenders {
		if !c.applies(s) {
			continue
		}
		b.Run(s.name+"/"+c.name, func(b *testing.B) {
			var m summary
			for b.Loop() {
				m = measure(s, c.unnamed(), seeds)
			}
			b.ReportMetric(0, "ns/op")
			unit := "seconds"
			if m.longest >= s.patience {
				unit = "seconds-and-not-done"
			}
			b.ReportMetric(m.longest.Seconds(), unit)
			b.ReportMetric(float64(m.refused), "429s")
		})
	}
}

// TestField holds every set-up to its figures, of which the docs mark those that miss a target.
func TestField(t *testing.T) {
	for _, r := range field {
		t.Run(r.name, func(t *testing.T) {
			for _, c := range library {
				if !c.applies(r.scenario) {
					continue
				}
				withRerun(t, func(t testing.TB) {
					m, cell := measure(r.prepared(), c.unnamed(), seeds), published(t, "The field", r.name, labels[c.name])
					cell[0].atMost(t, m.longest.Seconds(), secondsMargin)
					cell[1].atMost(t, float64(m.refused), countMargin)
				})
			}
		})
	}
}

func (r row) refusalTarget() string {
	if r.anyRefusals() {
		return "any"
	}
	return strconv.Itoa(r.maxRefused)
}

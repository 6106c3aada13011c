package bench

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	workers     = 10
	requestTime = 50 * time.Millisecond
	workTime    = 100 * time.Millisecond
)

// scenario is a fleet and the upstream that it faces.
type scenario struct {
	name string

	// The work.
	objects       int
	requests      int                 // in one reconcile
	size          func(index int) int // the same, if it differs between objects
	tenants       int                 // namespaces, if more than one
	gap           time.Duration       // the mean time between the objects' events, or zero for a backlog
	late          batch               // further objects, whose events come later
	workers       int                 // if not ten
	latency, work time.Duration       // of a request and of the rest, if not the usual
	quoteHints    bool                // whether errors repeat a Retry-After where there is no transport to see it

	// The upstream.
	limit    func() limit // or nil for none
	seats    int          // how many requests it serves at once, if that is limited
	hints    bool         // whether the refusals of limits and seats carry Retry-After
	troubles []trouble
	poisoned int  // further objects that are always refused
	scatter  bool // whether those are spread through the queue, and not first
	twoHosts bool // whether every other object uses a host that always refuses

	// The measurement.
	timed       func(*object) bool // narrows the objects whose waits count
	excuseHints bool               // whether waits leave out the Retry-After of shedding
	patience    time.Duration      // the wait at which a run is stopped, if not giveUp floors
	trace       func(at time.Duration, line string)

	// The targets.
	maxRatio   float64
	maxRefused int
	transport  bool // whether they hold only with wrappers.Transport
}

// wanted is the number of objects that can succeed.
func (s scenario) wanted() int {
	if s.twoHosts {
		return s.objects / 2
	}
	return s.objects
}

// floor is the earliest that any client could finish.
func (s scenario) floor() time.Duration {
	service := time.Duration(s.wanted()) * (time.Duration(s.requests)*cmp.Or(s.latency, requestTime) + cmp.Or(s.work, workTime))
	// The last object still has its work to do, which counts only where that is long.
	return max(service/time.Duration(cmp.Or(s.workers, workers)), seconds(s.newLimit().floor(float64(s.wanted()*s.requests)))+s.work)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func (s scenario) newLimit() limit {
	if s.limit == nil {
		return unlimited{}
	}
	return s.limit()
}

func oneASecond() limit  { return &bucket{rate: 1, burst: 10} }
func tenASecond() limit  { return &bucket{rate: 10, burst: 20} }
func fixedMinute() limit { return &window{quota: 200, period: 60} }

var scenarios = []scenario{
	{name: "healthy", objects: 375, requests: 3, maxRatio: 1.05},
	{name: "bucket", objects: 375, requests: 3, limit: tenASecond, maxRatio: 1.10, maxRefused: 40},
	{name: "slow-bucket", objects: 375, requests: 3, limit: oneASecond, maxRatio: 1.15, maxRefused: 60},
	{name: "penalty", objects: 375, requests: 3, limit: func() limit { return &bucket{rate: 10, burst: 20, penalty: 1} }, maxRatio: 1.10, maxRefused: 40},
	{name: "window", objects: 375, requests: 3, limit: fixedMinute, maxRatio: 1.12, maxRefused: 120},
	{name: "window-hint", objects: 375, requests: 3, limit: fixedMinute, hints: true, maxRatio: 1.06, maxRefused: 45, transport: true},
	{name: "outage", objects: 375, requests: 3, limit: func() limit { return outage{length: 600, limit: tenASecond()} }, maxRatio: 1.08, maxRefused: 90},
	{name: "poisoned", objects: 375, requests: 3, poisoned: 20, maxRatio: 1.5, maxRefused: 60},
	{name: "bucket-10x", objects: 3750, requests: 3, limit: tenASecond, maxRatio: 1.05, maxRefused: 200},
	// This one runs for an hour, to count the refusals in it. 1.6 floors are 15 s.
	{name: "two-hosts", objects: 750, requests: 3, twoHosts: true, maxRatio: 1.6, maxRefused: 400, transport: true},
}

// hardCases have slow feedback, a very high rate, or bad keys on a slow limit. They have no targets.
var hardCases = []scenario{
	{name: "slow-work", objects: 375, requests: 3, workers: 50, work: 10 * time.Second, limit: tenASecond},
	{name: "slow-answers", objects: 375, requests: 3, workers: 50, latency: 3 * time.Second, limit: tenASecond},
	{name: "fast", objects: 20_000, requests: 1, workers: 400, limit: func() limit { return &bucket{rate: 2000, burst: 200} }},
	{name: "bad-keys", objects: 100, requests: 3, poisoned: 10, limit: oneInFiveSeconds},
	{name: "bad-keys-scattered", objects: 100, requests: 3, poisoned: 10, scatter: true, limit: oneInFiveSeconds},
}

func oneInFiveSeconds() limit { return &bucket{rate: 0.2, burst: 10} }

// draw returns a random scenario. The seed picks the family of its upstream.
func draw(seed uint64) scenario {
	r := rand.New(rand.NewPCG(seed, limitDrawStream))
	between := func(low, high float64) float64 { return low * math.Pow(high/low, r.Float64()) }
	s := scenario{objects: 375, requests: 1 + r.IntN(10), maxRatio: 1.2}
	requests := float64(s.requests)
	total := float64(s.objects) * requests

	// Every limit is below what the workers could send, or it would be no limit.
	fastest := workers * requests / (requests*requestTime.Seconds() + workTime.Seconds())
	b := bucket{rate: between(0.1, fastest/3)}
	b.burst = math.Ceil(max(2*requests, b.rate*between(1, 10)))
	quota := math.Round(total / between(2.2, 12))
	rule := func() string { return fmt.Sprintf("%.3g/s, burst %.0f", b.rate, b.burst) }
	s.limit = func() limit { fresh := b; return &fresh }

	switch seed % 10 {
	case 0:
		s.name = "bucket: " + rule()
	case 1:
		b.burst = math.Round(total * between(0.1, 0.6))
		s.name = "large-burst: " + rule()
	case 2:
		b.penalty = math.Round(between(1, 5))
		s.name = fmt.Sprintf("penalty: %s, %.0f a refusal", rule(), b.penalty)
	case 3:
		b.moveAt, b.movedRate = b.floor(total)*between(0.15, 0.6), min(b.rate*between(0.25, 4), fastest/2)
		s.name = fmt.Sprintf("moving: %s, then %.3g/s", rule(), b.movedRate)
	case 4:
		s.poisoned, s.scatter = 1+r.IntN(20), r.IntN(2) == 0
		s.name = fmt.Sprintf("poisoned: %s, %d objects, scattered %t", rule(), s.poisoned, s.scatter)
	case 5:
		w := window{quota: quota, period: between(20, 600)}
		w.phase = w.period * r.Float64() / 2
		s.limit = func() limit { fresh := w; return &fresh }
		s.name = fmt.Sprintf("window: %.0f in %.0fs", w.quota, w.period)
	case 6:
		period := between(20, 600)
		s.limit = func() limit { return &sliding{quota: quota, period: period} }
		s.name = fmt.Sprintf("sliding: %.0f in %.0fs", quota, period)
	case 7:
		period := between(3600, 6*3600)
		s.limit = func() limit { return &window{quota: quota, period: period} }
		s.name = fmt.Sprintf("long-window: %.0f in %.0fs", quota, period)
	case 8:
		s.hints = true
		s.name = "hints: " + rule()
	case 9:
		start, length := b.floor(total)*between(0.02, 0.8), between(10, 600)
		s.limit = func() limit { fresh := b; return outage{start, length, &fresh} }
		s.name = fmt.Sprintf("outage: %s, down for %.0fs", rule(), length)
	}
	s.name += fmt.Sprintf(", %d requests", s.requests)
	s.maxRefused = int(total/10) + 8*s.poisoned
	return s
}

func named(name string) scenario {
	return scenarios[slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })]
}

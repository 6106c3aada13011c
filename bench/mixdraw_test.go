package bench

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"
)

// mixer builds one random scenario, and its description, an ingredient at a time.
// Fleets are small, since the sweep runs thousands of them.
type mixer struct {
	scenario
	*rand.Rand
	words []string
	span  time.Duration // about how long the first objects keep the controller busy
}

// drawMix returns the mix with a number. The number fixes what the mix is made
// of, and a run's seed only the timing and the luck.
func drawMix(number uint64) scenario {
	m := mixer{Rand: rand.New(rand.NewPCG(number, mixDrawStream))}
	m.quoteHints = true
	arrival := m.IntN(arrivals)
	m.drawFleet(arrival)
	if m.chance(0.5) {
		m.drawLimit(arrival)
	}
	m.span = max(m.floor(), time.Duration(m.objects)*m.gap)
	for len(m.troubles) == 0 {
		m.drawTroubles()
		if m.limit != nil || m.seats > 0 {
			break // a limit is trouble enough
		}
	}
	m.drawLateObjects(arrival)
	m.name = strings.Join(m.words, "; ")
	return m.scenario
}

// The ways in which a mix's events arrive.
const (
	asBacklog   = iota // all at once
	asTrickle          // one by one
	withFlood          // a backlog, during which a new tenant's timed events trickle in
	withLateUse        // a small backlog, and timed events long afterwards
	arrivals
)

func (m *mixer) say(format string, args ...any) {
	m.words = append(m.words, fmt.Sprintf(format, args...))
}

func (m *mixer) chance(p float64) bool { return m.Float64() < p }

// between draws evenly on a logarithmic scale.
func (m *mixer) between(low, high float64) float64 { return low * math.Pow(high/low, m.Float64()) }

func (m *mixer) count(low, high int) int {
	return int(math.Round(m.between(float64(low), float64(high))))
}

func (m *mixer) duration(low, high time.Duration) time.Duration {
	return seconds(m.between(low.Seconds(), high.Seconds())).Round(time.Millisecond)
}

// retryAfter is a whole number of seconds, or zero if the upstream sends no hints.
func (m *mixer) retryAfter(low, high time.Duration) time.Duration {
	if !m.hints {
		return 0
	}
	return m.duration(low, high).Round(time.Second)
}

func (m *mixer) drawFleet(arrival int) {
	m.workers = m.count(1, 400)
	m.requests = m.count(1, 5)
	m.latency = m.duration(20*time.Millisecond, 500*time.Millisecond)
	m.hints = m.chance(0.4)
	m.tenants = 1
	if m.chance(0.6) {
		m.tenants = m.count(2, 12)
	}
	how := "as a backlog"
	switch arrival {
	case asTrickle:
		m.objects = m.count(30, 150)
		m.gap = m.duration(200*time.Millisecond, time.Minute)
		how = fmt.Sprintf("one each %v", m.gap)
	case withLateUse:
		m.objects = m.count(12, 60)
	default:
		m.objects = m.count(40, 400)
	}
	m.say("%d x %d of %d tenants %s, %d workers, %v a request, hints %t", m.objects, m.requests, m.tenants, how, m.workers, m.latency, m.hints)
}

// demand is how many requests a second the fleet would make if none were refused.
func (m *mixer) demand() float64 {
	return float64(m.objects*m.requests) / max(m.floor(), time.Duration(m.objects)*m.gap).Seconds()
}

// burst lets at least two whole reconciles through, or nobody could finish
// without a transport.
func (m *mixer) burst(rate float64) float64 {
	return math.Ceil(max(2*float64(m.requests), rate*m.between(1, 10)))
}

// The kinds of limit. The plain bucket is drawn twice as often as the others.
const (
	penaltyBucket = iota
	movingBucket
	fixedWindow
	slidingWindow
	fewSeats
	plainBucket
	limitKinds = plainBucket + 2
)

func (m *mixer) drawLimit(arrival int) {
	// A backlog takes from seconds to minutes at the limit. A trickle may be
	// somewhat over it or well under.
	total := float64(m.objects * m.requests)
	rate := min(total/m.between(10, 200), m.demand()/m.between(1, 3))
	if m.gap > 0 {
		rate = m.demand() * m.between(0.7, 10)
	}
	kind := m.IntN(limitKinds)
	if arrival == withFlood {
		// Whoever keeps a limit busy makes a newcomer wait for the next tokens, or
		// for the next window. Stock would win there only by leaving the upstream
		// idle under a backlog that is not timed, so these tokens come quickly.
		rate = max(rate, 2*float64(m.requests))
		if kind == fixedWindow || kind == slidingWindow {
			kind = plainBucket
		}
	}
	b := bucket{rate: rate, burst: m.burst(rate)}
	m.limit = func() limit { fresh := b; return &fresh }
	period := math.Round(m.between(5, 60))
	quota := math.Ceil(max(2*float64(m.requests), rate*period))

	switch kind {
	case penaltyBucket:
		b.penalty = 1
		m.say("limit %.3g/s, burst %.0f, and a refusal costs a token", b.rate, b.burst)
	case movingBucket:
		b.moveAt = total / rate * m.between(0.1, 0.6)
		b.movedRate = rate * m.between(0.5, 100)
		m.say("limit %.3g/s, burst %.0f, and %.3g/s from %.0fs", b.rate, b.burst, b.movedRate, b.moveAt)
	case fixedWindow:
		phase := period * m.Float64()
		m.limit = func() limit { return &window{quota: quota, period: period, phase: phase} }
		m.say("limit %.0f in each fixed %.0fs", quota, period)
	case slidingWindow:
		m.limit = func() limit { return &sliding{quota: quota, period: period} }
		m.say("limit %.0f in any %.0fs", quota, period)
	case fewSeats:
		m.limit = nil
		m.seats = m.count(1, max(m.workers/2, 1))
		m.say("limit %d requests at once", m.seats)
	default:
		m.say("limit %.3g/s, burst %.0f", b.rate, b.burst)
	}
}

func (m *mixer) drawTroubles() {
	if m.chance(0.3) {
		m.drawBadKeys()
	}
	if m.tenants > 1 && m.chance(0.45) {
		m.drawBadTenants()
	}
	if m.chance(0.15) {
		from := time.Duration(float64(m.span) * m.Float64() / 2).Round(time.Millisecond)
		length := m.duration(time.Second, 2*time.Minute)
		t := trouble{share: 1, from: from, until: from + length, retryAfter: m.retryAfter(time.Second, 2*time.Minute)}
		m.add(t, "all are refused")
	}
	if m.chance(0.3) {
		t := trouble{share: m.between(0.01, 0.5), retryAfter: m.retryAfter(time.Second, 10*time.Second)}
		m.add(m.sometimesPassing(t), fmt.Sprintf("sheds %.0f%%", 100*t.share))
	}
}

func (m *mixer) drawBadKeys() {
	n := m.count(1, m.objects*2/5)
	order, how := m.Perm(m.objects), "scattered"
	if m.chance(0.5) {
		first := m.IntN(m.objects - n)
		if m.chance(0.5) {
			first = 0
		}
		for i := range n {
			order[i] = first + i
		}
		how = fmt.Sprintf("in a run from %d", first)
	}
	bad := setOf(order[:n])
	t := trouble{only: func(o *object) bool { return bad[o.index] }, share: 1, retryAfter: m.retryAfter(5*time.Second, time.Hour)}
	m.add(m.sometimesPassing(t), fmt.Sprintf("%d keys are refused, %s", n, how))
}

func (m *mixer) drawBadTenants() {
	which := m.Perm(m.tenants)[:1+m.IntN(m.tenants/2)]
	bad := setOf(which)
	t := trouble{only: func(o *object) bool { return bad[o.tenant] }}
	how := "are refused"
	if m.chance(0.4) {
		rate := m.between(0.1, 2)
		burst := m.burst(rate)
		t.quota = func() limit { return &bucket{rate: rate, burst: burst} }
		how = fmt.Sprintf("each have %.3g/s, burst %.0f", rate, burst)
	} else {
		t.share = 1
		t.retryAfter = m.retryAfter(5*time.Second, time.Hour)
	}
	m.add(m.sometimesPassing(t), fmt.Sprintf("tenants %v %s", which, how))
}

func setOf(members []int) map[int]bool {
	set := map[int]bool{}
	for _, n := range members {
		set[n] = true
	}
	return set
}

// sometimesPassing gives some troubles a start and an end.
func (m *mixer) sometimesPassing(t trouble) trouble {
	if m.chance(0.35) {
		t.from = time.Duration(float64(m.span) * m.Float64() / 2).Round(time.Millisecond)
		t.until = t.from + m.duration(m.span/10, 2*m.span)
	}
	return t
}

func (m *mixer) add(t trouble, what string) {
	if t.retryAfter > 0 {
		what += fmt.Sprintf(", with Retry-After %v", t.retryAfter)
	}
	if t.until > 0 {
		what += fmt.Sprintf(", from %v to %v", t.from, t.until)
	}
	m.troubles = append(m.troubles, t)
	m.say("%s", what)
}

// drawLateObjects adds objects that are timed alone, so that the wait of a
// backlog does not hide theirs. They never compete with a backlog of their own
// tenant: stock would serve them first only by making older keys wait longer,
// and those are not timed.
func (m *mixer) drawLateObjects(arrival int) {
	const backlogSpans = 5 // by when the first objects should be long done
	switch arrival {
	case withFlood:
		m.late = batch{objects: m.count(3, 20), from: m.duration(m.span/20, m.span/2), newTenant: true}
		m.late.gap = m.duration(m.span/40, m.span/10)
	case withLateUse:
		quiet := backlogSpans * m.span
		for _, t := range m.troubles {
			if t.only == nil && t.until > 0 {
				quiet += t.forgotten()
			}
		}
		m.late = batch{objects: m.count(m.tenants, 150), newTenant: m.chance(0.3)}
		m.late.from = (quiet + m.duration(time.Minute, time.Hour)).Round(time.Second)
		if m.chance(0.5) {
			m.late.objects = m.count(10, 30)
			m.late.gap = m.duration(time.Second, 30*time.Second)
		}
	default:
		return
	}
	m.timed = isLate
	m.say("only %d more are timed, from %v, %v apart, of a new tenant: %t", m.late.objects, m.late.from, m.late.gap, m.late.newTenant)
}

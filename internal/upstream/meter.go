package upstream

import (
	"strconv"
	"time"
)

const (
	// A measurement needs this many served calls and this much time, so that one call more or less changes little.
	leastMeasured, shortestMeasurement = 8, 2 * time.Second
	// bestFor is how long the highest measurement stands.
	bestFor = 6 * time.Hour
)

// A meter counts an upstream's answers, and measures the rate that it serves while it refuses.
//
// At a refusal that follows a served call, the upstream has just run dry. What it served between two such
// moments is at most what its limit gave in that time, and is exactly that unless the callers left it idle.
type meter struct {
	calls, refusals     uint64
	servedAt, refusedAt time.Time // the latest of each
	dry                 time.Time // when the present run of refusals began, or zero if the latest call was served

	began  time.Time // of the measurement under way
	served int       // since then

	latest, best measurement
}

type measurement struct {
	qps float64
	at  time.Time
}

// add counts an answer to a request that was sent at a time. Refusals come back sooner than other answers,
// so measurements go by that time.
func (m *meter) add(now, sent time.Time, refused bool) {
	m.calls++
	if !refused {
		if sent.After(m.began) {
			m.served++
		}
		m.servedAt, m.dry = now, time.Time{}
		return
	}
	m.refusals++
	m.refusedAt = now
	if m.dry.IsZero() {
		m.dry = now
		m.ranDry(now, sent)
	}
}

func (m *meter) ranDry(now, sent time.Time) {
	if !m.began.IsZero() {
		length := sent.Sub(m.began)
		if m.served < leastMeasured || length < shortestMeasurement {
			return
		}
		m.latest = measurement{float64(m.served) / length.Seconds(), now}
		if m.latest.qps > m.best.qps || now.Sub(m.best.at) > bestFor {
			m.best = m.latest
		}
	}
	m.began, m.served = sent, 0
}

func (m *meter) forgetRate() { m.began, m.latest, m.best = time.Time{}, measurement{}, measurement{} }

// rounded keeps two digits, since a measurement has no more that mean anything.
func rounded(x float64) float64 {
	x, _ = strconv.ParseFloat(strconv.FormatFloat(x, 'g', 2, 64), 64)
	return x
}

package bench

import "math"

// limit is an upstream's rule. Times are seconds since the run began.
type limit interface {
	// admit decides one request. For a refusal it also says when to come back.
	admit(now float64) (ok bool, retryAfter float64)
	// floor returns the earliest time by which n requests can have been admitted.
	floor(n float64) float64
	// told is the rate and burst that someone who knew the rule would configure.
	told() (qps float64, burst int)
}

type unlimited struct{}

func (unlimited) admit(float64) (bool, float64) { return true, 0 }
func (unlimited) floor(float64) float64         { return 0 }
func (unlimited) told() (float64, int)          { return math.MaxFloat64, 1 }

// bucket is a token bucket that starts full.
type bucket struct {
	rate, burst float64
	penalty     float64 // tokens that a refusal costs, down to a minute's debt
	moveAt      float64 // when rate becomes movedRate, if not zero
	movedRate   float64

	used, last float64
}

func (b *bucket) refilled(t float64) float64 {
	if b.moveAt > 0 && t > b.moveAt {
		return b.rate*b.moveAt + b.movedRate*(t-b.moveAt)
	}
	return b.rate * t
}

func (b *bucket) admit(now float64) (bool, float64) {
	b.used = max(b.used-(b.refilled(now)-b.refilled(b.last)), 0)
	b.last = now
	if b.used+1 <= b.burst+1e-9 {
		b.used++
		return true, 0
	}
	b.used = min(b.used+b.penalty, b.burst+60*b.rate)
	return false, (b.used + 1 - b.burst) / b.rate
}

func (b *bucket) floor(n float64) float64 {
	t := max(n-b.burst, 0) / b.rate
	if b.moveAt > 0 && t > b.moveAt {
		return b.moveAt + (t-b.moveAt)*b.rate/b.movedRate
	}
	return t
}

func (b *bucket) told() (float64, int) { return b.rate, max(int(b.burst)-1, 1) }

// window admits a quota in each fixed period.
type window struct {
	quota, period float64
	phase         float64 // how much of the first period had passed at the start

	index, used float64
}

func (w *window) admit(now float64) (bool, float64) {
	if i := math.Floor((now + w.phase) / w.period); i != w.index {
		w.index, w.used = i, 0
	}
	if w.used++; w.used <= w.quota {
		return true, 0
	}
	return false, (w.index+1)*w.period - w.phase - now
}

func (w *window) floor(n float64) float64 { return max((math.Ceil(n/w.quota)-1)*w.period-w.phase, 0) }
func (w *window) told() (float64, int)    { return w.quota / w.period, 1 }

// sliding admits a quota in any stretch of one period.
type sliding struct {
	quota, period float64
	admitted      []float64
}

func (s *sliding) admit(now float64) (bool, float64) {
	for len(s.admitted) > 0 && now-s.admitted[0] >= s.period {
		s.admitted = s.admitted[1:]
	}
	if float64(len(s.admitted)) >= s.quota {
		return false, s.admitted[0] + s.period - now
	}
	s.admitted = append(s.admitted, now)
	return true, 0
}

func (s *sliding) floor(n float64) float64 { return (math.Ceil(n/s.quota) - 1) * s.period }
func (s *sliding) told() (float64, int)    { return s.quota / s.period, 1 }

// outage stops the clock of another rule for a while, and refuses everything. It
// has to start before that rule's floor.
type outage struct {
	start, length float64
	limit
}

func (o outage) admit(now float64) (bool, float64) {
	if now < o.start {
		return o.limit.admit(now)
	}
	if left := o.start + o.length - now; left > 0 {
		return false, left
	}
	return o.limit.admit(now - o.length)
}

func (o outage) floor(n float64) float64 { return o.length + o.limit.floor(n) }

package told

import "time"

// Allowance is what an upstream announces about its quota, as in the RateLimit
// headers.
type Allowance struct {
	// Limit is the whole quota, or zero if it was not given.
	Limit int
	// Remaining is how much of it is left.
	Remaining int
	// Reset is the time until there is more.
	Reset time.Duration
}

// Quota follows an announced allowance. It lets calls run freely until only a
// reserve is left, and spreads that reserve over the time until the reset, so
// that work under way can finish.
type Quota struct {
	left, reserve int
	remaining     int // as last announced
	reset, last   time.Time
	sent, seen    uint64 // numbers of the latest call, and of the latest observed
}

// Take uses the next turn.
func (q *Quota) Take(now time.Time) {
	q.left--
	q.last = now
}

// Send numbers a call that is going out, for Observe.
func (q *Quota) Send() uint64 {
	q.sent++
	return q.sent
}

// Observe records the allowance in the answer to a call. Calls sent after that
// one are not in it yet, and an answer that was overtaken is ignored.
func (q *Quota) Observe(now time.Time, call uint64, a Allowance) {
	if call < q.seen {
		return
	}
	const fewCalls = 16
	q.seen = call
	q.left, q.remaining = a.Remaining-int(q.sent-call), a.Remaining
	q.reset = now.Add(a.Reset)
	q.reserve = fewCalls
	if a.Limit > 0 {
		q.reserve = max(a.Limit/20, min(fewCalls, a.Limit/2))
	}
}

// Uncounted gives back the turn of a call whose answer told of no quota. Docker
// Hub, for one, counts manifests and not blobs.
func (q *Quota) Uncounted() { q.left = min(q.left+1, q.remaining) }

// ResetBy brings the reset forward, if it is later than t.
func (q *Quota) ResetBy(t time.Time) {
	if q.reset.After(t) {
		q.reset = t
	}
}

// Spent reports whether nothing is left until the reset.
func (q *Quota) Spent(now time.Time) bool {
	return q.left <= 0 && now.Before(q.reset)
}

// ReadyAt returns the time of the next turn, which may be in the past.
func (q *Quota) ReadyAt() time.Time {
	if q.left > q.reserve || !q.last.Before(q.reset) {
		return time.Time{}
	}
	return q.last.Add(q.reset.Sub(q.last) / time.Duration(max(q.left, 0)+1))
}

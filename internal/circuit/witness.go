package circuit

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

// AtOnce is the number of witnesses that need not wait.
const AtOnce = 2

// Witnesses rations the calls that test whether a hold is wider than it need be. The
// first few go at once. Then the gap is a second and grows fourfold, so that an hour's
// hold costs eight of them at most. The zero value has sent none.
type Witnesses struct {
	sent int
	last time.Time
}

// Sent returns the number sent.
func (w *Witnesses) Sent() int { return w.sent }

// ReadyAt returns when the next may go, which may be in the past.
func (w *Witnesses) ReadyAt() time.Time {
	if w.sent < AtOnce {
		return time.Time{}
	}
	const farEnough = 16 // for any hold, and short of an overflow
	return w.last.Add(min(time.Second<<(2*min(w.sent-AtOnce, farEnough)), times.Forever))
}

// Take counts one.
func (w *Witnesses) Take(now time.Time) {
	w.sent++
	w.last = now
}

// Refund gives back one that made no call.
func (w *Witnesses) Refund() { w.sent = max(w.sent-1, 0) }

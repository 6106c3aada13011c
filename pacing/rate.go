package pacing

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// Rate is a token bucket on x/time/rate. A turn is taken when work starts and is never reserved
// for a backlog, so a new limit applies at once to all who wait. The zero value lets all work through.
type Rate struct {
	limiter *rate.Limiter // nil without a limit
}

// Set allows qps starts a second, and burst at once after a lull. A qps of zero
// lifts the limit. A burst below one means one.
func (r *Rate) Set(now time.Time, qps float64, burst int) {
	switch burst = max(burst, 1); {
	case qps <= 0:
		r.limiter = nil
	case r.limiter == nil:
		r.limiter = rate.NewLimiter(rate.Limit(qps), burst)
	default:
		r.limiter.SetLimitAt(now, rate.Limit(qps))
		r.limiter.SetBurstAt(now, burst)
	}
}

// ReadyAt returns the time of the next turn, or the zero time if that is now.
func (r *Rate) ReadyAt(now time.Time) time.Time {
	if r.limiter == nil {
		return time.Time{}
	}
	const rounding = 1e-9
	missing := 1 - r.limiter.TokensAt(now)
	if missing < rounding {
		return time.Time{}
	}
	return now.Add(Gap(float64(r.limiter.Limit()) / missing))
}

// Take uses the next turn. One that is taken early is a debt that delays later turns.
func (r *Rate) Take(now time.Time) {
	if r.limiter != nil {
		r.limiter.ReserveN(now, 1)
	}
}

// Allow takes the next turn if that is now, and reports whether it did.
func (r *Rate) Allow(now time.Time) bool {
	ready := r.ReadyAt(now).IsZero()
	if ready {
		r.Take(now)
	}
	return ready
}

// Idle reports whether the whole burst is there, as it is in a new Rate.
func (r *Rate) Idle(now time.Time) bool {
	return r.limiter == nil || r.limiter.TokensAt(now) >= float64(r.limiter.Burst())
}

// Refund gives back a turn that was taken and not used.
func (r *Rate) Refund(now time.Time) {
	if r.limiter != nil {
		// Reservation.Cancel refunds nothing once the turn's time has passed.
		r.limiter.ReserveN(now, -1)
	}
}

// Gap returns the time between two starts at a rate. It rounds up, so that the turn has come when
// the wait is over, and it stops at a year, so that a tiny rate cannot overflow.
func Gap(qps float64) time.Duration {
	const year = 365 * 24 * time.Hour
	return time.Duration(math.Ceil(min(float64(time.Second)/qps, float64(year))))
}

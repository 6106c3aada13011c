package pacing

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

// Rate is a token bucket. Turns are taken when work starts and never reserved
// for a backlog, so a new limit applies at once to all who wait.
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

// QPS returns the limit, or zero if there is none.
func (r *Rate) QPS() float64 {
	if r.limiter == nil {
		return 0
	}
	return float64(r.limiter.Limit())
}

// ReadyAt returns the time of the next turn, which may be in the past.
func (r *Rate) ReadyAt(now time.Time) time.Time {
	if r.limiter == nil {
		return time.Time{}
	}
	const rounding = 1e-9
	missing := 1 - r.limiter.TokensAt(now)
	if missing < rounding {
		return time.Time{}
	}
	return now.Add(times.Seconds(missing / r.QPS()))
}

// Take uses the next turn. One taken early is a debt that delays later turns.
func (r *Rate) Take(now time.Time) {
	if r.limiter != nil {
		r.limiter.ReserveN(now, 1)
	}
}

// Refund gives back a turn that was taken and not used.
func (r *Rate) Refund(now time.Time) {
	if r.limiter != nil {
		// Reservation.Cancel refunds nothing once the turn's time has passed.
		r.limiter.ReserveN(now, -1)
	}
}

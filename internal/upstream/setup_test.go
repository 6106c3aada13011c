package upstream

import (
	"math/rand/v2"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/circuit"
)

// The tests inside this package set up one rule's state by hand. Those outside it play whole stories.

var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

func newUpstream() *Upstream {
	limits := circuit.Limits{MinCooldown: 500 * time.Millisecond, MaxCooldown: time.Minute, MaxRetryAfter: time.Hour}
	return New(epoch, Config{Threshold: 3, MinQPS: 0.01, Limits: limits}, rand.New(rand.NewPCG(1, 2)))
}

// keyOf returns a key that has been queued since the epoch.
func keyOf(tenant string, id uint64) Caller {
	return Caller{Key: id, Tenant: tenant, Since: epoch, Queued: true}
}

// call plays one call that takes no time, whether or not it may go.
func (u *Upstream) call(now time.Time, c Caller, refused bool) {
	p, a := u.Admit(now, c), Answer{Reached: true, Refused: refused}
	t := p.Send(now, nil, nil)
	if p.Settle(now, t, a); refused {
		p.Refused(now, t, a, nil)
	}
	p.Close(now, false)
}

// pace gives the limiter a rate, with its breaker closed.
func (l *limiter) pace() {
	l.law.Pause(epoch, epoch)
	l.law.Resume(epoch)
}

// tripped returns an upstream whose breaker the keys of tenant a have opened at the epoch, for a
// Retry-After if that is not zero.
func tripped(retryAfter time.Duration) *Upstream {
	u := newUpstream()
	u.whole.trip.suspect("a")
	u.whole.run.started, u.whole.last = epoch, epoch
	u.whole.open(epoch, refusal{}, retryAfter)
	return u
}

// measure plays the call of the given second to the law. Every twentieth is refused.
func (u *Upstream) measure(second int, r refusal) {
	now := epoch.Add(time.Duration(second) * time.Second)
	r.ticket = u.Join(now, Caller{}).take(now)
	if second%20 == 0 {
		u.whole.learn(now, r, true)
	}
}

package upstream_test

import (
	"math/rand/v2"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/circuit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const latency = 10 * time.Millisecond

var (
	config = upstream.Config{
		Threshold: 3, MinQPS: 0.01,
		Limits: circuit.Limits{MinCooldown: 500 * time.Millisecond, MaxCooldown: time.Minute, MaxRetryAfter: time.Hour},
	}
	served  = upstream.Answer{Reached: true}
	refused = refusedFor(0)
)

func refusedFor(d time.Duration) upstream.Answer {
	return upstream.Answer{Reached: true, Refused: true, RetryAfter: d}
}

// rig is an upstream and its clock.
type rig struct {
	*upstream.Upstream
	now  time.Time
	keys uint64
}

func newRig(c upstream.Config) *rig {
	now := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	return &rig{Upstream: upstream.New(now, c, rand.New(rand.NewPCG(1, 2))), now: now}
}

// fresh returns a key that has just been queued, and has never called.
func (r *rig) fresh(tenant string) upstream.Caller {
	r.keys++
	return upstream.Caller{Key: r.keys, Tenant: tenant, Since: r.now, Queued: true}
}

func (r *rig) until(t time.Time) time.Duration { return max(t.Sub(r.now), 0) }

func (r *rig) wait(c upstream.Caller) time.Duration { return r.until(r.Wait(r.now, c).Until()) }

func (r *rig) admit(c upstream.Caller) *upstream.Permit {
	for r.wait(c) > 0 {
		r.now = r.now.Add(r.wait(c))
	}
	return r.Admit(r.now, c)
}

// send makes one call under a permit, as soon as it may.
func (r *rig) send(p *upstream.Permit, a upstream.Answer) {
	spends := r.Resource(a.Request)
	r.now = times.Later(r.now, p.Wait(r.now, spends, false).Until())
	t := p.Send(r.now, spends, nil)
	r.now = r.now.Add(latency)
	if spent := p.Settle(r.now, t, a); a.Refused {
		p.Refused(r.now, t, a, spent)
	}
}

// run plays one piece of work, as soon as it may start.
func (r *rig) run(c upstream.Caller, answers ...upstream.Answer) {
	p := r.admit(c)
	for _, a := range answers {
		r.send(p, a)
	}
	p.Close(r.now, false)
}

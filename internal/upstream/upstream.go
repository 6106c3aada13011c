// Package upstream says when a call may go to one upstream, and works out what each
// answer showed.
//
// A refusal is blamed on the smallest scope that explains it (blame.go):
//
//   - A key that is refused while others are served backs off alone.
//   - A tenant that is refused while others are served gets a limiter of its own.
//   - Anything else goes to the limiter of the whole upstream.
//
// A limiter (limiter.go) is a circuit breaker and a learned rate. A configured ceiling,
// the quotas that answers announce and a rate shared by replicas apply on top.
//
// Work calls the upstream under a [Permit]. The invariants:
//
//   - A limiter has at most one probe out, unless that has outlived its lifetime.
//   - A permit is closed once, and every ticket that it issued is settled once.
//   - The methods that only report, such as Wait and Status, change nothing.
//
// Keys are opaque numbers here, and tenants opaque names. The package reads no clock,
// and is not safe for concurrent use.
package upstream

import (
	"maps"
	"math/rand/v2"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/circuit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/quota"
	"github.com/reconcilethrottle/reconcile-throttle/internal/share"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// Config is the settings of one upstream.
type Config struct {
	// QPS and Burst are the ceiling. A QPS of zero means none.
	QPS   float64
	Burst int

	BreakerDisabled bool
	Threshold       int
	circuit.Limits

	AdaptiveDisabled bool
	MinQPS           float64
}

// Caller is who wants to call.
type Caller struct {
	// Key identifies the key, or is zero for a call that belongs to none that is known.
	Key    uint64
	Tenant string
	// Since is when the key arrived, or zero if there is no key.
	Since time.Time
	// Queued says that the key waits in a queue. Only such keys can be picked as witnesses.
	Queued bool
	// Quota is what the call is expected to spend, or nil.
	Quota *quota.Resource
	// Unowned marks a call with no key that is known not to be any key's.
	Unowned bool
}

// Upstream is the state of one upstream.
type Upstream struct {
	config Config
	random *rand.Rand

	whole   limiter
	tenants map[string]*tenant // those that have been refused lately
	keys    map[uint64]*key    // those that have been refused, and not served since
	ceiling pacing.Rate
	quotas  quota.Book
	replicas

	callers  census // of the tenants that have called
	eased    bool
	isolated []string

	refusals, trips uint64
}

// New returns an upstream that holds nothing back but by its ceiling.
func New(now time.Time, c Config, random *rand.Rand) *Upstream {
	u := &Upstream{random: random, tenants: map[string]*tenant{}, keys: map[uint64]*key{}}
	u.whole.u = u
	u.Configure(now, c)
	return u
}

// Configure puts settings in force, also for the holds under way.
func (u *Upstream) Configure(now time.Time, c Config) {
	u.config = c
	u.ceiling.Set(now, c.QPS, c.Burst)
	u.whole.configure(now)
	for _, t := range u.tenants {
		if t.own != nil {
			t.own.configure(now)
		}
	}
	u.quotas.Limit(now.Add(c.MaxRetryAfter))
	if c.AdaptiveDisabled {
		u.quotas.Forget()
	}
	u.configureShare(now)
	u.eased = true
}

// Reset forgets every hold and the learned rates. Calls resume on a ramp.
func (u *Upstream) Reset(now time.Time) {
	clear(u.keys)
	clear(u.tenants)
	u.quotas.Forget()
	u.whole.forget()
	u.whole.circuit.Reset(now)
	u.share = share.Share{}
	u.news = News{At: now, Plan: share.Plan{Start: now}}
	u.eased = true
}

// Eased reports whether a wait may have got shorter since it was last asked.
func (u *Upstream) Eased() bool {
	eased := u.eased
	u.eased = false
	return eased
}

// Isolated returns the tenants that have been found at fault since it was last asked.
func (u *Upstream) Isolated() []string {
	isolated := u.isolated
	u.isolated = nil
	return isolated
}

// Expire forgets what has gone out of date. Call it from time to time, for as long as it
// reports that there is more to forget.
func (u *Upstream) Expire(now time.Time) (more bool) {
	u.whole.expire(now, u.probePatience())
	maps.DeleteFunc(u.keys, func(_ uint64, k *key) bool { return k.expired(now, u.config) })
	maps.DeleteFunc(u.tenants, func(_ string, t *tenant) bool { return t.expire(now) })
	if len(u.keys) == 0 {
		u.keys = map[uint64]*key{} // a map keeps the space of what it once held
	}
	if u.State(now) == Healthy {
		u.adopted = false
	}
	return u.quotas.Expire(now) || u.State(now) != Healthy || !u.whole.atRest() || len(u.keys)+len(u.tenants) > 0
}

// Scope is who a wait applies to.
type Scope uint8

// The scopes, from the narrowest.
const (
	Nobody Scope = iota
	Tenant
	Everybody
)

// Wait is when a call may go. Any of the times may be in the past.
type Wait struct {
	// Everybody holds for all callers, Tenant for all of this one's tenant, and Key
	// for it alone.
	Everybody, Tenant, Key time.Time
	// Hold is the latest of the times that are not just a rate's next token.
	Hold time.Time
	// Probing is the widest scope whose breaker is not closed. The time of that scope
	// then differs from key to key, since some keys make better witnesses.
	Probing Scope
	// Suspicion is lower for a key that is more likely to be served.
	Suspicion int
	// Pick says which of the least suspected keys should be the probe.
	Pick Pick
}

// Until returns when the call may go.
func (w Wait) Until() time.Time { return times.Later(w.Everybody, times.Later(w.Tenant, w.Key)) }

// And returns the wait of a call that needs both w and v to be over.
func (w Wait) And(v Wait) Wait {
	if v.Probing > w.Probing {
		w.Probing, w.Pick = v.Probing, v.Pick
	}
	w.Everybody = times.Later(w.Everybody, v.Everybody)
	w.Tenant = times.Later(w.Tenant, v.Tenant)
	w.Key = times.Later(w.Key, v.Key)
	w.Hold = times.Later(w.Hold, v.Hold)
	w.Suspicion += v.Suspicion
	return w
}

// waitOf returns a wait that applies to one scope.
func waitOf(scope Scope, until time.Time) Wait {
	if scope == Everybody {
		return Wait{Everybody: until}
	}
	return Wait{Tenant: until}
}

// Wait returns when the caller may be admitted.
func (u *Upstream) Wait(now time.Time, c Caller) Wait {
	q := c.Quota.Wait(c.Tenant, c.Queued)
	w := u.keyWait(c).And(u.rateWait(now))
	w = w.And(Wait{Everybody: q.Everybody, Tenant: q.Tenant, Hold: q.Tenant})
	for _, l := range u.limiters(c) {
		if l != nil {
			w = w.And(l.wait(now, c, l.mayWitness(u.keys[c.Key])))
		}
	}
	return w
}

// rateWait is the wait for the rates that bind everybody, whatever has been refused.
func (u *Upstream) rateWait(now time.Time) Wait {
	return Wait{Everybody: times.Later(u.ceiling.ReadyAt(now), u.share.ReadyAt())}
}

// limiters returns the whole upstream's limiter, and the tenant's own or nil.
func (u *Upstream) limiters(c Caller) [2]*limiter {
	if t := u.tenants[c.Tenant]; t != nil && c.Key != 0 {
		return [2]*limiter{&u.whole, t.own}
	}
	return [2]*limiter{&u.whole}
}

// Resource returns the quota that a request is expected to spend, or nil.
func (u *Upstream) Resource(r quota.Request) *quota.Resource { return u.quotas.Resource(r) }

// See notes a key that may call with no permit, since its controller has not been refused yet.
func (u *Upstream) See(c Caller) { u.callers.add(c) }

// HasCeiling reports whether a rate is configured.
func (u *Upstream) HasCeiling() bool { return u.config.QPS > 0 }

// census tells whether something has come from no tenant, one, or several.
type census struct {
	tenants int // 0, 1, or 2 for several
	sole    string
}

func (c *census) add(caller Caller) {
	switch {
	case caller.Key == 0 || c.tenants == 1 && c.sole != caller.Tenant:
		c.tenants = 2
	case c.tenants == 0:
		*c = census{tenants: 1, sole: caller.Tenant}
	}
}

// only reports whether it has all come from one tenant, and whether that is the caller's.
func (c *census) only(caller Caller) (one, callers bool) {
	return c.tenants == 1, caller.Key == 0 || c.sole == caller.Tenant
}

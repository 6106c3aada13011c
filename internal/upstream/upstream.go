package upstream

import (
	"math/rand/v2"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// Config is the settings of one upstream.
type Config struct {
	Limits
	Breaker          breaker.Options // a Threshold of zero follows the number of workers
	MaxRetryAfter    time.Duration
	BreakerDisabled  bool
	AdaptiveDisabled bool
	MinQPS           float64
	Observe          bool // whether work starts whatever this package says
}

// threshold returns the number of refusals in a row that open a free scope. Workers that sleep
// between their client's retries have only one refusal each to give.
func (c *Config) threshold(workers int) int {
	const least = 3
	if c.Breaker.Threshold > 0 {
		return c.Breaker.Threshold
	}
	return min(defaults.BreakerThreshold, max(workers, least))
}

// A Tenant is whose work it is, and of what kind. Services limit reads and writes apart, and count
// only some requests towards a quota, so each kind backs off by itself.
type Tenant struct {
	Name string
	Kind
}

// Kind is what an upstream may limit apart. The zero value is a read that spends no quota.
type Kind struct {
	Write   bool
	Counted bool   // whether it spends a quota...
	Quota   string // ...and the name that the service gives that
}

// tenant is kept only for a Tenant that has been refused, or has parked keys.
type tenant struct {
	scope         *scope
	parked, fresh int
	shuffles      int // times that its fresh keys were put in random order

	lastRefused bool      // whether its latest outcome was a refusal
	refusedAt   time.Time // of its latest refusal
	servedThen  uint64    // the upstream's count at that time
	retryAfter  bool      // whether that refusal had a Retry-After
}

// Upstream is all that is known of one upstream, and the keys that wait for it.
type Upstream struct {
	config Config
	random *rand.Rand

	scope   *scope
	tenants map[Tenant]*tenant
	served  servedLog
	calls   float64 // in a reconcile, on average
	trips   uint64

	ceilings
	quotas
	lines
	sharing
}

// New returns an upstream that is free.
func New(now time.Time, c Config, random *rand.Rand) *Upstream {
	u := &Upstream{random: random, calls: 1}
	u.Configure(now, c)
	return u
}

// Configure puts settings in force, and keeps what has been learned.
func (u *Upstream) Configure(now time.Time, c Config) {
	u.config = c
	u.configureCeilings(now)
	u.scope.configure(u.calls)
	for _, t := range u.tenants {
		t.scope.configure(u.calls)
	}
	u.wakeAll(now)
}

// Reset forgets what refusals and headers have taught. If keys wait, they start on a quick climb.
func (u *Upstream) Reset(now time.Time, keysWait bool) {
	u.scope, u.quotas = nil, quotas{}
	for _, t := range u.tenants {
		t.scope, t.lastRefused = nil, false
	}
	if keysWait {
		u.scope = newScope(&u.config)
		u.scope.pacer, u.scope.waitEnds = pacing.NewPacer(now), now
	}
	u.sharing = sharing{news: News{At: now}}
	u.wakeAll(now)
}

func (u *Upstream) tenant(id Tenant) *tenant {
	if u.tenants[id] == nil {
		if u.tenants == nil {
			u.tenants = map[Tenant]*tenant{}
		}
		u.tenants[id] = &tenant{}
	}
	return u.tenants[id]
}

func (u *Upstream) scopeOf(id Tenant) *scope {
	if t := u.tenants[id]; t != nil {
		return t.scope
	}
	return nil
}

// Limited reports whether the upstream may make anybody wait.
func (u *Upstream) Limited(now time.Time) bool {
	return !u.scope.free(now) || len(u.tenants) > 0 || u.config.Limits != Limits{} || now.Before(u.spentUntil)
}

// Admits reports whether a key may start now, without passing any that is parked.
func (u *Upstream) Admits(now time.Time, id Tenant, fresh bool) bool {
	if t := u.tenants[id]; t != nil && t.parked > 0 {
		return false
	}
	shared := !u.scope.free(now) || u.config.QPS > 0 || u.config.MaxInFlight > 0
	if shared && u.parked > 0 {
		return false
	}
	return !u.StartAt(now, id).After(now) && !u.Ask(now, id, fresh, 0).After(now)
}

// Ask returns when a key that is not parked has its turn, by all but the ceilings. others is the number
// of keys that wait as it does. Asking keeps a paced scope from becoming free.
func (u *Upstream) Ask(now time.Time, id Tenant, fresh bool, others int) time.Time {
	var ofUpstream, ofTenant int
	if fresh {
		ofUpstream, ofTenant = u.fresh+others+1, others+1
		if t := u.tenants[id]; t != nil {
			ofTenant += t.fresh
		}
	}
	declared := Later(u.heldUntil(), u.quotaAt(now, id, u.config.Reserve))
	return Later(declared, Later(u.scope.ask(now, ofUpstream), u.scopeOf(id).ask(now, ofTenant)))
}

// TurnAt estimates when a key that has been refused has its turn, if some others go first. It leaves
// out what the user has declared.
func (u *Upstream) TurnAt(now time.Time, id Tenant, ahead int) time.Time {
	own := u.scopeOf(id)
	at := Later(Later(now, u.scope.turnAt(now)), own.turnAt(now))
	at = Later(at, Later(u.heldUntil(), u.quotaAt(now, id, 0)))
	const longest = 24 * time.Hour // against an overflow
	gap := min(max(u.scope.gap(now), own.gap(now)), longest)
	return at.Add(time.Duration(min(float64(ahead)*float64(gap), float64(longest))))
}

// Refuses reports whether the upstream is known to refuse a tenant's calls now.
func (u *Upstream) Refuses(now time.Time, id Tenant) bool {
	return u.scope.open() || u.scopeOf(id).open() || u.Spent(now, id)
}

// Start takes a turn. Follow it with Served, Refused or GiveBack.
func (u *Upstream) Start(now time.Time, id Tenant) {
	u.scope.start(now)
	u.scopeOf(id).start(now)
	u.spend(id, 1)
}

// GiveBack leaves a turn to the next key, since nothing was served for it.
func (u *Upstream) GiveBack(now, started time.Time, id Tenant, sentNothing bool) {
	u.scope.giveBack(started)
	u.scopeOf(id).giveBack(started)
	if sentNothing {
		u.spend(id, -1)
	}
	u.wake(now, id)
}

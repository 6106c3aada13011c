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
	news, heard News // this replica's latest, and another's while it is followed
}

// New returns an upstream that is free.
func New(now time.Time, c Config, random *rand.Rand) *Upstream {
	u := &Upstream{random: random, calls: 1, tenants: map[Tenant]*tenant{}}
	u.byTenant, u.spending, u.tenantCeilings = map[quotaID]*quota{}, map[quotaID]int{}, map[string]*ceiling{}
	u.shapes, u.common = map[uint64]string{}, map[string]*commonQuota{}
	u.Configure(now, c)
	return u
}

// Configure puts settings in force, and keeps what has been learned.
func (u *Upstream) Configure(now time.Time, c Config) {
	u.config = c
	u.ceiling.set(now, c.QPS, c.Burst)
	for _, own := range u.tenantCeilings {
		own.set(now, c.TenantQPS, 1)
	}
	u.scope.configure()
	for id, t := range u.tenants {
		t.scope.configure()
		u.wake(now, id)
	}
}

// Reset forgets what refusals and headers have taught. If keys wait, they start on a quick climb.
func (u *Upstream) Reset(now time.Time, keysWait bool) {
	u.scope, u.spentUntil, u.news, u.heard = nil, time.Time{}, News{At: now}, News{}
	clear(u.byTenant)
	clear(u.common)
	for id, t := range u.tenants {
		t.scope, t.lastRefused = nil, false
		u.wake(now, id)
	}
	if keysWait {
		u.scope = u.newScope()
		u.scope.pacer, u.scope.waitEnds = pacing.NewPacer(now), now
	}
}

func (u *Upstream) tenant(id Tenant) *tenant {
	if u.tenants[id] == nil {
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
	return !u.scope.free(now) || len(u.tenants) > 0 || u.config.Limits != Limits{} || u.QuotaSpent(now)
}

// Admits reports whether work may start now by all but the ceilings, without passing a parked key.
func (u *Upstream) Admits(now time.Time, id Tenant) bool {
	at := Later(u.declaredAt(now, id), Later(u.scope.ask(now, 0), u.scopeOf(id).ask(now, 0)))
	if t := u.tenants[id]; at.After(now) || t != nil && t.parked > 0 {
		return false
	}
	return u.parked == 0 || u.scope.free(now) && u.config.QPS == 0 && u.config.MaxInFlight == 0
}

// declaredAt returns the end of the waits that the service or another replica has declared.
func (u *Upstream) declaredAt(now time.Time, id Tenant) time.Time {
	return Later(u.heldUntil(), u.quotaAt(now, id, u.config.Reserve, u.spending[id.quotaID()]))
}

// TurnAt estimates when work has its turn by all but the ceilings, if some others go first.
func (u *Upstream) TurnAt(now time.Time, id Tenant, fresh bool, ahead int) time.Time {
	const longest = 24 * time.Hour // against an overflow
	own, freshKeys := u.scopeOf(id), 0
	gap := max(u.scope.gap(now), own.gap(now))
	if fresh {
		freshKeys, gap = 1+u.fresh+u.Polling, min(gap, freshGap)
	}
	at := Later(Later(now, u.declaredAt(now, id)), Later(u.scope.turnAt(now, freshKeys), own.turnAt(now, freshKeys)))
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
}

// GiveBack leaves a turn to the next key, since nothing was served for it.
func (u *Upstream) GiveBack(now, started time.Time, id Tenant) {
	u.scope.giveBack(started)
	u.scopeOf(id).giveBack(started)
	u.wake(now, id)
}

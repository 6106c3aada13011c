package upstream

import (
	"math"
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
}

// threshold returns the number of refusals in a row that open a free scope. It is lower with few workers:
// only an attempt's first refusal counts, and a client's own retries can keep every worker busy for long.
func (c *Config) threshold(workers int) int {
	const least = 3
	if c.Breaker.Threshold > 0 {
		return c.Breaker.Threshold
	}
	return min(defaults.BreakerThreshold, max(workers, least))
}

// A Tenant is a tenant's name and a kind of request. Services limit reads and writes apart, and count
// only some requests towards a quota, so each kind backs off by itself.
type Tenant struct {
	Name string
	// Credential tells apart the calls outside a reconcile, which have one name between them.
	Credential uint64
	Kind
	everyone bool
}

// Everyone stands for the upstream as a whole.
var Everyone = Tenant{everyone: true}

// Kind is what an upstream may limit apart. The zero value is a read that spends no quota.
type Kind struct {
	Write   bool
	Counted bool   // whether it spends a quota...
	Quota   string // ...and the name that the service gives that
}

// Upstream is all that is known of one upstream.
type Upstream struct {
	// InFlight counts the requests that wait for an answer, and Starting the keys that have started and
	// have not made one yet.
	InFlight, Starting int

	config Config
	random *rand.Rand

	scope   *scope            // nil before the first refusal
	tenants map[Tenant]*scope // those that have been refused
	served  servedLog
	calls   float64   // in a reconcile, on average
	counted time.Time // when the last was added to that
	trips   uint64

	ceilings  map[Tenant]*ceiling
	unlimited ceiling
	queued    map[Tenant]int
	quotas
	news, adopted News // this replica's latest, and another's while it is followed
}

// New returns an upstream that is free.
func New(c Config, random *rand.Rand) *Upstream {
	u := &Upstream{config: c, random: random, calls: 1, tenants: map[Tenant]*scope{}, ceilings: map[Tenant]*ceiling{}, queued: map[Tenant]int{}}
	u.byTenant, u.spending, u.shapes, u.common = map[quotaID]*quota{}, map[quotaID]int{}, map[uint64]string{}, map[string]*commonQuota{}
	return u
}

// Configure puts settings in force, and keeps what has been learned.
func (u *Upstream) Configure(c Config) {
	u.config = c
	u.scope.configure()
	for _, s := range u.tenants {
		s.configure()
	}
}

// Reset forgets what refusals and headers have taught. If keys wait, they start on a quick climb.
func (u *Upstream) Reset(now time.Time, keysWait bool) {
	u.scope, u.spentUntil, u.news, u.adopted = nil, time.Time{}, News{At: now}, News{}
	clear(u.tenants)
	clear(u.byTenant)
	clear(u.common)
	if keysWait {
		u.scope = u.newScope()
		u.scope.pacer, u.scope.waitEnds = pacing.NewPacer(now), now
	}
}

// Count changes a count, and keeps no entry for zero.
func Count[K comparable](counts map[K]int, key K, change int) {
	counts[key] += change
	if counts[key] == 0 {
		delete(counts, key)
	}
}

func (u *Upstream) scopeOf(id Tenant) *scope {
	if id.everyone {
		return u.scope
	}
	return u.tenants[id]
}

// Limited reports whether the upstream may make anybody wait.
func (u *Upstream) Limited(now time.Time) bool {
	return !u.scope.free(now) || len(u.tenants) > 0 || u.config.Limits != Limits{} || u.QuotaSpent(now)
}

// Ask returns the time of the next turn of a tenant, or of Everyone, leaving aside the ceilings. Asking keeps
// a learned rate in force. freshKeys is zero for a key that has been refused, and otherwise the number of
// fresh keys that wait.
func (u *Upstream) Ask(now time.Time, id Tenant, freshKeys int) time.Time {
	return Later(u.scopeOf(id).ask(now, freshKeys), u.declaredAt(now, id))
}

// declaredAt returns the end of the waits that the service or another replica has declared.
func (u *Upstream) declaredAt(now time.Time, id Tenant) time.Time {
	if id.everyone {
		return u.heldUntil()
	}
	return u.quotaAt(now, id, u.config.Reserve, u.spending[id.quotaID()])
}

// TurnAt estimates when work has its turn with both its tenant and Everyone, if some others go first.
func (u *Upstream) TurnAt(now time.Time, id Tenant, freshKeys, ahead int) time.Time {
	const longest = 24 * time.Hour // against an overflow
	at, gap := now, time.Duration(0)
	for _, id := range [...]Tenant{id, Everyone} {
		s := u.scopeOf(id)
		at, gap = Later(at, Later(s.turnAt(now, freshKeys), u.declaredAt(now, id))), max(gap, s.gap(now))
	}
	return at.Add(time.Duration(min(float64(ahead)*float64(gap), float64(longest))))
}

// Open reports whether the breaker of a tenant, or of Everyone, is open.
func (u *Upstream) Open(id Tenant) bool { return u.scopeOf(id).open() }

// Refuses reports whether the upstream is known to refuse a tenant's calls now. That other tenants have
// spent a quota is only a guess about this one.
func (u *Upstream) Refuses(now time.Time, id Tenant) bool {
	return u.scope.open() || u.scopeOf(id).open() || u.byTenant[id.quotaID()] != nil && u.Spent(now, id)
}

// Start takes a turn. Follow it with Served, Refused or GiveBack.
func (u *Upstream) Start(now time.Time, id Tenant) {
	for _, id := range [...]Tenant{id, Everyone} {
		u.scopeOf(id).start(now)
		u.ceiling(now, id).starts.Allow(now)
	}
}

// GiveBack leaves a turn to the next key, since nothing was served for it.
func (u *Upstream) GiveBack(now, started time.Time, id Tenant, sentNothing bool) {
	for _, id := range [...]Tenant{id, Everyone} {
		u.scopeOf(id).giveBack(started)
		if sentNothing {
			u.ceiling(now, id).starts.Refund(now)
		}
	}
}

// CountCalls records the number of calls that an attempt has made with no refusal.
func (u *Upstream) CountCalls(now time.Time, calls int) {
	const weight = 0.2 // of one attempt in the average
	u.calls += max(weight, 1/float64(u.served.count+1)) * (float64(calls) - u.calls)
	u.counted = now
}

// ServesMore reports whether reconciles have got through since a time, and usually make more calls than this.
func (u *Upstream) ServesMore(calls int, since time.Time) bool {
	return u.counted.After(since) && math.Round(u.calls) > float64(calls)
}

package upstream

import (
	"math/rand/v2"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
)

// Config is the settings of one upstream.
type Config struct {
	Limits
	Breaker          breaker.Options // a Threshold of zero follows the number of workers
	MaxRetryAfter    time.Duration
	BreakerDisabled  bool
	AdaptiveDisabled bool
	MinQPS           float64
	Observe          bool // whether nothing waits, so that no rate can be learned
}

// threshold returns the score that opens a healthy scope. By default that is 5, or the number of workers
// if that is 3 or 4, and 3 with fewer. A client's own retries can keep every worker busy for long.
func (c *Config) threshold(workers int) float64 {
	const least = 3
	if c.Breaker.Threshold > 0 {
		return float64(c.Breaker.Threshold)
	}
	return float64(min(defaults.BreakerThreshold, max(workers, least)))
}

// Upstream is all that is known of one upstream.
type Upstream struct {
	config Config
	random *rand.Rand

	scope   *scope              // of the whole upstream; nil before the first refusal
	tenants map[tenantID]*scope // of those that have been refused
	served  servedLog
	trips   uint64
	retried bool // whether a client has retried a refused request by itself

	inLine          int // keys that wait for a turn
	unguardedInLine int
	tenantInLine    map[tenantID]int
	overrun         time.Time // when a key that an event started last called without a turn
	loosened        uint64    // counts the changes that may shorten the wait of any tenant

	permits int    // under way
	early   int    // those of them that started without a turn
	realm   uint64 // the Path of the requests for a token, as the latest 401 named it
	outside
	usual usualWork
	meter meter
	declared
	quotas
	news, adopted News // this replica's latest, and another's while it is followed
}

// New returns an upstream that is healthy.
func New(now time.Time, c Config, random *rand.Rand) *Upstream {
	u := &Upstream{
		config: c, random: random, tenants: map[tenantID]*scope{}, tenantInLine: map[tenantID]int{},
		outside:  newOutside(),
		usual:    usualWork{calls: 1, counted: 1},
		declared: declared{tenantCeilings: map[string]*ceiling{}},
		quotas:   newQuotas(),
	}
	u.configureCeilings(now)
	return u
}

// Configure puts settings in force, and keeps what has been learned.
func (u *Upstream) Configure(now time.Time, c Config) {
	u.config = c
	u.loosened++
	u.scope.configure()
	for _, s := range u.tenants {
		s.configure()
	}
	u.configureCeilings(now)
}

// Reset forgets what refusals and headers have taught. If keys wait, they start on a quick climb.
func (u *Upstream) Reset(now time.Time, keysWait bool) {
	u.scope = nil
	u.news, u.adopted = News{At: now}, News{}
	u.loosened++
	u.meter.forgetRate()
	clear(u.tenants)
	u.refusedOutside.Clear()
	u.forgetQuotas()
	if keysWait {
		u.scope = u.newScope(now)
		u.scope.pace(now)
	}
}

// Loosened returns a number that changes whenever the wait of any tenant may have become shorter, for a
// reason other than its own calls.
func (u *Upstream) Loosened() uint64 { return u.loosened }

// Count changes a count, and keeps no entry for zero.
func Count[K comparable](counts map[K]int, key K, change int) {
	counts[key] += change
	if counts[key] == 0 {
		delete(counts, key)
	}
}

// Package defaults holds what the zero value of each setting stands for.
package defaults

import (
	"cmp"
	"time"
)

// The defaults. The table in package throttle says what each one means.
const (
	BreakerThreshold     = 5
	BreakerMinCooldown   = 250 * time.Millisecond
	BreakerMaxCooldown   = time.Hour
	BreakerMaxRetryAfter = time.Hour

	AdaptiveMinQPS = 0.0002

	CacheSize         = 1000
	CacheTagTTL       = 15 * time.Minute
	CacheStaleLimit   = 6 * time.Hour
	CacheFailureTTL   = 10 * time.Second
	CacheFetchTimeout = 2 * time.Minute

	HTTPCacheSize = 64 << 20

	LogRepeatWindow = time.Minute
)

// Cooldowns fills in whichever of a breaker's shortest and longest cooldown is not above zero.
// A default gives way to the other value, so that the two stay in order.
func Cooldowns(shortest, longest time.Duration) (_, _ time.Duration) {
	longest = cmp.Or(max(longest, 0), max(shortest, BreakerMaxCooldown))
	return min(cmp.Or(max(shortest, 0), BreakerMinCooldown), longest), longest
}

// Upstream is the name that controllers share unless they are given their own.
const Upstream = "default"

// Kubernetes is the upstream that the API server's own refusals count against.
const Kubernetes = "kubernetes"

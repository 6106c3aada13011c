// Package defaults holds what the zero value of each setting stands for.
package defaults

import "time"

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

// Upstream is the name that controllers share unless they are given their own.
const Upstream = "default"

// Kubernetes is the upstream that the API server's own refusals count against.
const Kubernetes = "kubernetes"

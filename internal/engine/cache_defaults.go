package engine

import (
	"cmp"

	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
)

// WithDefaults returns s with the default in place of each zero.
func (s CacheSettings) WithDefaults() CacheSettings {
	return CacheSettings{
		Size:         cmp.Or(s.Size, defaults.CacheSize),
		TagTTL:       cmp.Or(s.TagTTL, defaults.CacheTagTTL),
		StaleLimit:   cmp.Or(s.StaleLimit, defaults.CacheStaleLimit),
		FailureTTL:   cmp.Or(s.FailureTTL, defaults.CacheFailureTTL),
		FetchTimeout: cmp.Or(s.FetchTimeout, defaults.CacheFetchTimeout),
	}
}

package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

// Settings are the validated options, with defaults filled in. They are never
// changed once an engine has them.
type Settings struct {
	Controller    ControllerSettings // for a controller with no override
	Controllers   map[string]ControllerSettings
	MaxConcurrent int
	Limit         Limit
	Upstreams     map[string]Limit // by lower-case name

	BreakerDisabled bool
	Breaker         breaker.Options
	Classifier      breaker.Classifier

	AdaptiveDisabled bool
	AdaptiveMinQPS   float64

	Cache CacheSettings
}

// ControllerSettings are the settings of one controller.
type ControllerSettings struct {
	Workers  int
	Pause    time.Duration
	Upstream string
}

// Limit is a known rate. A QPS of zero means none.
type Limit struct {
	QPS   float64
	Burst int
}

// CacheSettings are what an image cache starts from.
type CacheSettings struct {
	Size         int
	TagTTL       time.Duration
	StaleLimit   time.Duration
	FailureTTL   time.Duration
	FetchTimeout time.Duration
}

// For returns the settings of the named controller.
func (s *Settings) For(controller string) ControllerSettings {
	if c, ok := s.Controllers[controller]; ok {
		return c
	}
	return s.Controller
}

package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/circuit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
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

// upstream returns the settings of the named upstream.
func (s *Settings) upstream(name string) upstream.Config {
	ceiling, b := s.Upstreams[names.Host(name)], s.Breaker
	return upstream.Config{
		QPS:              ceiling.QPS,
		Burst:            ceiling.Burst,
		BreakerDisabled:  s.BreakerDisabled,
		Threshold:        b.Threshold,
		Limits:           circuit.Limits{MinCooldown: b.MinCooldown, MaxCooldown: b.MaxCooldown, MaxRetryAfter: b.MaxRetryAfter},
		AdaptiveDisabled: s.AdaptiveDisabled,
		MinQPS:           s.AdaptiveMinQPS,
	}
}

// names reports whether the settings name an upstream, with a ceiling or as a controller's own.
func (s *Settings) names(upstream string) bool {
	for _, c := range s.Controllers {
		if names.Upstream(c.Upstream) == upstream {
			return true
		}
	}
	return s.Upstreams[names.Host(upstream)].QPS > 0 || s.Controller.Upstream == upstream
}

package engine

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// Settings are the validated options, with defaults filled in. They are never changed once an
// engine has them.
type Settings struct {
	Observe       bool
	Controller    ControllerSettings // for a controller with no override
	Controllers   map[string]ControllerSettings
	MaxConcurrent int
	QPS           float64
	Burst         int
	Upstream      upstream.Config // with no limits
	Upstreams     []UpstreamEntry // the most specific first
	Classifier    breaker.Classifier
	Cache         CacheSettings
	HTTPCacheSize int64 // in bytes
}

// ControllerSettings are the settings of one controller.
type ControllerSettings struct {
	Workers      int
	Pause        time.Duration
	MinInterval  time.Duration
	ErrorBackoff time.Duration
	Upstream     string

	CancelContext      bool
	RequeueJitter      float64 // a share, from 0 to under 1
	RequeueLowPriority bool
}

// An UpstreamEntry gives limits to each upstream that it matches.
type UpstreamEntry struct {
	upstream.Limits
	Reuse   time.Duration
	Name    string
	Pattern *regexp.Regexp // nil unless the name has a star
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

// Reuse returns how long an HTTP cache may give out one answer of the named upstream.
func (s *Settings) Reuse(upstream string) time.Duration { return s.entry(upstream).Reuse }

// entry returns the most specific entry for an upstream. A pattern is for hosts, so it leaves alone
// the upstreams that stand for every reconcile of a controller.
func (s *Settings) entry(name string) UpstreamEntry {
	isHost, name := name != defaults.Upstream && name != defaults.Kubernetes, strings.ToLower(name)
	for _, entry := range s.Upstreams {
		if entry.Name == name {
			return entry
		}
		if isHost && entry.Pattern != nil && slices.ContainsFunc(names.Spellings(name), entry.Pattern.MatchString) {
			return entry
		}
	}
	return UpstreamEntry{}
}

func (e *Engine) upstreamConfig(name string) upstream.Config {
	s := e.Settings()
	config, entry := s.Upstream, s.entry(name)
	config.Limits, config.Observe = entry.Limits, s.Observe
	e.unused.matched("upstream " + entry.Name)
	return config
}

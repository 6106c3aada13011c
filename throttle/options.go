package throttle

import (
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

// Options tunes the whole library. Zero means the default, so the zero value
// works: breaker and learned rates on, no pause, no cap.
//
// Each field before Logger is also a flag and an environment variable: see
// [Options.BindFlags] and [Options.LoadEnv].
type Options struct {
	// Observe holds nothing and changes no result. The status and the log say how much
	// each upstream refuses, and which limit to set.
	Observe bool
	// Pause is how far apart the starts in one controller are, and how long a
	// worker rests after an item.
	Pause time.Duration
	// MaxConcurrent caps the items running at once, over all controllers.
	MaxConcurrent int
	// Workers replaces each controller's MaxConcurrentReconciles.
	Workers int
	// QPS limits the starts per second, over all controllers.
	QPS float64
	// Burst is how many starts QPS allows at once after a lull. The default is 1.
	Burst int
	// MinInterval is the shortest time between two starts of one key. An event that
	// comes sooner runs the key when the time is up. The retry of a refusal does not wait for it.
	MinInterval time.Duration
	// ErrorBackoff is the first delay after an ordinary error, in place of the
	// workqueue's own. It doubles with each further error, up to 1000s.
	ErrorBackoff time.Duration
	// CancelContext cancels a reconcile's context when the reconcile returns, or at Done for a
	// queue, which ends the goroutines that wait for it. Leave it off if a reconciler starts
	// work on its context that has to go on, such as a watch.
	CancelContext bool
	// RequeueJitter spreads each RequeueAfter by up to this share either way, from 0 to under 1.
	// In a flag or a variable it is a percentage, such as 10%.
	RequeueJitter float64
	// RequeueLowPriority gives each RequeueAfter controller-runtime's low priority, unless the
	// reconciler has set one, so that events go first.
	RequeueLowPriority bool
	// Controllers holds overrides, by the name given to the wrapper.
	Controllers map[string]ControllerOptions
	// Upstreams holds known limits, by name, host or pattern. In a pattern such as
	// "*.cloud.example" a star stands for one label or more, and "*" for every host.
	// Each upstream gets limits of its own, from the most specific entry that matches.
	Upstreams map[string]UpstreamOptions

	// BreakerDisabled turns the breakers off. Refused keys then back off singly.
	BreakerDisabled bool
	// BreakerThreshold is the number of refusals that open a healthy upstream's breaker.
	// It takes more where successes come between them. The default is 5, or the number of
	// workers if that is lower, and 3 at least.
	BreakerThreshold int
	// BreakerMinCooldown is the shortest time between two probes, and the shortest Retry-After obeyed.
	// The default is 250ms.
	BreakerMinCooldown time.Duration
	// BreakerMaxCooldown is the longest cooldown. The default is one hour.
	BreakerMaxCooldown time.Duration
	// BreakerMaxRetryAfter is the longest Retry-After obeyed. The default is one hour.
	BreakerMaxRetryAfter time.Duration
	// BreakerPatterns are regular expressions for further error texts that mean
	// "too many requests".
	BreakerPatterns []string

	// AdaptiveDisabled turns off learning rates, from refusals and from headers.
	AdaptiveDisabled bool
	// AdaptiveMinQPS is the lowest rate learned. The default is 0.0002, which is
	// under one call an hour.
	AdaptiveMinQPS float64

	// CacheSize is the number of images that a cache keeps. The default is 1000.
	CacheSize int
	// CacheTagTTL is how long a tag's answer is fresh. The default is 15 minutes.
	CacheTagTTL time.Duration
	// CacheStaleLimit is how long an expired answer may be served while the
	// registry throttles or is down. The default is six hours.
	CacheStaleLimit time.Duration
	// CacheFailureTTL is how long a failed lookup is remembered. The default is
	// ten seconds.
	CacheFailureTTL time.Duration
	// CacheFetchTimeout bounds one fetch. The default is two minutes.
	CacheFetchTimeout time.Duration

	// HTTPCacheSize is the number of bytes that each cache of package httpcache keeps.
	// The default is 64 MiB. In a flag or a variable it has a unit, as in 64Mi or 100MB.
	HTTPCacheSize int64

	// LogRepeatDisabled makes package logging write every repeat of an error.
	LogRepeatDisabled bool
	// LogRepeatWindow is the shortest time between two counts of a repeated
	// error. The default is one minute.
	LogRepeatWindow time.Duration

	// Logger gets warnings and changes of state. The default is
	// controller-runtime's root logger.
	Logger logr.Logger
	// Registerer gets the metrics. The default is controller-runtime's registry.
	// Throttles on one registry share its series.
	Registerer prometheus.Registerer
	// BreakerMatcher recognises further throttling errors, as the Match of a
	// [breaker.Classifier] does.
	BreakerMatcher func(error) breaker.Signal
	// OnStateChange is called, in order, when an upstream's [State] changes. It
	// runs on a goroutine of its own, so a slow one delays only its next call.
	OnStateChange func(UpstreamStatus)

	flagged uint64   // bit i is set once a flag has given the setting at index i
	unknown []string // variables that name no setting, for New or Update to log
}

// ControllerOptions overrides [Options] for one controller. Zero inherits. In a flag or a
// variable, a switch that is given as false is off even if it is on for the process.
type ControllerOptions struct {
	Workers      int
	Pause        time.Duration
	MinInterval  time.Duration
	ErrorBackoff time.Duration
	// Upstream is the name that the controller's throttling errors count against if no
	// Transport, Do or cache has seen them. Without one, controllers share "default".
	Upstream string

	CancelContext      bool
	RequeueJitter      float64
	RequeueLowPriority bool

	// Whether a flag or a variable gave the switch as false, which the field alone cannot say.
	cancelContextOff, requeueLowPriorityOff bool
}

// UpstreamOptions are the known limits of one upstream. A lower rate is still learned.
//
// They count requests where Transport or Do sees them. Otherwise they count the reconciles
// that have this upstream as their own, or name it through wrappers.WithUpstreamOf.
type UpstreamOptions struct {
	// QPS is the most requests a second.
	QPS float64
	// Burst is how many QPS allows at once after a lull. The default is 1.
	Burst int
	// MaxInFlight is the most requests that wait for an answer at once.
	MaxInFlight int
	// TenantQPS is the most requests a second for each tenant.
	TenantQPS float64
	// Reserve is the share of an announced quota to leave unspent, from 0 to under 1.
	// In a flag or a variable it is a percentage, such as 20%.
	Reserve float64
	// Reuse is how long package httpcache gives one answer to identical GETs and HEADs
	// without asking the upstream again.
	Reuse time.Duration
}

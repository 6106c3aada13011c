package throttle

import (
	"fmt"
	"strings"

	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
)

// setting is one row of the table from which the flags, the variables and the
// validation are all made.
type setting struct {
	value
	name     string
	fallback string // what zero stands for
	example  string
	usage    string
	restart  bool // whether Update refuses to change it
}

// settings returns the table, bound to the fields of o.
func (o *Options) settings() []setting {
	return []setting{
		{name: "observe", value: switches.at(&o.Observe), fallback: "false", example: "true",
			usage: "Hold nothing, and only report what upstreams refuse and which limits to set"},
		{name: "pause", value: durations.at(&o.Pause), fallback: "none", example: "500ms",
			usage: "Gap between starts in one controller, and a worker's rest after an item"},
		{name: "max-concurrent", value: counts.at(&o.MaxConcurrent), fallback: "no cap", example: "20",
			usage: "Items running at once, over all controllers and queues"},
		{name: "workers", value: counts.at(&o.Workers), fallback: "the controller's own", example: "10", restart: true,
			usage: "Each controller's MaxConcurrentReconciles"},
		{name: "qps", value: rates.at(&o.QPS), fallback: "no limit", example: "2.5",
			usage: "Starts per second, over all controllers and queues"},
		{name: "burst", value: counts.at(&o.Burst), fallback: "1", example: "10",
			usage: "Starts that qps allows at once after a lull"},
		{name: "min-interval", value: durations.at(&o.MinInterval), fallback: "none", example: "10s",
			usage: "Shortest time between two starts of one key"},
		{name: "error-backoff", value: durations.at(&o.ErrorBackoff), fallback: "the workqueue's own", example: "30s",
			usage: "First delay after an ordinary error, which then doubles"},
		{name: "cancel-context", value: switches.at(&o.CancelContext), fallback: "false", example: "true",
			usage: "Cancel a reconcile's context when it returns, to end the goroutines that wait for it"},
		{name: "requeue-jitter", value: shares.at(&o.RequeueJitter), fallback: "none", example: "10%",
			usage: "Share by which each RequeueAfter is spread, either way"},
		{name: "requeue-low-priority", value: switches.at(&o.RequeueLowPriority), fallback: "false", example: "true",
			usage: "Give each RequeueAfter a low priority, so that events go first"},
		{name: "controller", value: controllerOverrides.at(&o.Controllers), fallback: "none", example: "nodepool:workers=5,pause=200ms,upstream=aws",
			usage: "Overrides of workers, pause, min-interval, error-backoff, cancel-context, requeue-jitter, requeue-low-priority and upstream, by controller name"},
		{name: "upstream", value: upstreamCeilings.at(&o.Upstreams), fallback: "learned", example: "quay.io:qps=5,burst=10",
			usage: "Known limits (qps, burst, max-in-flight, tenant-qps, reserve) and the HTTP cache's reuse, by upstream name, host or pattern"},
		{name: "breaker-disabled", value: switches.at(&o.BreakerDisabled), fallback: "false", example: "true",
			usage: "Never hold an upstream; refused keys back off singly"},
		{name: "breaker-threshold", value: counts.at(&o.BreakerThreshold), fallback: "5, or 3 to 4 with fewer workers", example: "10",
			usage: "Refusals that open a breaker"},
		{name: "breaker-min-cooldown", value: durations.at(&o.BreakerMinCooldown), fallback: formatDuration(defaults.BreakerMinCooldown), example: "2s",
			usage: "Shortest time between two probes, and the shortest Retry-After obeyed"},
		{name: "breaker-max-cooldown", value: durations.at(&o.BreakerMaxCooldown), fallback: formatDuration(defaults.BreakerMaxCooldown), example: "5m",
			usage: "Longest cooldown"},
		{name: "breaker-max-retry-after", value: durations.at(&o.BreakerMaxRetryAfter), fallback: formatDuration(defaults.BreakerMaxRetryAfter), example: "6h",
			usage: "Longest Retry-After, quota reset or shared cooldown obeyed"},
		{name: "breaker-patterns", value: patterns.at(&o.BreakerPatterns), fallback: "none", example: "(?i)tenant budget spent",
			usage: "Regular expressions for further throttling errors, one to a line"},
		{name: "adaptive-disabled", value: switches.at(&o.AdaptiveDisabled), fallback: "false", example: "true",
			usage: "Learn no rate, from refusals or from headers"},
		{name: "adaptive-min-qps", value: rates.at(&o.AdaptiveMinQPS), fallback: fmt.Sprint(defaults.AdaptiveMinQPS), example: "0.1",
			usage: "Lowest rate that is learned"},
		{name: "cache-size", value: counts.at(&o.CacheSize), fallback: fmt.Sprint(defaults.CacheSize), example: "5000", restart: true,
			usage: "Images that each cache keeps"},
		{name: "cache-tag-ttl", value: durations.at(&o.CacheTagTTL), fallback: formatDuration(defaults.CacheTagTTL), example: "1h",
			usage: "How long a tag's answer is fresh"},
		{name: "cache-stale-limit", value: durations.at(&o.CacheStaleLimit), fallback: formatDuration(defaults.CacheStaleLimit), example: "24h",
			usage: "How long an expired answer is served while the registry throttles or is down"},
		{name: "cache-failure-ttl", value: durations.at(&o.CacheFailureTTL), fallback: formatDuration(defaults.CacheFailureTTL), example: "30s",
			usage: "How long a failed lookup is remembered"},
		{name: "cache-fetch-timeout", value: durations.at(&o.CacheFetchTimeout), fallback: formatDuration(defaults.CacheFetchTimeout), example: "30s",
			usage: "Time allowed for one fetch"},
		{name: "http-cache-size", value: sizes.at(&o.HTTPCacheSize), fallback: sizes.format(defaults.HTTPCacheSize), example: "256Mi", restart: true,
			usage: "Memory that each HTTP cache keeps"},
		{name: "log-repeat-disabled", value: switches.at(&o.LogRepeatDisabled), fallback: "false", example: "true", restart: true,
			usage: "Write every repeat of an error"},
		{name: "log-repeat-window", value: durations.at(&o.LogRepeatWindow), fallback: formatDuration(defaults.LogRepeatWindow), example: "5m", restart: true,
			usage: "Shortest time between two counts of a repeated error"},
	}
}

const variablePrefix = "THROTTLE_"

func (s setting) flag() string { return "throttle-" + s.name }

func (s setting) variable() string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(s.name, "-", "_"))
}

// fault describes a bad value, under the name by which it was given.
func (s setting) fault(as, value string, cause error) error {
	return fmt.Errorf("%s: bad value %s: %w (for example %s)", as, quote(value), cause, s.example)
}

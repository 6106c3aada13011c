package released

import (
	"flag"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// settings gives each flag and its variable a value, and the options that it means.
var settings = []struct {
	flag, variable, value string
	want                  throttle.Options
}{
	{"throttle-pause", "THROTTLE_PAUSE", "500ms", throttle.Options{Pause: 500 * time.Millisecond}},
	{"throttle-max-concurrent", "THROTTLE_MAX_CONCURRENT", "20", throttle.Options{MaxConcurrent: 20}},
	{"throttle-workers", "THROTTLE_WORKERS", "10", throttle.Options{Workers: 10}},
	{"throttle-qps", "THROTTLE_QPS", "2.5", throttle.Options{QPS: 2.5}},
	{"throttle-burst", "THROTTLE_BURST", "10", throttle.Options{Burst: 10}},
	{"throttle-controller", "THROTTLE_CONTROLLER", "nodepool:workers=5,pause=1s,upstream=aws", throttle.Options{
		Controllers: map[string]throttle.ControllerOptions{"nodepool": {Workers: 5, Pause: time.Second, Upstream: "aws"}},
	}},
	{"throttle-upstream", "THROTTLE_UPSTREAM", "quay.io:qps=5,burst=10", throttle.Options{
		Upstreams: map[string]throttle.UpstreamOptions{"quay.io": {QPS: 5, Burst: 10}},
	}},
	{"throttle-breaker-disabled", "THROTTLE_BREAKER_DISABLED", "true", throttle.Options{BreakerDisabled: true}},
	{"throttle-breaker-threshold", "THROTTLE_BREAKER_THRESHOLD", "5", throttle.Options{BreakerThreshold: 5}},
	{"throttle-breaker-min-cooldown", "THROTTLE_BREAKER_MIN_COOLDOWN", "2s", throttle.Options{BreakerMinCooldown: 2 * time.Second}},
	{"throttle-breaker-max-cooldown", "THROTTLE_BREAKER_MAX_COOLDOWN", "5m", throttle.Options{BreakerMaxCooldown: 5 * time.Minute}},
	{"throttle-breaker-max-retry-after", "THROTTLE_BREAKER_MAX_RETRY_AFTER", "6h", throttle.Options{BreakerMaxRetryAfter: 6 * time.Hour}},
	{"throttle-breaker-patterns", "THROTTLE_BREAKER_PATTERNS", "(?i)budget spent", throttle.Options{BreakerPatterns: []string{"(?i)budget spent"}}},
	{"throttle-adaptive-disabled", "THROTTLE_ADAPTIVE_DISABLED", "true", throttle.Options{AdaptiveDisabled: true}},
	{"throttle-adaptive-min-qps", "THROTTLE_ADAPTIVE_MIN_QPS", "0.1", throttle.Options{AdaptiveMinQPS: 0.1}},
	{"throttle-cache-size", "THROTTLE_CACHE_SIZE", "5000", throttle.Options{CacheSize: 5000}},
	{"throttle-cache-tag-ttl", "THROTTLE_CACHE_TAG_TTL", "1h", throttle.Options{CacheTagTTL: time.Hour}},
	{"throttle-cache-stale-limit", "THROTTLE_CACHE_STALE_LIMIT", "24h", throttle.Options{CacheStaleLimit: 24 * time.Hour}},
	{"throttle-cache-failure-ttl", "THROTTLE_CACHE_FAILURE_TTL", "30s", throttle.Options{CacheFailureTTL: 30 * time.Second}},
	{"throttle-cache-fetch-timeout", "THROTTLE_CACHE_FETCH_TIMEOUT", "30s", throttle.Options{CacheFetchTimeout: 30 * time.Second}},
	{"throttle-log-repeat-disabled", "THROTTLE_LOG_REPEAT_DISABLED", "true", throttle.Options{LogRepeatDisabled: true}},
	{"throttle-log-repeat-window", "THROTTLE_LOG_REPEAT_WINDOW", "5m", throttle.Options{LogRepeatWindow: 5 * time.Minute}},
	{"throttle-http-cache-size", "THROTTLE_HTTP_CACHE_SIZE", "256Mi", throttle.Options{HTTPCacheSize: 256 << 20}},
	{"throttle-upstream", "THROTTLE_UPSTREAM", "quay.io:reuse=30s", throttle.Options{
		Upstreams: map[string]throttle.UpstreamOptions{"quay.io": {Reuse: 30 * time.Second}},
	}},
	{"throttle-cancel-context", "THROTTLE_CANCEL_CONTEXT", "true", throttle.Options{CancelContext: true}},
	{"throttle-requeue-jitter", "THROTTLE_REQUEUE_JITTER", "10%", throttle.Options{RequeueJitter: 0.1}},
	{"throttle-requeue-low-priority", "THROTTLE_REQUEUE_LOW_PRIORITY", "true", throttle.Options{RequeueLowPriority: true}},
	{"throttle-observe", "THROTTLE_OBSERVE", "true", throttle.Options{Observe: true}},
	{"throttle-min-interval", "THROTTLE_MIN_INTERVAL", "10s", throttle.Options{MinInterval: 10 * time.Second}},
	{"throttle-error-backoff", "THROTTLE_ERROR_BACKOFF", "30s", throttle.Options{ErrorBackoff: 30 * time.Second}},
	{"throttle-controller", "THROTTLE_CONTROLLER", "nodepool:min-interval=10s,error-backoff=30s", throttle.Options{
		Controllers: map[string]throttle.ControllerOptions{"nodepool": {MinInterval: 10 * time.Second, ErrorBackoff: 30 * time.Second}},
	}},
	{"throttle-upstream", "THROTTLE_UPSTREAM", "*.cloud.example:max-in-flight=10,tenant-qps=2;*:reserve=20%", throttle.Options{
		Upstreams: map[string]throttle.UpstreamOptions{"*.cloud.example": {MaxInFlight: 10, TenantQPS: 2}, "*": {Reserve: 0.2}},
	}},
}

func TestFlags(t *testing.T) {
	for _, s := range settings {
		t.Run(s.flag, func(t *testing.T) {
			var got throttle.Options
			flags := flag.NewFlagSet("operator", flag.ContinueOnError)
			got.BindFlags(flags)
			// A switch is given with no value, which only a boolean flag allows.
			err := flags.Parse([]string{strings.TrimSuffix("--"+s.flag+"="+s.value, "=true")})
			checkOptions(t, got, s.want, err)
		})
	}
}

func TestVariables(t *testing.T) {
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		if strings.HasPrefix(name, "THROTTLE_") {
			t.Setenv(name, "") // an empty variable counts as unset
		}
	}
	for _, s := range settings {
		t.Run(s.variable, func(t *testing.T) {
			t.Setenv(s.variable, s.value)
			var got throttle.Options
			err := got.LoadEnv()
			checkOptions(t, got, s.want, err)
		})
	}
}

func TestConfigMapKeys(t *testing.T) {
	for _, s := range settings {
		t.Run(s.variable, func(t *testing.T) {
			got, err := throttle.Options{}.WithData(map[string]string{s.variable: s.value})
			checkOptions(t, got, s.want, err)
		})
	}
}

// checkOptions compares the exported fields. The others record where values came from.
func checkOptions(t *testing.T, got, want throttle.Options, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[throttle.Options]()) {
		if !field.IsExported() {
			continue
		}
		g := reflect.ValueOf(got).FieldByIndex(field.Index).Interface()
		w := reflect.ValueOf(want).FieldByIndex(field.Index).Interface()
		if !reflect.DeepEqual(g, w) {
			t.Errorf("%s is %v, want %v", field.Name, g, w)
		}
	}
}

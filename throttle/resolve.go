package throttle

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// resolve fills in the defaults of valid options, and shares no memory with them.
func (o *Options) resolve() *engine.Settings {
	extra, _ := compile(o.BreakerPatterns)
	shortest, longest := defaults.Cooldowns(o.BreakerMinCooldown, o.BreakerMaxCooldown)
	s := &engine.Settings{
		Observe:       o.Observe,
		Controller:    o.controller(ControllerOptions{}),
		Controllers:   map[string]engine.ControllerSettings{},
		MaxConcurrent: o.MaxConcurrent,
		QPS:           o.QPS,
		Burst:         o.Burst,
		Upstream: upstream.Config{
			Breaker: breaker.Options{
				Threshold:   o.BreakerThreshold,
				MinCooldown: shortest,
				MaxCooldown: longest,
			},
			MaxRetryAfter:    cmp.Or(o.BreakerMaxRetryAfter, defaults.BreakerMaxRetryAfter),
			BreakerDisabled:  o.BreakerDisabled,
			AdaptiveDisabled: o.AdaptiveDisabled,
			MinQPS:           cmp.Or(o.AdaptiveMinQPS, defaults.AdaptiveMinQPS),
		},
		Upstreams:  o.upstreams(),
		Classifier: breaker.Classifier{Match: o.BreakerMatcher, Patterns: extra},

		HTTPCacheSize: cmp.Or(o.HTTPCacheSize, defaults.HTTPCacheSize),
		Cache: engine.CacheSettings{
			Size:         o.CacheSize,
			TagTTL:       o.CacheTagTTL,
			StaleLimit:   o.CacheStaleLimit,
			FailureTTL:   o.CacheFailureTTL,
			FetchTimeout: o.CacheFetchTimeout,
		}.WithDefaults(),
	}
	for name, c := range o.Controllers {
		s.Controllers[name] = o.controller(c)
	}
	return s
}

func (o *Options) controller(override ControllerOptions) engine.ControllerSettings {
	return engine.ControllerSettings{
		Workers:      cmp.Or(override.Workers, o.Workers),
		Pause:        cmp.Or(override.Pause, o.Pause),
		MinInterval:  cmp.Or(override.MinInterval, o.MinInterval),
		ErrorBackoff: cmp.Or(override.ErrorBackoff, o.ErrorBackoff),
		Upstream:     names.Upstream(override.Upstream),

		CancelContext:      switchedOn(o.CancelContext, override.CancelContext, override.cancelContextOff),
		RequeueJitter:      cmp.Or(override.RequeueJitter, o.RequeueJitter),
		RequeueLowPriority: switchedOn(o.RequeueLowPriority, override.RequeueLowPriority, override.requeueLowPriorityOff),
	}
}

// switchedOn returns a controller's switch, which is the process's unless it was turned on or off.
func switchedOn(process, on, off bool) bool {
	if on {
		return true
	}
	return process && !off
}

// upstreams returns the entries in the order in which they are tried: exact names, and then the
// patterns that spell out the most.
func (o *Options) upstreams() (entries []engine.UpstreamEntry) {
	byHost := map[string]UpstreamOptions{}
	for name, limits := range o.Upstreams {
		host := names.Host(name)
		byHost[host] = stricter(byHost[host], limits)
	}
	for name, u := range byHost {
		limits := upstream.Limits{QPS: u.QPS, Burst: u.Burst, MaxInFlight: u.MaxInFlight, TenantQPS: u.TenantQPS, Reserve: u.Reserve}
		entry := engine.UpstreamEntry{Limits: limits, Reuse: u.Reuse, Name: name}
		if strings.Contains(name, "*") {
			// A pattern with no port matches a host on any.
			entry.Pattern = regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(entry.Name), `\*`, ".+") + `(:\d+)?$`)
		}
		entries = append(entries, entry)
	}
	specificity := func(e engine.UpstreamEntry) int {
		if e.Pattern == nil {
			return math.MaxInt
		}
		return len(e.Name) - strings.Count(e.Name, "*")
	}
	slices.SortFunc(entries, func(a, b engine.UpstreamEntry) int {
		return cmp.Or(cmp.Compare(specificity(b), specificity(a)), cmp.Compare(a.Name, b.Name))
	})
	return entries
}

// stricter joins the limits that were given for two spellings of one host, so that both hold.
func stricter(a, b UpstreamOptions) UpstreamOptions {
	return UpstreamOptions{
		QPS:         lower(a.QPS, b.QPS),
		Burst:       lower(a.Burst, b.Burst),
		MaxInFlight: lower(a.MaxInFlight, b.MaxInFlight),
		TenantQPS:   lower(a.TenantQPS, b.TenantQPS),
		Reserve:     max(a.Reserve, b.Reserve),
		Reuse:       lower(a.Reuse, b.Reuse),
	}
}

// lower returns the lower of two limits, where zero is none.
func lower[N int | float64 | time.Duration](a, b N) N { return min(cmp.Or(a, b), cmp.Or(b, a)) }

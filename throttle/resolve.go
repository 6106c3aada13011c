package throttle

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
)

// validate returns every fault of the options.
func (o *Options) validate() error {
	var faults []error
	for _, s := range settings {
		if err := s.field.check(o); err != nil {
			faults = append(faults, s.fault(s.flag(), s.field.format(o), err))
		}
	}
	if shortest, longest := o.BreakerMinCooldown, o.BreakerMaxCooldown; longest > 0 && shortest > longest {
		faults = append(faults, fmt.Errorf(
			"throttle-breaker-min-cooldown: bad value %q: must not be above throttle-breaker-max-cooldown, which is %q (for example 1s and 5m)",
			formatDuration(shortest), formatDuration(longest)))
	}
	return errors.Join(faults...)
}

// resolve fills in the defaults of valid options, and shares no memory with them.
func (o *Options) resolve() *engine.Settings {
	extra, _ := compile(o.BreakerPatterns)
	longest := cmp.Or(o.BreakerMaxCooldown, max(defaults.BreakerMaxCooldown, o.BreakerMinCooldown))
	s := &engine.Settings{
		Controller:    engine.ControllerSettings{Workers: o.Workers, Pause: o.Pause, Upstream: defaults.Upstream},
		Controllers:   map[string]engine.ControllerSettings{},
		MaxConcurrent: o.MaxConcurrent,
		Limit:         engine.Limit{QPS: o.QPS, Burst: o.Burst},
		Upstreams:     map[string]engine.Limit{},

		BreakerDisabled: o.BreakerDisabled,
		Breaker: breaker.Options{
			Threshold:     cmp.Or(o.BreakerThreshold, defaults.BreakerThreshold),
			MinCooldown:   cmp.Or(o.BreakerMinCooldown, min(defaults.BreakerMinCooldown, longest)),
			MaxCooldown:   longest,
			MaxRetryAfter: cmp.Or(o.BreakerMaxRetryAfter, defaults.BreakerMaxRetryAfter),
		},
		Classifier: breaker.Classifier{Match: o.BreakerMatcher, Patterns: extra},

		AdaptiveDisabled: o.AdaptiveDisabled,
		AdaptiveMinQPS:   cmp.Or(o.AdaptiveMinQPS, defaults.AdaptiveMinQPS),

		Cache: engine.CacheSettings{
			Size:         cmp.Or(o.CacheSize, defaults.CacheSize),
			TagTTL:       cmp.Or(o.CacheTagTTL, defaults.CacheTagTTL),
			StaleLimit:   cmp.Or(o.CacheStaleLimit, defaults.CacheStaleLimit),
			FailureTTL:   cmp.Or(o.CacheFailureTTL, defaults.CacheFailureTTL),
			FetchTimeout: cmp.Or(o.CacheFetchTimeout, defaults.CacheFetchTimeout),
		},
	}
	for name, c := range o.Controllers {
		s.Controllers[name] = engine.ControllerSettings{
			Workers:  cmp.Or(c.Workers, o.Workers),
			Pause:    cmp.Or(c.Pause, o.Pause),
			Upstream: cmp.Or(c.Upstream, defaults.Upstream),
		}
	}
	for name, u := range o.Upstreams {
		// Of two spellings of one host, the lower ceiling holds.
		if other := s.Upstreams[names.Host(name)]; other.QPS == 0 || u.QPS > 0 && u.QPS < other.QPS {
			s.Upstreams[names.Host(name)] = engine.Limit(u)
		}
	}
	return s
}

// fixed returns the values that only a restart can change, by setting.
func (o *Options) fixed() map[string]string {
	values := map[string]string{}
	for _, s := range settings {
		if !s.restart {
			continue
		}
		if values[s.flag()] = s.field.format(o); values[s.flag()] == s.field.format(&Options{}) {
			values[s.flag()] = s.fallback
		}
	}
	for name, c := range o.Controllers {
		if c.Workers != 0 {
			values["workers of "+quote(name)+" in throttle-controller"] = counts.format(c.Workers)
		}
	}
	return values
}

// changed returns an error that names each fixed value that differs.
func changed(before, after map[string]string) error {
	all := maps.Clone(before)
	maps.Copy(all, after)
	var faults []error
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if before[name] != after[name] {
			faults = append(faults, fmt.Errorf("%s: cannot change from %s to %s without a restart",
				name, cmp.Or(before[name], "unset"), cmp.Or(after[name], "unset")))
		}
	}
	return errors.Join(faults...)
}

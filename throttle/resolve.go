package throttle

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// validate returns every fault of the options.
func (o *Options) validate() error {
	var faults []error
	for _, s := range o.settings() {
		if err := s.check(); err != nil {
			faults = append(faults, s.fault(s.flag(), s.format(), err))
		}
	}
	if shortest, longest := o.BreakerMinCooldown, o.BreakerMaxCooldown; longest > 0 && shortest > longest {
		faults = append(faults, fmt.Errorf(
			"throttle-breaker-min-cooldown: bad value %q: must not be above throttle-breaker-max-cooldown, which is %q (for example 1s and 5m)",
			formatDuration(shortest), formatDuration(longest)))
	}
	if o.Burst > 0 && o.QPS == 0 {
		faults = append(faults, errors.New("throttle-burst has no effect without throttle-qps (for example 10 and 2.5)"))
	}
	for _, name := range slices.Sorted(maps.Keys(o.Upstreams)) {
		if u := o.Upstreams[name]; u.Burst > 0 && u.QPS == 0 {
			faults = append(faults, fmt.Errorf("throttle-upstream: burst of %s has no effect without qps (for example quay.io:qps=5,burst=10)", quote(name)))
		}
	}
	return errors.Join(faults...)
}

// resolve fills in the defaults of valid options, and shares no memory with them.
func (o *Options) resolve() *engine.Settings {
	extra, _ := compile(o.BreakerPatterns)
	longest := cmp.Or(o.BreakerMaxCooldown, max(defaults.BreakerMaxCooldown, o.BreakerMinCooldown))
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
				MinCooldown: cmp.Or(o.BreakerMinCooldown, min(defaults.BreakerMinCooldown, longest)),
				MaxCooldown: longest,
			},
			MaxRetryAfter:    cmp.Or(o.BreakerMaxRetryAfter, defaults.BreakerMaxRetryAfter),
			BreakerDisabled:  o.BreakerDisabled,
			AdaptiveDisabled: o.AdaptiveDisabled,
			MinQPS:           cmp.Or(o.AdaptiveMinQPS, defaults.AdaptiveMinQPS),
		},
		Upstreams:  o.upstreams(),
		Classifier: breaker.Classifier{Match: o.BreakerMatcher, Patterns: extra},

		Cache: engine.CacheSettings{
			Size:         cmp.Or(o.CacheSize, defaults.CacheSize),
			TagTTL:       cmp.Or(o.CacheTagTTL, defaults.CacheTagTTL),
			StaleLimit:   cmp.Or(o.CacheStaleLimit, defaults.CacheStaleLimit),
			FailureTTL:   cmp.Or(o.CacheFailureTTL, defaults.CacheFailureTTL),
			FetchTimeout: cmp.Or(o.CacheFetchTimeout, defaults.CacheFetchTimeout),
		},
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
	}
}

// upstreams returns the entries in the order in which they are tried: exact names, and then the
// patterns that spell out the most. Of two spellings of one host, the entry with the lower qps is used.
func (o *Options) upstreams() (entries []engine.UpstreamEntry) {
	for name, limits := range o.Upstreams {
		entry := engine.UpstreamEntry{Limits: upstream.Limits(limits), Name: names.Host(name)}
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
		return cmp.Or(cmp.Compare(specificity(b), specificity(a)), cmp.Compare(a.Name, b.Name),
			cmp.Compare(cmp.Or(a.QPS, math.Inf(1)), cmp.Or(b.QPS, math.Inf(1))))
	})
	return entries
}

// fixed returns the values that only a restart can change, by setting.
func (o *Options) fixed() map[string]string {
	values := map[string]string{}
	for _, s := range o.settings() {
		if s.restart {
			values[s.flag()] = cmp.Or(s.format(), s.fallback)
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

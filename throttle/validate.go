package throttle

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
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
		faults = append(faults, errors.New("throttle-burst has no effect without throttle-qps (for example throttle-qps=2.5 with throttle-burst=10)"))
	}
	for _, name := range slices.Sorted(maps.Keys(o.Upstreams)) {
		if u := o.Upstreams[name]; u.Burst > 0 && u.QPS == 0 {
			faults = append(faults, fmt.Errorf("throttle-upstream: burst of %s has no effect without qps (for example quay.io:qps=5,burst=10)", quote(name)))
		}
	}
	return errors.Join(faults...)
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

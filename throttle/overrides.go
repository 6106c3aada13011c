package throttle

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
)

var controllerOverrides = overrides(plainNames.check, func(c *ControllerOptions) map[string]value {
	return map[string]value{
		"workers":       counts.at(&c.Workers),
		"pause":         durations.at(&c.Pause),
		"min-interval":  durations.at(&c.MinInterval),
		"error-backoff": durations.at(&c.ErrorBackoff),
		"upstream":      plainNames.at(&c.Upstream),

		"cancel-context":       overridingSwitch(&c.CancelContext, &c.cancelContextOff),
		"requeue-jitter":       shares.at(&c.RequeueJitter),
		"requeue-low-priority": overridingSwitch(&c.RequeueLowPriority, &c.requeueLowPriorityOff),
	}
})

// overridingSwitch is a switch that also records in off that it was given as false.
func overridingSwitch(on, off *bool) value {
	plain := switches.at(on)
	v := plain
	v.set = func(text string) error {
		if err := plain.set(text); err != nil {
			return err
		}
		*off = !*on
		return nil
	}
	v.format = func() string {
		if *off {
			return switches.format(*on)
		}
		return plain.format()
	}
	return v
}

var upstreamCeilings = overrides(checkPattern, func(u *UpstreamOptions) map[string]value {
	return map[string]value{
		"qps":           rates.at(&u.QPS),
		"burst":         counts.at(&u.Burst),
		"max-in-flight": counts.at(&u.MaxInFlight),
		"tenant-qps":    rates.at(&u.TenantQPS),
		"reserve":       shares.at(&u.Reserve),
		"reuse":         durations.at(&u.Reuse),
	}
})

var errNotAName = fmt.Errorf("must be a name or a host, not a URL, in at most %d bytes of UTF-8", names.MaxLength)

var plainNames = kind[string]{
	parse: func(text string) (string, error) { return text, nil },
	check: func(name string) error {
		if names.Clean(name) != name {
			return errNotAName
		} else if strings.ContainsAny(name, "*=") {
			return errors.New(`must have no "*" or "=": patterns are for throttle-upstream only, and entries are separated by ";"`)
		}
		return nil
	},
	format: func(name string) string { return name },
}

// checkPattern accepts a name in which stars stand for whole labels.
func checkPattern(name string) error {
	host, port, _ := strings.Cut(name, ":")
	for label := range strings.SplitSeq(host, ".") {
		if label != "*" && strings.Contains(label, "*") || strings.Contains(port, "*") {
			return errors.New(`must have a "*" only in place of whole labels, as in *.cloud.example`)
		}
	}
	return plainNames.check(strings.ReplaceAll(name, "*", "x"))
}

// overrides is the kind of a list such as "a:x=1,y=2;b:x=3".
func overrides[T any](checkName func(string) error, fields func(*T) map[string]value) kind[map[string]T] {
	t := overrideTable[T]{checkName, fields, slices.Sorted(maps.Keys(fields(new(T))))}
	return kind[map[string]T]{name: "list", parse: t.parse, check: t.check, format: t.format, list: true}
}

type overrideTable[T any] struct {
	checkName func(string) error
	fields    func(*T) map[string]value
	keys      []string // those of fields, sorted
}

func (t overrideTable[T]) parse(text string) (map[string]T, error) {
	// Before it is split, since the parts of a password would be quoted as keys.
	if strings.Contains(text, "://") || strings.Contains(text, "=@") {
		return nil, fmt.Errorf("each name %w", errNotAName)
	}
	all := map[string]T{}
	var name string
	var faults []error
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ';' || r == '\n' }) {
		// A list in YAML has a dash before each entry.
		if part = tidy(strings.TrimPrefix(tidy(part), "- ")); part == "" {
			continue
		}
		key, value, assigns := strings.Cut(part, "=")
		// The last colon, since a host may have a port.
		if i := strings.LastIndex(key, ":"); i >= 0 {
			name, key = tidy(key[:i]), key[i+1:]
		}
		key = strings.ToLower(tidy(key))
		switch {
		case name == "" || !assigns:
			faults = append(faults, fmt.Errorf("%s is not of the form name:key=value", quote(part)))
		case !slices.Contains(t.keys, key):
			faults = append(faults, fmt.Errorf("%s is not one of %s", quote(key), strings.Join(t.keys, ", ")))
		default:
			o := all[name]
			if err := t.fields(&o)[key].set(tidy(value)); err != nil {
				faults = append(faults, fmt.Errorf("%s of %s %w", key, quote(name), err))
			}
			all[name] = o
		}
	}
	return all, errors.Join(faults...)
}

func (t overrideTable[T]) check(all map[string]T) error {
	var faults []error
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if name == "" {
			faults = append(faults, errors.New("a name is empty"))
		} else if err := t.checkName(name); err != nil {
			faults = append(faults, fmt.Errorf("%s %w", quote(name), err))
		}
		o := all[name]
		for _, key := range t.keys {
			if err := t.fields(&o)[key].check(); err != nil {
				faults = append(faults, fmt.Errorf("%s of %s %w", key, quote(name), err))
			}
		}
	}
	return errors.Join(faults...)
}

func (t overrideTable[T]) format(all map[string]T) string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		var pairs []string
		o := all[name]
		for _, key := range t.keys {
			if value := t.fields(&o)[key].format(); value != "" {
				pairs = append(pairs, key+"="+value)
			}
		}
		list = append(list, name+":"+strings.Join(pairs, ","))
	}
	return strings.Join(list, ";")
}

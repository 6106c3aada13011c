package throttle

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
)

// attribute is one key=value of an override.
type attribute[T any] struct {
	set    func(*T, string) error
	check  func(T) error
	format func(T) string // "" for zero
}

func attributeOf[T any, V comparable](k kind[V], at func(*T) *V) attribute[T] {
	return attribute[T]{
		set: func(o *T, text string) (err error) {
			*at(o), err = k.parse(text)
			return err
		},
		check: func(o T) error { return k.check(*at(&o)) },
		format: func(o T) string {
			if v := *at(&o); v != *new(V) {
				return k.format(v)
			}
			return ""
		},
	}
}

var controllerOverrides = overrides(map[string]attribute[ControllerOptions]{
	"workers":       attributeOf(counts, func(c *ControllerOptions) *int { return &c.Workers }),
	"pause":         attributeOf(durations, func(c *ControllerOptions) *time.Duration { return &c.Pause }),
	"min-interval":  attributeOf(durations, func(c *ControllerOptions) *time.Duration { return &c.MinInterval }),
	"error-backoff": attributeOf(durations, func(c *ControllerOptions) *time.Duration { return &c.ErrorBackoff }),
	"upstream":      attributeOf(plainNames, func(c *ControllerOptions) *string { return &c.Upstream }),
}, plainNames.check)

var upstreamCeilings = overrides(map[string]attribute[UpstreamOptions]{
	"qps":           attributeOf(rates, func(u *UpstreamOptions) *float64 { return &u.QPS }),
	"burst":         attributeOf(counts, func(u *UpstreamOptions) *int { return &u.Burst }),
	"max-in-flight": attributeOf(counts, func(u *UpstreamOptions) *int { return &u.MaxInFlight }),
	"tenant-qps":    attributeOf(rates, func(u *UpstreamOptions) *float64 { return &u.TenantQPS }),
	"reserve":       attributeOf(shares, func(u *UpstreamOptions) *float64 { return &u.Reserve }),
}, checkPattern)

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
	host, _, _ := strings.Cut(name, ":")
	for label := range strings.SplitSeq(host, ".") {
		if label != "*" && strings.Contains(label, "*") {
			return errors.New(`must have a "*" only in place of whole labels, as in *.cloud.example`)
		}
	}
	return plainNames.check(strings.ReplaceAll(host, "*", "x") + name[len(host):])
}

// overrides is the kind of a list such as "a:x=1,y=2;b:x=3".
func overrides[T any](attributes map[string]attribute[T], checkName func(string) error) kind[map[string]T] {
	t := overrideTable[T]{attributes, slices.Sorted(maps.Keys(attributes)), checkName}
	return kind[map[string]T]{name: "list", parse: t.parse, check: t.check, format: t.format, merge: t.merge}
}

type overrideTable[T any] struct {
	attributes map[string]attribute[T]
	keys       []string
	checkName  func(string) error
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
		attribute, known := t.attributes[key]
		switch {
		case name == "" || !assigns:
			faults = append(faults, fmt.Errorf("%s is not of the form name:key=value", quote(part)))
		case !known:
			faults = append(faults, fmt.Errorf("%s is not one of %s", quote(key), strings.Join(t.keys, ", ")))
		default:
			o := all[name]
			if err := attribute.set(&o, tidy(value)); err != nil {
				faults = append(faults, fmt.Errorf("%s of %s %w", key, quote(name), err))
			}
			all[name] = o
		}
	}
	if len(faults) > 0 {
		return nil, errors.Join(append(faults, t.check(all))...)
	}
	return all, nil
}

func (t overrideTable[T]) check(all map[string]T) error {
	var faults []error
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if name == "" {
			faults = append(faults, errors.New("a name is empty"))
		} else if err := t.checkName(name); err != nil {
			faults = append(faults, fmt.Errorf("%s %w", quote(name), err))
		}
		for _, key := range t.keys {
			if err := t.attributes[key].check(all[name]); err != nil {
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
		for _, key := range t.keys {
			if value := t.attributes[key].format(all[name]); value != "" {
				pairs = append(pairs, key+"="+value)
			}
		}
		list = append(list, name+":"+strings.Join(pairs, ","))
	}
	return strings.Join(list, ";")
}

// merge lets a later flag add to what an earlier one said of the same name.
func (t overrideTable[T]) merge(earlier, later map[string]T) map[string]T {
	all := map[string]T{}
	maps.Copy(all, earlier)
	for name, addition := range later {
		o := all[name]
		for _, a := range t.attributes {
			if value := a.format(addition); value != "" {
				_ = a.set(&o, value) // cannot fail on a formatted value
			}
		}
		all[name] = o
	}
	return all
}

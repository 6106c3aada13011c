package throttle

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/go-logr/logr"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
)

// BindFlags adds a flag --throttle-NAME for each setting. The flag set may be
// handed to pflag with AddGoFlagSet. An empty value leaves a setting alone.
func (o *Options) BindFlags(fs *flag.FlagSet) { o.bind(fs, true) }

// BindCoreFlags is [Options.BindFlags] without the cache-, http-cache- and log- flags, for a binary
// that uses neither cache nor package logging.
func (o *Options) BindCoreFlags(fs *flag.FlagSet) { o.bind(fs, false) }

func (o *Options) bind(fs *flag.FlagSet, all bool) {
	for i, s := range o.settings() {
		isOptional := strings.Contains(s.name, "cache-") || strings.HasPrefix(s.name, "log-")
		if isOptional && !all {
			continue
		}
		// Package flag takes the word in backquotes for the kind of value.
		usage := fmt.Sprintf("%s. Default: %s. Variable: %s=`%s`.", s.usage, s.fallback, s.variable(), s.kind)
		if s.kind == switches.name {
			usage = fmt.Sprintf("%s. Variable: %s=true.", s.usage, s.variable())
		}
		fs.Var(&flagValue{setting: s, options: o, bit: 1 << i}, s.flag(), usage)
	}
}

// flagValue records by itself that it was set, since flag.Visit does not see a
// flag that pflag has parsed.
type flagValue struct {
	setting
	options *Options
	bit     uint64
	given   string // the values so far, one to a line
}

func (v *flagValue) Set(text string) error {
	if text = tidy(text); text == "" {
		return nil
	}
	// Each value of a repeated flag has to be valid by itself.
	err := v.set(text)
	if err == nil && v.list {
		v.given += text + "\n"
		err = v.set(v.given)
	}
	if err != nil {
		return v.fault("--"+v.flag(), text, err)
	}
	v.options.flagged |= v.bit
	return nil
}

func (v *flagValue) String() string {
	if v.options == nil { // package flag makes a zero value to compare with
		return ""
	}
	return v.format()
}

func (v *flagValue) Type() string { return v.kind }

func (v *flagValue) IsBoolFlag() bool { return v.kind == switches.name }

// LoadEnv reads a variable THROTTLE_NAME for each setting. A flag beats its
// variable, whichever is read first, and an empty variable counts as unset.
//
// The error lists every bad value, and o is then unchanged. An unknown variable
// is only a warning, logged by [New], because Kubernetes injects variables that
// are named after Services.
func (o *Options) LoadEnv() (err error) {
	variables := map[string]string{}
	for _, pair := range os.Environ() {
		if name, value, _ := strings.Cut(pair, "="); strings.HasPrefix(name, variablePrefix) {
			variables[name] = value
		}
	}
	*o, err = o.load(variables, o.flagged)
	return err
}

// WithData returns a copy of o with a ConfigMap's data laid over it, for
// [Throttle.Update]. The keys are the variables' names. They beat both flags and
// variables, so removing a key restores the value that the process started with.
// The error lists every bad value.
func (o Options) WithData(data map[string]string) (Options, error) {
	o.unknown = nil
	return o.load(data, 0)
}

// load returns a copy of o with the given variables, except those whose bit is
// set in keep, which are only checked. With an error it returns o as it is.
func (o Options) load(variables map[string]string, keep uint64) (Options, error) {
	loaded, rest := o, maps.Clone(variables)
	var faults []error
	for i, s := range loaded.settings() {
		text := tidy(rest[s.variable()])
		delete(rest, s.variable())
		if text == "" {
			continue
		}
		if keep&(1<<i) != 0 {
			s = new(Options).settings()[i]
		}
		if err := s.set(text); err != nil {
			faults = append(faults, s.fault(s.variable(), text, err))
		}
	}
	if len(faults) > 0 {
		return o, errors.Join(faults...)
	}
	loaded.unknown = slices.Sorted(maps.Keys(rest))
	return loaded, nil
}

// warnUnknown logs names and never values, which could be anything.
func (o *Options) warnUnknown(log logr.Logger) {
	var known []string
	for _, s := range o.settings() {
		known = append(known, s.variable())
	}
	for _, name := range o.unknown {
		log.Info("Ignoring a variable that names no setting", "variable", name, "nearest", names.Nearest(name, known))
	}
}

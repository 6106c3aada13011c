// Package logging keeps a controller's logger cheap while all is well and
// readable during an outage.
//
// A logger from [New] or [Wrap] differs from the one beneath it in two ways:
//
//   - WithValues encodes nothing until a line is written, so a logger kept in a
//     context holds on to no encoder. A value that could change in the meantime,
//     such as a map, a slice or a pointer, is encoded at once.
//   - The first line of an error is written as usual. Its repeats are counted,
//     and the count is written periodically with a few sample objects.
//
// Two errors are repeats when their logger name, message, error text and fields
// are all equal, leaving aside the reconciled object's own name and namespace,
// the objects that the logger names by their kind, such as its "Cluster",
// the ids of reconciles, requests and traces, and the local port of a
// connection. Info lines are never collapsed.
package logging

import (
	"slices"

	"github.com/go-logr/logr"
	"go.uber.org/zap/zapcore"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// New returns the logger for a process: controller-runtime's zap logger, passed
// through [Wrap]. It is in production mode and puts no stack trace on ordinary
// errors, unless opts say otherwise. Pass [zap.UseFlagOptions] to honour the
// --zap-* flags.
func New(o throttle.Options, opts ...zap.Opts) logr.Logger {
	// The default goes last because UseFlagOptions overwrites every option before it.
	return Wrap(o, zap.New(append(slices.Clip(opts), fewerStackTraces)...))
}

func fewerStackTraces(o *zap.Options) {
	if o.StacktraceLevel == nil && !o.Development {
		o.StacktraceLevel = zapcore.DPanicLevel
	}
}

// Wrap returns a logger that writes to log, defers WithValues, and
// collapses repeated errors as o.LogRepeatWindow and o.LogRepeatDisabled say.
// All loggers derived from the result share one count of repeats.
//
// A logger that discards everything, or is already wrapped, is returned as it is.
func Wrap(o throttle.Options, log logr.Logger) logr.Logger {
	switch log.GetSink().(type) {
	case nil, *sink:
		return log
	}
	var r *repeats
	if !o.LogRepeatDisabled {
		r = newRepeats(log, o.LogRepeatWindow)
	}
	return log.WithSink(newSink(log.GetSink(), r))
}

// WithObjectFields returns a logger for which the fields with these keys say which
// object an error is about, and not why it happened. Errors that differ only in
// those fields, or in the names that they hold, are repeats. It is not needed for
// a field such as "Cluster", klog.KObj(cluster) that is given to WithValues.
//
// The keys hold for every logger derived from the result, and add to any given
// before. If log is not from [New] or [Wrap], it is wrapped with zero options.
func WithObjectFields(log logr.Logger, keys ...string) logr.Logger {
	log = Wrap(throttle.Options{}, log)
	s, wrapped := log.GetSink().(*sink)
	if !wrapped { // it discards everything
		return log
	}
	next := s.derive(s.out)
	next.objectKeys = slices.Concat(s.objectKeys, keys)
	return log.WithSink(next)
}

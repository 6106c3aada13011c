package logging

import (
	"slices"
	"sync/atomic"
	"weak"

	"github.com/go-logr/logr"
)

// A sink holds the arguments of one call of WithValues, and a link to the calls
// before it. They are passed to the wrapped sink when there is a line to write.
type sink struct {
	*target
	parent *sink
	values []any  // pairs of a string key and a value that cannot change
	room   [6]any // backs values, which saves an allocation for the lists that controller-runtime passes

	// cached is the result of writer. The pointer is weak, so that a burst of lines
	// shares one encoder and a kept context pins none.
	cached atomic.Pointer[weak.Pointer[logr.LogSink]]
}

// target is what a sink shares with those that WithValues derives from it.
type target struct {
	out     logr.LogSink // the wrapped sink
	encoded bool         // out already has the values

	repeats    *repeats // nil if every error is written
	names      []string // given to WithName
	objectKeys []string // given to WithObjectFields
}

var _ logr.CallDepthLogSink = (*sink)(nil)

func newSink(out logr.LogSink, r *repeats) *sink {
	if _, ok := out.(logr.CallDepthLogSink); !ok {
		out = out.WithValues() // ctrl.Log cannot skip frames, but a sink derived from it can
	}
	// The frame is that of this package's Enabled, Info or Error.
	return &sink{target: &target{out: skipFrames(out, 1), repeats: r}}
}

// Init does nothing: the wrapped sink came from a Logger, which initialized it.
func (s *sink) Init(logr.RuntimeInfo) {}

func (s *sink) Enabled(level int) bool { return s.out.Enabled(level) }

func (s *sink) Info(level int, msg string, keysAndValues ...any) {
	s.writer().Info(level, msg, keysAndValues...)
}

func (s *sink) Error(err error, msg string, keysAndValues ...any) {
	if s.repeats == nil || isCount(keysAndValues) || !s.repeats.add(newLine(s, err, msg, keysAndValues)) {
		s.writer().Error(err, msg, keysAndValues...)
	}
}

func (s *sink) WithName(name string) logr.LogSink {
	next := s.derive(s.out.WithName(name))
	next.names = append(slices.Clip(s.names), name)
	return next
}

func (s *sink) WithCallDepth(depth int) logr.LogSink {
	return s.derive(skipFrames(s.out, depth))
}

func (s *sink) WithValues(keysAndValues ...any) logr.LogSink {
	// Only the wrapped sink knows what to make of a malformed list. Once it has a
	// value that can change, nothing more is put off, since it may read that again.
	if s.encoded || !canDefer(keysAndValues) {
		next := s.derive(s.writer().WithValues(keysAndValues...))
		next.values, next.encoded = snapshot(keysAndValues), true // kept only to compare errors
		return next
	}
	next := &sink{target: s.target, parent: s}
	next.values = append(next.room[:0], keysAndValues...) // the caller may reuse its list
	return next
}

// derive returns a sink like s that writes to out, and has a target of its own.
func (s *sink) derive(out logr.LogSink) *sink {
	t := *s.target
	t.out = out
	return &sink{target: &t, parent: s}
}

// writer returns the wrapped sink with all the values of s.
func (s *sink) writer() logr.LogSink {
	if s.encoded || s.parent == nil {
		return s.out
	}
	if cached := s.cached.Load(); cached != nil {
		if out := cached.Value(); out != nil {
			return *out
		}
	}
	out := s.out.WithValues(s.allValues()...)
	cached := weak.Make(&out)
	s.cached.Store(&cached)
	return out
}

// allValues returns a new list of the values of s and its parents, oldest first.
func (s *sink) allValues() []any {
	if s == nil {
		return nil
	}
	return append(s.parent.allValues(), s.values...)
}

func skipFrames(out logr.LogSink, frames int) logr.LogSink {
	if s, ok := out.(logr.CallDepthLogSink); ok {
		return s.WithCallDepth(frames)
	}
	return out
}

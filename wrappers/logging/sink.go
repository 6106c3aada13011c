package logging

import (
	"slices"
	"sync/atomic"
	"weak"

	"github.com/go-logr/logr"
)

// A sink is one step in the derivation of a logger, such as a call of
// WithValues, linked to the steps before it. The steps are replayed on the
// wrapped sink when there is a line to write.
type sink struct {
	*origin
	parent *sink // nil at the root

	op     op
	depth  int32  // for withCallDepth
	name   string // for withName and withGroup
	values []any  // for withValues and withAttrs: pairs, each with a string key

	// writer is the wrapped sink after every step up to this one. The pointer is
	// weak, so a burst of lines shares one replay and a kept context pins none.
	writer atomic.Pointer[weak.Pointer[logr.LogSink]]
	// gate is the same without the steps that add fields, and so has no buffer.
	gate atomic.Pointer[logr.LogSink]
}

type op uint8

const (
	root op = iota
	withName
	withCallDepth
	withValues
	withAttrs
	withGroup
	withObjectKeys
)

// origin is what the sinks derived from one root have in common.
type origin struct {
	base    logr.LogSink
	helper  func()   // marks its caller as a helper, for sinks such as testr
	slog    bool     // base takes slog records
	repeats *repeats // nil if every error is written

	objectKeys []string // the keys given to WithObjectFields
}

var (
	_ logr.CallDepthLogSink       = (*sink)(nil)
	_ logr.CallStackHelperLogSink = (*sink)(nil)
)

func newSink(base logr.LogSink, r *repeats) logr.LogSink {
	o := &origin{base: base, helper: func() {}, slog: takesRecords(base), repeats: r}
	if h, ok := base.(logr.CallStackHelperLogSink); ok {
		o.helper = h.GetCallStackHelper()
	}
	return (&sink{origin: o}).public()
}

// public returns s with a slog side if the wrapped sink has one. If it has not,
// logr must go on translating records for it.
func (s *sink) public() logr.LogSink {
	if s.slog {
		return slogSink{s}
	}
	return s
}

// Init does nothing: the wrapped sink came from a Logger, which initialized it.
func (s *sink) Init(logr.RuntimeInfo) {}

func (s *sink) GetCallStackHelper() func() { return s.helper }

func (s *sink) Enabled(level int) bool { return s.replayGate().Enabled(level) }

func (s *sink) Info(level int, msg string, keysAndValues ...any) {
	s.helper()
	s.replay().Info(level, msg, keysAndValues...)
}

func (s *sink) Error(err error, msg string, keysAndValues ...any) {
	if s.repeats.absorb(line{from: s, err: err, msg: msg, values: keysAndValues}) {
		return
	}
	s.helper()
	s.replay().Error(err, msg, keysAndValues...)
}

func (s *sink) WithName(name string) logr.LogSink {
	return s.then(&sink{op: withName, name: name})
}

func (s *sink) WithCallDepth(depth int) logr.LogSink {
	return s.then(&sink{op: withCallDepth, depth: int32(depth)})
}

func (s *sink) WithValues(keysAndValues ...any) logr.LogSink {
	if len(keysAndValues) == 0 {
		return s.public()
	}
	if !arePairs(keysAndValues) {
		// Only the wrapped sink knows what to make of this, and if it complains
		// it should do so once, pointing at this call.
		return newSink(skip(s.replay().WithValues(keysAndValues...), -1), nil)
	}
	return s.then(valuesStep(keysAndValues))
}

// withObjectKeys returns a step that adds nothing to a line, and has an origin of
// its own for the steps after it to inherit.
func (s *sink) withObjectKeys(keys []string) logr.LogSink {
	o := *s.origin
	o.objectKeys = slices.Concat(o.objectKeys, keys)
	return (&sink{origin: &o, parent: s, op: withObjectKeys}).public()
}

func (s *sink) then(next *sink) logr.LogSink {
	next.origin, next.parent = s.origin, s
	return next.public()
}

// valuesStep copies values, which the caller may reuse. The lists that
// controller-runtime passes fit in the step's own allocation.
func valuesStep(values []any) *sink {
	var s *sink
	var room []any
	switch {
	case len(values) <= 2:
		both := new(struct {
			sink
			room [2]any
		})
		s, room = &both.sink, both.room[:0]
	case len(values) <= 6:
		both := new(struct {
			sink
			room [6]any
		})
		s, room = &both.sink, both.room[:0]
	default:
		s = new(sink)
	}
	s.op, s.values = withValues, slices.Clip(append(room, values...))
	return s
}

// replay returns the sink that writes the lines of s.
func (s *sink) replay() logr.LogSink {
	if cached := s.writer.Load(); cached != nil {
		if out := cached.Value(); out != nil {
			return *out
		}
	}
	var out logr.LogSink
	if s.op == root {
		out = s.base
		if _, ok := out.(logr.CallDepthLogSink); !ok {
			// ctrl.Log cannot skip frames, but a sink derived from it can.
			out = out.WithValues()
		}
	} else {
		out = s.parent.replay()
	}
	out = s.apply(out)
	cached := weak.Make(&out)
	s.writer.Store(&cached)
	return out
}

// replayGate returns the sink that decides which levels are enabled for s.
// Verbosity can be set by logger name or by calling file, so those steps count.
func (s *sink) replayGate() logr.LogSink {
	for s.op != root && s.op != withName && s.op != withCallDepth {
		s = s.parent
	}
	if cached := s.gate.Load(); cached != nil {
		return *cached
	}
	out := s.base
	if s.op != root {
		out = s.parent.replayGate()
	}
	out = s.apply(out)
	s.gate.Store(&out)
	return out
}

// apply performs the one step s on out.
func (s *sink) apply(out logr.LogSink) logr.LogSink {
	switch s.op {
	case root:
		return skip(out, 1) // the frame of this package's Enabled, Info or Error
	case withName:
		return out.WithName(s.name)
	case withCallDepth:
		return skip(out, int(s.depth))
	case withValues:
		// A copy, because a sink may keep and edit the list, and replays run concurrently.
		return out.WithValues(slices.Clone(s.values)...)
	case withObjectKeys:
		return out
	default:
		return s.applySlog(out)
	}
}

// steps returns the steps that led to s, oldest first.
func (s *sink) steps() []*sink {
	var all []*sink
	for ; s != nil; s = s.parent {
		all = append(all, s)
	}
	slices.Reverse(all)
	return all
}

func skip(out logr.LogSink, frames int) logr.LogSink {
	return loggerOn(out).WithCallDepth(frames).GetSink()
}

// loggerOn is logr.New without the Init, which a sink must see only once.
func loggerOn(out logr.LogSink) logr.Logger {
	return logr.Logger{}.WithSink(out)
}

package logging

import (
	"context"
	"log/slog"

	"github.com/go-logr/logr"
)

// slogSink is a sink over one that takes slog records. Through plain logr they
// would lose their time, their groups and the warning level.
type slogSink struct{ *sink }

var _ logr.SlogSink = slogSink{}

func takesRecords(out logr.LogSink) bool {
	switch out.(type) {
	case logr.SlogSink, logr.Underlier:
		return true
	}
	return false
}

func (s slogSink) Handle(ctx context.Context, record slog.Record) error {
	if record.Level >= slog.LevelError && s.repeats != nil {
		l := line{from: s.sink, msg: record.Message, severity: record.Level - slog.LevelError}
		for attr := range record.Attrs {
			l.values = append(l.values, attr.Key, attr.Value.Any())
		}
		if s.repeats.absorb(l) {
			return nil
		}
	}
	// The handler is one more frame between the caller and the wrapped sink.
	return logr.ToSlogHandler(loggerOn(skip(s.replay(), 1))).Handle(ctx, record)
}

func (s slogSink) WithAttrs(attrs []slog.Attr) logr.SlogSink {
	values := make([]any, 0, 2*len(attrs))
	for _, attr := range attrs {
		values = append(values, attr.Key, attr.Value.Any())
	}
	return slogSink{&sink{origin: s.origin, parent: s.sink, op: withAttrs, values: values}}
}

func (s slogSink) WithGroup(name string) logr.SlogSink {
	return slogSink{&sink{origin: s.origin, parent: s.sink, op: withGroup, name: name}}
}

// applySlog performs a withAttrs or withGroup step on out.
func (s *sink) applySlog(out logr.LogSink) logr.LogSink {
	var attrs []slog.Attr
	for key, value := range pairs(s.values) {
		attrs = append(attrs, slog.Any(key, value))
	}
	if native, ok := out.(logr.SlogSink); ok {
		if s.op == withGroup {
			return native.WithGroup(s.name)
		}
		return native.WithAttrs(attrs)
	}
	handler := logr.ToSlogHandler(loggerOn(out))
	if s.op == withGroup {
		handler = handler.WithGroup(s.name)
	} else {
		handler = handler.WithAttrs(attrs)
	}
	// A sink made from a handler starts afresh, so it skips this package's frame anew.
	return skip(logr.FromSlogHandler(handler).GetSink(), 1)
}

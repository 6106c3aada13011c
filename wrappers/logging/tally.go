package logging

import (
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-logr/logr"
	"go.uber.org/zap/zapcore"
)

// Bounds on what a tally keeps.
const (
	maxSamples = 3
	maxNames   = 8
	maxFields  = 12
	maxText    = 512 // bytes of a message, an error or a sample
	maxLabel   = 128 // bytes of a logger name, a key or a string value
)

// A tally is the line that will report the repeats of one cause. It holds short
// copies only: by the time it is written the caller's values may have changed,
// and another goroutine may own them.
type tally struct {
	names  []string
	msg    string
	err    error
	values []any

	count   int
	objects samples

	order   uint64 // among all tallies
	windows int    // ticks that it has waited
}

// samples names a few of the objects that were counted.
type samples []string

func newTally(c cause, l line, o object) *tally {
	t := &tally{
		// The cause is in the message because zap samples lines by message, and
		// would drop some when many counts are written together.
		msg:     fmt.Sprintf("%s (repeated, cause %x)", clip(l.msg, maxText), c[:4]),
		objects: samples{},
	}
	if err, ok := detach(l.err).(error); ok {
		t.err = err
	}
	for _, step := range l.from.steps() {
		if step.op == withName && len(t.names) < maxNames {
			t.names = append(t.names, clip(step.name, maxLabel))
		}
	}
	for key, value := range l.fields() {
		if key == "name" && value == o.name || key == "namespace" && value == o.namespace {
			continue
		}
		if kept := detach(value); kept != nil && len(t.values) < 2*maxFields {
			t.values = append(t.values, clip(key, maxLabel), kept)
		}
	}
	return t
}

func (t *tally) add(o object) {
	t.count++
	if o == (object{}) || len(t.objects) == maxSamples {
		return
	}
	if name := clip(o.String(), maxText); !slices.Contains(t.objects, name) {
		t.objects = append(t.objects, name)
	}
}

func (t *tally) write(log logr.Logger) {
	for _, name := range t.names {
		log = log.WithName(name)
	}
	log.Error(t.err, t.msg, append(t.values, "repeats", t.count, "objects", t.objects)...)
}

// detach returns a short copy of an error, string, number or boolean, and nil
// for anything else. A value that formats itself may be hiding a secret, so its
// contents are not copied.
func detach(v any) any {
	switch v := v.(type) {
	case nil, logr.Marshaler, slog.LogValuer, zapcore.ObjectMarshaler:
		return nil
	case error:
		return errors.New(clip(fmt.Sprint(v), maxText))
	}
	switch rv := reflect.ValueOf(v); {
	case rv.NumMethod() > 0:
	case rv.Kind() == reflect.String:
		return clip(rv.String(), maxLabel)
	case rv.Kind() == reflect.Bool, rv.CanInt(), rv.CanUint(), rv.CanFloat():
		return v
	}
	return nil
}

// clip copies up to limit bytes of s. Even a short s is copied, since it may be
// a slice of a huge string.
func clip(s string, limit int) string {
	if len(s) <= limit {
		return strings.Clone(s)
	}
	end := limit - len("...")
	for end > 0 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + "..."
}

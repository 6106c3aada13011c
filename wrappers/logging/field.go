package logging

import (
	"fmt"
	"log/slog"
	"reflect"
	"slices"

	"github.com/go-logr/logr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// A field is a key and what is needed of its value, read once. It refers to
// nothing that the caller can change.
type field struct {
	key    string
	text   string // the value as it is compared
	plain  any    // the value if a count may show it: a string, number or boolean
	object object // the object that the value names, if any
	// namesKind says that the key is a kind and the value an object of it, as in "Cluster", klog.KObj(cluster).
	namesKind bool
}

// fieldsOf reads a list of keys and values, malformed or not.
func fieldsOf(values []any) []field {
	fields := make([]field, 0, len(values)/2)
	for pair := range slices.Chunk(values, 2) {
		fields = append(fields, newField(pair[0], pair[len(pair)-1]))
	}
	return fields
}

// snapshot returns the same keys, with a field in place of each value.
func snapshot(values []any) []any {
	copies := make([]any, 0, len(values))
	for _, f := range fieldsOf(values) {
		copies = append(copies, f.key, f)
	}
	return copies
}

func newField(key, value any) (f field) {
	if earlier, ok := value.(field); ok {
		return earlier
	}
	// A method may panic, as on a nil pointer. The wrapped sink reports that.
	defer func() {
		if r := recover(); r != nil {
			f.text = fmt.Sprint("panic: ", r)
		}
	}()
	f.key = textOf(key)
	f.text, f.object = textOf(value), objectIn(value)
	f.namesKind = startsInUpperCase(f.key) && isReference(value)
	switch value.(type) {
	case logr.Marshaler, slog.LogValuer, zapcore.ObjectMarshaler: // it may be hiding a secret
	case error:
		f.plain = fmt.Sprint(value)
	case string, bool, int, int32, int64, uint, uint32, uint64, float64:
		f.plain = value
	}
	return f
}

// textOf returns a text that differs for values that a log would show differently.
func textOf(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case kubernetesObject:
		return fmt.Sprintf("%T %s", v, objectIn(v))
	case logr.Marshaler:
		value = v.MarshalLog()
	case slog.LogValuer, []slog.Attr:
		return slog.AnyValue(v).Resolve().String()
	case error:
		return fmt.Sprintf("%+v", v)
	}
	buf, err := zapcore.NewJSONEncoder(zapcore.EncoderConfig{}).EncodeEntry(zapcore.Entry{}, []zap.Field{zap.Any("", value)})
	if err != nil {
		return err.Error()
	}
	defer buf.Free()
	return buf.String()
}

// canDefer reports whether list alternates between string keys and values that
// will read the same later.
func canDefer(list []any) bool {
	for i := 0; i+1 < len(list); i += 2 {
		if _, ok := list[i].(string); !ok || holdsReference(reflect.ValueOf(list[i+1])) {
			return false
		}
	}
	return len(list)%2 == 0
}

func holdsReference(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Pointer, reflect.Map, reflect.Slice, reflect.Func, reflect.Chan, reflect.UnsafePointer, reflect.Interface, reflect.Array:
		return true // an interface or an array may hold one of the others
	case reflect.Struct:
		for i := range v.NumField() {
			if holdsReference(v.Field(i)) {
				return true
			}
		}
	}
	return false
}

package logging

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"go.uber.org/zap/zapcore"
)

// A cause identifies a line and its repeats. It is a digest, so it depends on
// every byte of a huge error and keeps none.
type cause [sha256.Size]byte

// maxNesting bounds the walk through a value, and so ends a cycle.
const maxNesting = 24

// causeOf returns the cause of l and the object to name as a sample of it, or
// false if l holds something that cannot be compared.
func causeOf(l line) (c cause, sample object, ok bool) {
	if !arePairs(l.values) {
		return cause{}, object{}, false
	}
	// A value whose method panics is left for the wrapped sink to report.
	defer func() {
		if recover() != nil {
			ok = false
		}
	}()

	d := description{about: l.objects(), buf: make([]byte, 0, 512)}
	if len(d.about) > 0 {
		sample = d.about[0]
	}
	for _, step := range l.from.steps() {
		if step.name != "" {
			d.text(step.name)
		}
	}
	d.literal(l.severity.String())
	d.text(l.msg)
	d.value(l.err, 0)
	for key, value := range l.fields() {
		d.literal(key)
		if name, ok := value.(string); ok && strings.HasPrefix(key, "controller") {
			d.literal(name) // even when the object is named after its controller
		} else {
			d.value(value, 0)
		}
	}
	return sha256.Sum256(d.buf), sample, !d.opaque
}

// A description spells out what any sink might print of a line, so that equal
// descriptions mean equal causes.
type description struct {
	about  []object
	buf    []byte
	opaque bool // something could not be described
}

func (d *description) text(s string)    { d.buf = appendMasked(d.buf, s, d.about...) }
func (d *description) literal(s string) { d.buf = append(appendEscaped(d.buf, s), endMark...) }

// value describes v by the method that sinks print it with, or else by its parts.
func (d *description) value(v any, nesting int) {
	if d.opaque = d.opaque || nesting > maxNesting; d.opaque {
		return
	}
	rv := reflect.ValueOf(v)
	if v == nil || rv.Kind() == reflect.Pointer && rv.IsNil() {
		d.buf = append(d.buf, nilMark...)
		return
	}
	if meta, ok := v.(named); ok && meta.GetName() != "" && slices.Contains(d.about, object{meta.GetNamespace(), meta.GetName()}) {
		d.literal(rv.Type().String())
		return
	}
	switch v := v.(type) {
	case samples:
		d.opaque = true // a count from another wrapper, which must not be counted in turn
	case []byte:
		d.text(string(v))
	case slog.Attr:
		d.literal(v.Key)
		d.value(v.Value, nesting+1)
	case slog.Value:
		d.value(v.Any(), nesting+1)
	case error:
		// Sinks disagree on whether an error's text or its structure comes first.
		d.text(fmt.Sprintf("%+v", v))
		d.structured(v, nesting)
	case fmt.Stringer:
		if !d.structured(v, nesting) {
			d.text(v.String())
			if nesting > 0 {
				d.parts(reflect.Indirect(rv), nesting) // JSON ignores String on a nested value
			}
		}
	default:
		if !d.structured(v, nesting) && !d.parts(rv, nesting) {
			d.opaque = true
		}
	}
}

// named is the part of a Kubernetes object that identifies it.
type named interface {
	GetNamespace() string
	GetName() string
}

// structured describes v if it has a method for structured logs.
func (d *description) structured(v any, nesting int) bool {
	switch v := v.(type) {
	case logr.Marshaler:
		d.value(v.MarshalLog(), nesting+1)
	case slog.LogValuer:
		d.value(v.LogValue(), nesting+1)
	case zapcore.ObjectMarshaler:
		enc := zapcore.NewMapObjectEncoder()
		d.value(v.MarshalLogObject(enc), nesting+1)
		d.value(enc.Fields, nesting+1)
	default:
		return false
	}
	return true
}

// parts describes the exported parts of v, and reports whether those were all.
// The others are not read, because a lock may be guarding them.
func (d *description) parts(v reflect.Value, nesting int) (complete bool) {
	complete = true
	d.buf = append(d.buf, openMark...)
	switch v.Kind() {
	case reflect.String:
		d.text(v.String())
	case reflect.Pointer:
		d.value(v.Elem().Interface(), nesting+1)
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			d.value(v.Index(i).Interface(), nesting+1)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Type().Field(i); field.IsExported() {
				d.literal(field.Name)
				d.value(v.Field(i).Interface(), nesting+1)
			} else {
				complete = false
			}
		}
	case reflect.Map:
		d.entries(v, nesting)
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		complete = false
	default:
		d.literal(fmt.Sprintf("%#v", v))
	}
	d.buf = append(d.buf, closeMark...)
	return complete
}

// entries describes a map, in an order that does not depend on iteration.
func (d *description) entries(m reflect.Value, nesting int) {
	start := len(d.buf)
	entries := make([]string, 0, m.Len())
	for key, value := range m.Seq2() {
		d.value(key.Interface(), nesting+1)
		d.value(value.Interface(), nesting+1)
		entries = append(entries, string(d.buf[start:]))
		d.buf = d.buf[:start]
	}
	slices.Sort(entries)
	for _, entry := range entries {
		d.buf = append(d.buf, entry...)
	}
}

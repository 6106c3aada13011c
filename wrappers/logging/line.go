package logging

import (
	"cmp"
	"fmt"
	"iter"
	"log/slog"
	"reflect"
	"slices"
	"strings"
)

// A line is an error on its way to the log. It refers to the caller's values,
// so it must not outlive the call.
type line struct {
	from     *sink
	err      error
	msg      string
	values   []any
	severity slog.Level // above slog.LevelError
}

// allValues returns the logger's keys and values, and then the line's own.
func (l line) allValues() []any {
	var all []any
	for _, step := range l.from.steps() {
		all = append(all, step.values...)
	}
	return append(all, l.values...)
}

// fields yields the fields that may say why the error happened. It leaves out the
// ids that differ on every attempt, and the keys given to WithObjectFields.
func (l line) fields() iter.Seq2[string, any] {
	all := l.allValues()
	return func(yield func(string, any) bool) {
		for key, value := range pairs(all) {
			if isAttemptID(key) || slices.Contains(l.from.objectKeys, key) {
				continue
			}
			if !yield(key, value) {
				return
			}
		}
	}
}

func isAttemptID(key string) bool {
	for _, of := range []string{"reconcile", "request", "trace", "span"} {
		if rest, ok := strings.CutPrefix(key, of); ok {
			return strings.EqualFold(strings.TrimLeft(rest, "_-"), "id")
		}
	}
	return false
}

// An object is the subject of a reconcile. The zero value is none.
type object struct{ namespace, name string }

// object finds the object as controller-runtime attaches it: a namespace and a
// name together, and then a reconcileID. With no such id it is the first pair. Any
// other "name" is that of something else, such as the pod or a missing secret.
func (l line) object() object {
	var first, last object
	for _, step := range l.from.steps() {
		var o object
		var hasNamespace, hasName bool
		for key, value := range pairs(step.values) {
			switch key {
			case "namespace":
				o.namespace, hasNamespace = value.(string)
			case "name":
				o.name, hasName = value.(string)
			case "reconcileID":
				if hasName {
					return o
				}
				return last
			}
		}
		if hasName {
			last = o
		}
		if hasNamespace && hasName {
			first = cmp.Or(first, o)
		}
	}
	return first
}

// objects returns all that the line is about: the reconciled object if there is
// one, and then those in the fields named to WithObjectFields.
func (l line) objects() []object {
	var all []object
	add := func(o object) {
		if o != (object{}) {
			all = append(all, o)
		}
	}
	add(l.object())
	if len(l.from.objectKeys) == 0 {
		return all
	}
	for key, value := range pairs(l.allValues()) {
		if slices.Contains(l.from.objectKeys, key) {
			add(objectIn(value))
		}
	}
	return all
}

// objectIn reads a Kubernetes object, or a "name" or "namespace/name" in a string
// or a Stringer, as klog.KObj and types.NamespacedName are. Any other value gives none.
func objectIn(value any) object {
	rv := reflect.ValueOf(value)
	if rv.Kind() == reflect.Pointer && rv.IsNil() {
		return object{}
	}
	var text string
	switch v := value.(type) {
	case named:
		return object{v.GetNamespace(), v.GetName()}
	case fmt.Stringer:
		text = v.String()
	case string:
		text = v
	}
	namespace, name, namespaced := strings.Cut(text, "/")
	if !namespaced {
		return object{name: text}
	}
	return object{namespace, name}
}

func (o object) String() string {
	if o.namespace == "" {
		return o.name
	}
	return o.namespace + "/" + o.name
}

// arePairs reports whether list alternates between string keys and values.
func arePairs(list []any) bool {
	for i := 0; i < len(list); i += 2 {
		if _, ok := list[i].(string); !ok {
			return false
		}
	}
	return len(list)%2 == 0
}

// pairs yields the keys and values of a list that satisfies arePairs.
func pairs(list []any) iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		for i := 0; i < len(list); i += 2 {
			if !yield(list[i].(string), list[i+1]) {
				return
			}
		}
	}
}

package logging

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"unicode"
	"unicode/utf8"

	"k8s.io/client-go/tools/cache"
)

// An object is the subject of a reconcile. The zero value is none.
type object = cache.ObjectName

type kubernetesObject interface {
	GetNamespace() string
	GetName() string
}

// reconciledObject finds the object among a logger's fields. controller-runtime
// attaches a field that is called after its controllerKind, a namespace and a name,
// and then a reconcileID. Cluster API leaves out the namespace and the name. With no
// such id it is the first namespace and name. Any other "name" is that of something
// else, such as the operator's pod or a missing secret.
func reconciledObject(attached []field) object {
	var first, latest object
	var kind string
	hasNamespace := false
	for _, f := range attached {
		switch f.key {
		case "namespace":
			latest.Namespace, hasNamespace = f.text, true
		case "name":
			latest.Name = f.text
		case "reconcileID":
			return latest
		case "controllerKind":
			kind = f.text
		case kind:
			if f.namesKind {
				return f.object
			}
		}
		if hasNamespace && latest.Name != "" {
			first = cmp.Or(first, latest)
		}
	}
	return first
}

func startsInUpperCase(key string) bool {
	first, _ := utf8.DecodeRuneInString(key)
	return unicode.IsUpper(first)
}

// isReference reports whether a value is a Kubernetes object, or is nothing but a name and a
// namespace, as klog.KObj and types.NamespacedName are.
func isReference(value any) bool {
	switch value.(type) {
	case kubernetesObject:
		return true
	case fmt.Stringer:
		v := reflect.ValueOf(value)
		if v.Kind() != reflect.Struct || v.NumField() != 2 {
			return false
		}
		return v.FieldByName("Name").IsValid() && v.FieldByName("Namespace").IsValid()
	}
	return false
}

// objectIn reads a Kubernetes object, or a "name" or "namespace/name" in a string
// or a Stringer, as klog.KObj and types.NamespacedName are. Any other value gives none.
func objectIn(value any) object {
	var text string
	switch v := value.(type) {
	case kubernetesObject:
		return object{Namespace: v.GetNamespace(), Name: v.GetName()}
	case fmt.Stringer:
		text = v.String()
	case string:
		text = v
	}
	if namespace, name, ok := strings.Cut(text, "/"); ok {
		return object{Namespace: namespace, Name: name}
	}
	return object{Name: text}
}

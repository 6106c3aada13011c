package logging

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A line is an error on its way to the log.
type line struct {
	names   []string
	msg     string
	err     field
	fields  []field  // those that may say why it happened
	objects []object // all that it is about
	sample  object   // the one that a count names
}

func newLine(s *sink, err error, msg string, values []any) line {
	attached := fieldsOf(s.allValues())
	l := line{names: s.names, msg: msg, err: newField("error", err), sample: reconciledObject(attached)}
	l.err.text += " " + fmt.Sprint(err) // sinks disagree on whether to show an error's structure or its text
	l.objects = []object{l.sample}
	for i, f := range append(attached, fieldsOf(values)...) {
		// An object on the logger is what the work is about. One on the line may be why it failed.
		isSubject := f.namesKind && i < len(attached)
		if isSubject || slices.Contains(s.objectKeys, f.key) {
			l.objects = append(l.objects, f.object)
			l.sample = cmp.Or(l.sample, f.object)
		} else if !attemptID.MatchString(f.key) {
			l.fields = append(l.fields, f)
		}
	}
	return l
}

// attemptID matches the key of an id that differs on every attempt.
var attemptID = regexp.MustCompile(`^(reconcile|request|trace|span)[_-]*(?i:id)$`)

// A cause identifies a line and its repeats. It is a hash, so it depends on
// every byte of a huge error and keeps none.
type cause [sha256.Size]byte

func (l line) cause() cause {
	buf := make([]byte, 0, 512)
	add := func(text string) { buf = append(append(buf, text...), 0) }
	for _, name := range l.names {
		add(mask(name, l.objects))
	}
	add(mask(l.msg, l.objects))
	add(mask(l.err.text, l.objects))
	for _, f := range l.fields {
		add(f.key)
		if strings.HasPrefix(f.key, "controller") {
			add(f.text) // even when the object is named after its controller
		} else {
			add(mask(f.text, l.objects))
		}
	}
	return sha256.Sum256(buf)
}

package logging

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
)

const (
	maxSamples = 3
	maxText    = 512 // bytes of each text that a count keeps
)

// A count is the line that will report the repeats of one cause. It holds short
// copies from the first of them.
type count struct {
	names   []string
	msg     string
	err     error
	values  []any
	repeats int
	objects samples
	windows int // how many it has waited to be written
}

// samples names a few of the objects that were counted.
type samples []string

// isCount reports whether values are those of a count. One from another
// wrapper must not be counted in turn.
func isCount(values []any) bool {
	return slices.ContainsFunc(values, func(v any) bool { _, ok := v.(samples); return ok })
}

func newCount(c cause, l line) *count {
	n := &count{objects: samples{}}
	// The cause is in the message because zap samples lines by message, and would
	// drop some when many counts are written together.
	n.msg = fmt.Sprintf("%s (repeated, cause %x)", clip(l.msg), c[:4])
	if text, ok := l.err.plain.(string); ok {
		n.err = errors.New(clip(text))
	}
	for _, name := range l.names {
		n.names = append(n.names, clip(name))
	}
	for _, f := range l.fields {
		if f.key == "name" && f.text == l.sample.Name || f.key == "namespace" && f.text == l.sample.Namespace {
			continue
		}
		if text, ok := f.plain.(string); ok {
			f.plain = clip(text)
		}
		if f.plain != nil {
			n.values = append(n.values, clip(f.key), f.plain)
		}
	}
	return n
}

func (n *count) add(o object) {
	n.repeats++
	if o.Name == "" || len(n.objects) == maxSamples {
		return
	}
	if name := clip(o.String()); !slices.Contains(n.objects, name) {
		n.objects = append(n.objects, name)
	}
}

func (n *count) write(log logr.Logger) {
	for _, name := range n.names {
		log = log.WithName(name)
	}
	log.Error(n.err, n.msg, append(n.values, "repeats", n.repeats, "objects", n.objects)...)
}

// clip copies up to maxText bytes of s. Even a short s is copied, since it may be
// a slice of a huge string.
func clip(s string) string {
	if len(s) <= maxText {
		return strings.Clone(s)
	}
	return strings.ToValidUTF8(s[:maxText-len("...")], "") + "..."
}

package breaker

import (
	"cmp"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
)

// The comment on [Classify] states these limits.
const (
	maxTreeErrors    = 10_000   // which also ends a cycle
	maxPrintedErrors = 256      // under an error whose message is asked for
	maxPrintedBytes  = 64 << 20 // wrappers may copy their cause's message on each call
	maxReadBytes     = 512 << 10
)

// A finding is what one error, with everything under it, was found to hold.
type finding struct {
	local      bool // a RefusedError
	kubernetes bool // an API server's own refusal
	remote     bool // any other upstream's refusal
	mixed      bool
	hint       time.Duration

	// text is the error's message. unread is the same, with a placeholder for each
	// part that has been classified already. Reading is put off until the top of a
	// chain of wrappers, so that a message is read once and in its context.
	text, unread string
}

func (f *finding) fromServer() bool { return f.remote || f.kubernetes }
func (f *finding) throttled() bool  { return f.fromServer() || f.local }

// markRead notes that nothing in the error's message is left to read.
func (f *finding) markRead() {
	f.unread = causePlaceholder
	if f.throttled() && !f.remote {
		f.unread = refusalPlaceholder
	}
}

func (f *finding) add(g finding) {
	f.local = f.local || g.local
	f.kubernetes = f.kubernetes || g.kubernetes
	f.remote = f.remote || g.remote
	f.mixed = f.mixed || g.mixed
}

// A treeWalk is one pass over an error tree, from the leaves up: only after
// seeing all that is under an error is it safe to ask for its message.
type treeWalk struct {
	Classifier
	visited, printedBytes, readBytes int
}

func (w *treeWalk) visit(err error) finding {
	w.visited++
	v := reflect.ValueOf(err)
	if v.Kind() == reflect.Pointer && v.IsNil() {
		return finding{}
	}
	visitedBefore := w.visited
	var members []finding
	for _, member := range unwrapAll(err) {
		if w.visited >= maxTreeErrors {
			break
		}
		if member != nil {
			members = append(members, w.visit(member))
		}
	}
	whole := w.visited < maxTreeErrors

	var text string
	if whole && w.visited-visitedBefore <= maxPrintedErrors && w.printedBytes < maxPrintedBytes {
		text = orZero(err.Error)
		w.printedBytes += len(text)
	}
	f := w.combine(text, members)
	f.mixed = f.mixed || !whole
	if v.Kind() == reflect.Slice && len(members) > 1 {
		f.markRead() // a list has no words of its own, and may reword its members'
	}
	w.inspect(&f, err)
	if w.Match != nil && whole && !f.local && !strings.Contains(text, refusedPrefix) {
		if s := w.Match(err); s.Throttled {
			f.add(finding{local: s.Local, kubernetes: s.Kubernetes, mixed: s.Mixed})
			f.remote = f.remote || !f.local && !f.kubernetes
			f.hint = cmp.Or(max(s.RetryAfter, 0), f.hint)
			if s.Local || s.Kubernetes {
				f.markRead()
			}
		}
	}
	return f
}

// endsRetries matches what aws-sdk-go-v2 joins to a call's error to say why it did
// not try again. That is a remark on the failure, and not a second one.
var endsRetries = regexp.MustCompile(`^(failed to get rate limit token, )?retry quota exceeded, \d+ available, \d+ requested$`)

// combine makes the finding for an error from its message and its members.
func (w *treeWalk) combine(text string, members []finding) finding {
	if len(members) == 0 {
		return finding{text: text, unread: text}
	}
	if f := members[0]; len(members) == 1 && f.text != "" {
		// A cause that its wrapper put in quotes would pass for a user's value.
		if i := strings.LastIndex(text, f.text); i >= 0 && missingQuote(text[:i]) == "" {
			f.text, f.unread = text, text[:i]+f.unread+text[i+len(f.text):]
			return f
		}
	}

	f := finding{text: text}
	var own strings.Builder
	ordinary, causal := false, true
	for i := range members {
		m := &members[i]
		w.read(m)
		f.add(*m)
		f.hint = max(f.hint, m.hint)
		ordinary = ordinary || !m.throttled() && !endsRetries.MatchString(m.text)

		before, _, found := strings.Cut(text[:min(len(text), clipBytes+len(m.text))], m.text)
		found = found && m.text != ""
		if found {
			own.WriteString(before)
			own.WriteString(m.unread)
			text = text[len(before)+len(m.text):]
		}
		// A colon after a member introduces its cause, not another failure.
		causal = causal && (i == 0 || found && strings.HasPrefix(before, ":"))
	}
	f.unread = own.String() + text
	f.mixed = f.mixed || ordinary && !causal
	return f
}

// mayRead counts text against the limit on reading, and reports whether it is within it.
func (w *treeWalk) mayRead(text string) bool {
	w.readBytes += min(len(text), 2*clipBytes)
	return w.readBytes <= maxReadBytes
}

// read classifies what is still unread of f's message.
func (w *treeWalk) read(f *finding) {
	if f.text != "" && w.mayRead(f.text) {
		said := readText(clipText(f.unread))
		f.add(said)
		f.remote = f.remote || !f.kubernetes && w.matchesPattern(f.text)
		f.hint = cmp.Or(f.hint, said.hint)
	}
	if !f.fromServer() {
		f.hint = 0
	}
	f.markRead()
}

func (c Classifier) matchesPattern(text string) bool {
	text = flattenedRefusal.ReplaceAllString(clipText(text), "")
	return text != "" && slices.ContainsFunc(c.Patterns, func(p *regexp.Regexp) bool {
		return p != nil && p.MatchString(text)
	})
}

// unwrapAll returns the errors directly under err, by any of the conventions.
func unwrapAll(err error) []error {
	switch e := err.(type) {
	case interface{ Unwrap() []error }:
		return orZero(e.Unwrap)
	case interface{ Errors() []error }: // Kubernetes
		return orZero(e.Errors)
	case interface{ WrappedErrors() []error }: // HashiCorp
		return orZero(e.WrappedErrors)
	case interface{ Unwrap() error }:
		return []error{orZero(e.Unwrap)}
	case interface{ Cause() error }:
		return []error{orZero(e.Cause)}
	}
	// docker's list is a slice with no method to get at its members.
	if v, list := reflect.ValueOf(err), reflect.TypeFor[[]error](); v.CanConvert(list) {
		members, _ := reflect.TypeAssert[[]error](v.Convert(list))
		return members
	}
	return nil
}

// orZero calls a method of someone else's error. Many panic on a value that is
// only half filled in, and that must not take a controller down.
func orZero[T any](method func() T) T {
	defer func() { _ = recover() }()
	return method()
}

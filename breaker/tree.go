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
	maxTreeErrors    = 10_000
	maxPrintedErrors = 256      // under an error whose message is asked for
	maxPrintedBytes  = 64 << 20 // wrappers may copy their cause's message on each call
	maxReadBytes     = 2 << 20
)

// A finding is what one error, with everything under it, was found to hold.
type finding struct {
	kubernetes bool // an API server's own refusal
	remote     bool // any other upstream's refusal
	local      bool // a RefusedError
	mixed      bool
	otherCode  bool // a code that explains a 429, which a wrapper may hold
	upstream   string
	hint       time.Duration

	// text is the error's message. unread is the same, with a mark in place of
	// each part that has been judged already. Reading is put off until the top of
	// a chain of wrappers, so that a message is read once and in its context.
	text, unread string
}

func (f *finding) sent() bool      { return f.remote || f.kubernetes }
func (f *finding) throttled() bool { return f.sent() || f.local }

// mark returns what stands for the error's message once it has been judged.
func (f *finding) mark() string {
	if f.throttled() && !f.remote {
		return refusalMark
	}
	return judgedMark
}

func (f *finding) add(g finding) {
	f.remote = f.remote || g.remote
	f.local = f.local || g.local
	f.kubernetes = f.kubernetes || g.kubernetes
	f.mixed = f.mixed || g.mixed
	f.otherCode = f.otherCode || g.otherCode
	f.upstream = cmp.Or(f.upstream, g.upstream)
	f.hint = max(f.hint, g.hint)
}

// A treeWalk is one pass over an error tree, from the leaves up: only after
// seeing all that is under an error is it safe to ask for its message.
type treeWalk struct {
	Classifier
	visited      int
	cuts         int // branches left unvisited, for a cycle or for the limit
	printedBytes int
	readBytes    int
	ancestors    map[error]bool // only pointers: other errors may not be hashable
}

func (w *treeWalk) visit(err error) finding {
	w.visited++
	v := reflect.ValueOf(err)
	isPointer := v.Kind() == reflect.Pointer
	if err == nil || isPointer && v.IsNil() {
		return finding{}
	}
	if isPointer {
		if w.ancestors[err] {
			w.cuts++
			return finding{}
		}
		w.ancestors[err] = true
		defer delete(w.ancestors, err)
	}

	visited, cuts := w.visited, w.cuts
	var room [1]finding
	members, partial := room[:0], false
	for _, member := range unwrapAll(err) {
		if partial = w.visited >= maxTreeErrors; partial {
			w.cuts++
			break
		}
		if member != nil {
			members = append(members, w.visit(member))
		}
	}
	whole := w.cuts == cuts

	var text string
	if whole && w.visited-visited <= maxPrintedErrors && w.printedBytes < maxPrintedBytes {
		text = orZero(err.Error)
		w.printedBytes += len(text)
	}
	f := w.combine(text, members)
	f.mixed = f.mixed || partial
	if v.Kind() == reflect.Slice && len(members) > 1 {
		// A list has no words of its own, and may reword its members'.
		f.unread = f.mark()
	}
	f.inspect(err)
	if w.Match != nil && whole && !f.local && !strings.Contains(text, refusedPrefix) {
		if s := w.Match(err); s.Throttled {
			f.add(finding{remote: !s.Local && !s.Kubernetes && !f.kubernetes, kubernetes: s.Kubernetes, local: s.Local, mixed: s.Mixed, upstream: s.Upstream})
			f.hint = cmp.Or(max(s.RetryAfter, 0), f.hint)
			if s.Local {
				f.unread = refusalMark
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
		if i := strings.LastIndex(text, f.text); i >= 0 && countQuotes(text[:i])%2 == 0 {
			if f.unread == f.text {
				f.unread = text
			} else {
				f.unread = text[:i] + f.unread + text[i+len(f.text):]
			}
			f.text = text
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

// read judges what is still unread of f's message.
func (w *treeWalk) read(f *finding) {
	if f.text != "" && w.readBytes < maxReadBytes {
		w.readBytes += min(len(f.text), 2*clipBytes)
		text, upstream, local := cutRefusals(clipText(f.unread))
		remote, kubernetes, hint := readText(text)
		f.add(finding{remote: remote, kubernetes: kubernetes, local: local, upstream: upstream})
		f.remote = f.remote || !f.kubernetes && w.matchesPattern(f.text)
		f.hint = cmp.Or(f.hint, hint)
	}
	if !f.sent() {
		f.hint = 0
	}
	f.unread = f.mark()
}

func (c Classifier) matchesPattern(text string) bool {
	if len(c.Patterns) == 0 {
		return false
	}
	text, _, _ = cutRefusals(clipText(text))
	text = strings.ReplaceAll(text, refusalMark, "")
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

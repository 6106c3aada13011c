package logging

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzErrorText(f *testing.F) {
	f.Add(`get "ns/a-1": a-10 is not ready`, "ns", "a-1")
	f.Add("read tcp [::1]:50000->[::1]:443: reset", "", "")
	f.Add("request id: 0123456789, request id: malformed", "request", "r")
	f.Add("\x00o \x00; é\xff", "\x00", "o")
	f.Fuzz(func(t *testing.T, text, namespace, name string) {
		masked := string(appendMasked(nil, text, object{namespace, name}))
		if !unmasks(strings.TrimSuffix(masked, endMark), text, namespace, name) {
			t.Errorf("%q became %q, which lost more than names and ids", text, masked)
		}
		short := clip(text, 16)
		if len(short) > 16 || utf8.ValidString(text) && !utf8.ValidString(short) {
			t.Errorf("%q was clipped to %q", text, short)
		}
	})
}

var anyID = regexp.MustCompile(`^[\w-]{1,128}|^`)

// unmasks reports whether text can be had from masked by putting back one of
// the names for each object mark, and an id with a digit for each attempt mark.
func unmasks(masked, text string, names ...string) bool {
	seen := map[[2]int]bool{}
	var from func(m, i int) bool
	from = func(m, i int) bool {
		if m == len(masked) || seen[[2]int{m, i}] {
			return m == len(masked) && i == len(text)
		}
		seen[[2]int{m, i}] = true
		width, choices := 2, names
		switch rest := masked[m:]; {
		case strings.HasPrefix(rest, nameMark), strings.HasPrefix(rest, namespaceMark):
		case strings.HasPrefix(rest, attemptMark):
			port := text[i : i+span(text[i:], isDigit)]
			choices = []string{port}
			if id := anyID.FindString(text[i:]); strings.ContainsAny(id, "0123456789") {
				choices = append(choices, id)
			}
		case strings.HasPrefix(rest, "\x00\x00"):
			choices = []string{"\x00"}
		default:
			width, choices = 1, []string{strings.TrimPrefix(rest[:1], "\x00")}
		}
		for _, c := range choices {
			if c != "" && strings.HasPrefix(text[i:], c) && from(m+width, i+len(c)) {
				return true
			}
		}
		return false
	}
	return from(0, 0)
}

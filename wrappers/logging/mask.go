package logging

import (
	"regexp"
	"strings"
)

// Marks give a description its structure. No text can pass for one, because its
// own NUL bytes are doubled.
const (
	nameMark      = "\x00o"
	namespaceMark = "\x00s"
	attemptMark   = "\x00a"
	nilMark       = "\x00n"
	endMark       = "\x00;"
	openMark      = "\x00("
	closeMark     = "\x00)"
)

var (
	requestID     = regexp.MustCompile(`^((?i:request[ _-]?id)["':= ]{1,4})([\w-]{8,128})`)
	remoteAddress = regexp.MustCompile(`^->(\d{1,3}(\.\d{1,3}){3}|\[[\w:.%]{2,64}\]):\d`)
)

// appendMasked appends text, with marks in place of the words that say which
// object or which attempt failed and not why.
func appendMasked(dst []byte, text string, about ...object) []byte {
	copied := 0
	for i := 0; i < len(text); {
		if from, to, mark := incidental(text, i, about); mark != "" {
			dst = append(appendEscaped(dst, text[copied:from]), mark...)
			copied, i = to, to
		} else {
			i += max(1, span(text[i:], inWord))
		}
	}
	return append(appendEscaped(dst, text[copied:]), endMark...)
}

// incidental returns the range to mask, if one is introduced at text[i].
func incidental(text string, i int, about []object) (from, to int, mark string) {
	rest := text[i:]
	// The longest wins, since a Machine's name begins with that of its Cluster.
	var name, namespace int
	for _, o := range about {
		name = max(name, leadingWord(rest, o.name))
		namespace = max(namespace, leadingWord(rest, o.namespace))
	}
	switch {
	case namespace > name:
		return i, i + namespace, namespaceMark
	case name > 0:
		return i, i + name, nameMark
	}
	switch rest[0] {
	case ':': // Package net writes "local:port->remote:port".
		if n := span(rest[1:], isDigit); n > 0 && strings.HasPrefix(rest[1+n:], "->") && remoteAddress.MatchString(rest[1+n:]) {
			return i + 1, i + 1 + n, attemptMark
		}
	case 'r', 'R': // An id has a digit, which "request id: malformed" has not.
		if !strings.HasPrefix(rest[1:], "equest") {
			break
		}
		if m := requestID.FindStringSubmatch(rest); m != nil && strings.ContainsAny(m[2], "0123456789") {
			return i + len(m[1]), i + len(m[0]), attemptMark
		}
	}
	return 0, 0, ""
}

// leadingWord returns the length of word if text starts with it and not with a
// longer one, and otherwise zero.
func leadingWord(text, word string) int {
	if rest, ok := strings.CutPrefix(text, word); !ok || rest != "" && inWord(rest[0]) {
		return 0
	}
	return len(word)
}

// span returns how many leading bytes of text satisfy is.
func span(text string, is func(byte) bool) int {
	n := 0
	for n < len(text) && is(text[n]) {
		n++
	}
	return n
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func inWord(c byte) bool {
	return isDigit(c) || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c >= 0x80
}

func appendEscaped(dst []byte, text string) []byte {
	return append(dst, strings.ReplaceAll(text, "\x00", "\x00\x00")...)
}

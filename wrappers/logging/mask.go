package logging

import (
	"regexp"
	"strings"
	"unicode"
)

var (
	// An id has a digit, which "request id: malformed" has not.
	requestID = regexp.MustCompile(`(equest[ _-]?(?i:id)["':= ]{1,4})[\w-]*\d[\w-]*`)
	// Package net writes "local:port->remote:port".
	localPort = regexp.MustCompile(`:\d+(->(\d+(\.\d+){3}|\[[\w:.%]+\]):\d)`)
)

// mask hides the parts of text that say which object or which attempt failed,
// and not why.
func mask(text string, objects []object) string {
	// The checks spare most texts the cost of a regular expression.
	if strings.Contains(text, "equest") {
		text = requestID.ReplaceAllString(text, "$1")
	}
	if strings.Contains(text, "->") {
		text = localPort.ReplaceAllString(text, "$1")
	}
	var masked strings.Builder
	for text != "" {
		// The longest wins, since a Machine's name begins with that of its Cluster.
		var name, namespace int
		for _, o := range objects {
			name = max(name, leadingWord(text, o.Name))
			namespace = max(namespace, leadingWord(text, o.Namespace))
		}
		n := max(name, namespace)
		switch {
		case namespace > name:
			masked.WriteString("\x00namespace")
		case name > 0:
			masked.WriteString("\x00name")
		default:
			n = max(1, wordLength(text))
			masked.WriteString(text[:n])
		}
		text = text[n:]
	}
	return masked.String()
}

// leadingWord returns the length of word if text starts with it and not with a
// longer one, and otherwise zero.
func leadingWord(text, word string) int {
	if rest, ok := strings.CutPrefix(text, word); !ok || wordLength(rest) > 0 {
		return 0
	}
	return len(word)
}

// wordLength returns how many bytes of letters and digits text starts with.
func wordLength(text string) int {
	rest := strings.TrimLeftFunc(text, func(c rune) bool { return unicode.IsLetter(c) || unicode.IsDigit(c) })
	return len(text) - len(rest)
}

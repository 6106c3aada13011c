package breaker

import (
	"slices"
	"strings"
)

// A phrase is a pattern over the words of a statement. It is written as terms
// with spaces between them:
//
//	a|b   one of these words, with no punctuation before it
//	a|b?  the same, or nothing
//	!a|b  none of these words comes next in the clause
//	:     punctuation may come before the next word
//	~     up to 4 words of the same clause
//	~~    up to 24 words and any punctuation
//	^ $   the start and the end of a clause
//
// Skips are bounded, so matching a statement takes time linear in its length.
type phrase []phraseTerm

type phraseTerm struct {
	op    string // "" for a plain word
	words []string
}

const (
	nearWords = 4
	farWords  = 24
)

func parsePhrase(pattern string) phrase {
	var p phrase
	for field := range strings.FieldsSeq(pattern) {
		words := strings.Trim(field, "!?:~^$")
		p = append(p, phraseTerm{op: strings.Replace(field, words, "", 1), words: strings.Split(words, "|")})
	}
	return p
}

// match matches p from word i on, and returns the index after its last word.
// loose allows punctuation before word i.
func (p phrase) match(s statement, i int, loose bool) (end int, ok bool) {
	if len(p) == 0 {
		return i, true
	}
	term, rest := p[0], p[1:]
	reachable := i < len(s) && (loose || s[i].before == spaceGap)
	listed := reachable && slices.Contains(term.words, s[i].text)
	switch term.op {
	case ":":
		return rest.match(s, i, true)
	case "^":
		ok = i < len(s) && s.startsClause(i)
	case "$":
		ok = s.endsClause(i - 1)
	case "!":
		ok = !listed
	case "~", "~~":
		far, limit := term.op == "~~", nearWords
		if far {
			limit = farWords
		}
		for j := i; j < len(s) && j <= i+limit && (far || s[j].before == spaceGap); j++ {
			if end, ok := rest.match(s, j, far); ok {
				return end, true
			}
		}
	default:
		if listed {
			if end, ok := rest.match(s, i+1, false); ok {
				return end, true
			}
		}
		ok = term.op == "?"
	}
	if !ok {
		return 0, false
	}
	return rest.match(s, i, loose)
}

// A phrasebook gives phrases a meaning. It is keyed by their first words, so a
// word that starts no phrase costs one lookup.
type phrasebook[T comparable] map[string][]phraseEntry[T]

type phraseEntry[T comparable] struct {
	phrase
	meaning T
}

// newPhrasebook takes patterns that begin with a plain word, or with ^ and one.
func newPhrasebook[T comparable](patterns map[T][]string) phrasebook[T] {
	book := phrasebook[T]{}
	for meaning, list := range patterns {
		for _, pattern := range list {
			p := parsePhrase(pattern)
			first := slices.IndexFunc(p, func(t phraseTerm) bool { return t.op == "" })
			for _, word := range p[first].words {
				book[word] = append(book[word], phraseEntry[T]{p, meaning})
			}
		}
	}
	return book
}

// find calls found for each phrase in s, with the index after its last word.
func (b phrasebook[T]) find(s statement, found func(meaning T, end int)) {
	for i, w := range s {
		for _, e := range b[w.text] {
			if end, ok := e.match(s, i, true); ok {
				found(e.meaning, end)
			}
		}
	}
}

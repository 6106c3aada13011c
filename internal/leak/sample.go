package leak

import (
	"context"
	"math/rand/v2"
	"slices"
	"weak"
)

// sampled is the context of a reconcile that is in the sample. Every context that is derived
// from it keeps it in memory.
type sampled struct {
	context.Context
	watch     *watch
	key       uint64 // a hash
	weight    int    // the number of reconciles that it stands for
	cancelled bool   // whether cancel-context ends it
}

// An entry follows the context of one finished reconcile, and keeps nothing alive.
type entry struct {
	context weak.Pointer[sampled]
	// control became garbage when the reconcile ended. Until it has been collected, a context that
	// is still there may only be waiting for the collector too.
	control weak.Pointer[control]
	key     uint64
	weight  int
	counted bool // whether a census has found it alive
}

// control has a pointer because the runtime frees small objects without one only in batches.
type control struct{ _ *control }

func newEntry(s *sampled) entry {
	return entry{context: weak.Make(s), control: weak.Make(new(control)), key: s.key, weight: s.weight}
}

func (e entry) outlived() bool { return e.control.Value() == nil && e.context.Value() != nil }

// A sample holds the entries whose contexts were in memory when it was last swept.
type sample []entry

// live estimates the number of contexts that have outlived their reconciles.
func (s sample) live() (n int) {
	for _, e := range s {
		if e.outlived() {
			n += e.weight
		}
	}
	return n
}

// sweep drops the contexts that are gone, and returns how many of them a census had counted.
func (s *sample) sweep() (freed int) {
	*s = slices.DeleteFunc(*s, func(e entry) bool {
		if e.context.Value() != nil {
			return false
		}
		if e.counted {
			freed += e.weight
		}
		return true
	})
	return freed
}

// thin drops entries at random, so that each that is left stands for at least weight reconciles.
func (s *sample) thin(weight int) {
	*s = slices.DeleteFunc(*s, func(e entry) bool { return rand.IntN(weight) >= e.weight })
	for i := range *s {
		(*s)[i].weight = max((*s)[i].weight, weight)
	}
}

// A census is a count of the contexts that have outlived their reconciles.
type census struct {
	live    int
	surplus int // how many of them are not the only one of their key; too low if the sample is thin
}

// count takes a census, and marks the entries that are in it.
func (s sample) count() (c census) {
	seen := map[uint64]bool{}
	for i, e := range s {
		if !e.outlived() {
			continue
		}
		s[i].counted = true
		c.live += e.weight
		if seen[e.key] {
			c.surplus += e.weight
		}
		seen[e.key] = true
	}
	return c
}

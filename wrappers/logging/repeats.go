package logging

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
)

const (
	// maxCauses bounds memory. An error that finds no room is written.
	maxCauses = 512

	// When more causes than countsPerWindow keep repeating, their counts are put
	// off to keep to that average, but by no more than maxWindows.
	countsPerWindow = 3
	maxWindows      = 5
)

// repeats remembers recent causes and counts the lines that repeat them.
type repeats struct {
	log    logr.Logger // where counts go
	window time.Duration

	mu       sync.Mutex
	lastSeen map[cause]time.Time
	counts   map[cause]*count // not yet written; each cause is also in lastSeen
	ticking  bool             // a tick is scheduled or running; true whenever there is a count
}

func newRepeats(log logr.Logger, window time.Duration) *repeats {
	if window <= 0 {
		window = defaults.LogRepeatWindow
	}
	return &repeats{log: log, window: window, lastSeen: map[cause]time.Time{}, counts: map[cause]*count{}}
}

// add reports whether l was counted as a repeat. If not, the caller writes it.
func (r *repeats) add(l line) bool {
	c := l.cause()
	r.mu.Lock()
	defer r.mu.Unlock()

	now := time.Now()
	if r.counts[c] == nil {
		if r.isQuiet(c, now) {
			r.remember(c, now)
			return false
		}
		r.counts[c] = newCount(c, l)
	}
	r.lastSeen[c] = now
	r.counts[c].add(l.sample)
	if !r.ticking {
		r.ticking = true
		time.AfterFunc(r.window, r.tick)
	}
	return true
}

func (r *repeats) isQuiet(c cause, now time.Time) bool {
	return now.Sub(r.lastSeen[c]) >= r.window
}

// remember notes a cause that is written in full. With no room left, it forgets
// those that have no count, so that one-off errors cannot crowd out those that repeat.
func (r *repeats) remember(c cause, now time.Time) {
	if len(r.lastSeen) == maxCauses {
		maps.DeleteFunc(r.lastSeen, func(c cause, _ time.Time) bool { return r.counts[c] == nil })
	}
	if len(r.lastSeen) < maxCauses {
		r.lastSeen[c] = now
	}
}

// tick writes the counts that are due. The next is scheduled only afterwards,
// so that a blocked log holds one goroutine and not one for each window.
func (r *repeats) tick() {
	for _, n := range r.takeDue() {
		n.write(r.log)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.ticking = len(r.counts) > 0
	if r.ticking {
		time.AfterFunc(r.window, r.tick)
	}
}

// takeDue removes and returns the counts to write now, sorted by message.
func (r *repeats) takeDue() []*count {
	r.mu.Lock()
	defer r.mu.Unlock()

	now := time.Now()
	wait := min((len(r.counts)+countsPerWindow-1)/countsPerWindow, maxWindows)
	var due []*count
	for c, n := range r.counts {
		n.windows++
		if n.windows >= wait || r.isQuiet(c, now) {
			due = append(due, n)
			delete(r.counts, c)
		}
	}
	slices.SortFunc(due, func(a, b *count) int { return strings.Compare(a.msg, b.msg) })
	return due
}

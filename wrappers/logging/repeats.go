package logging

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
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

	mu      sync.Mutex
	causes  map[cause]*recent
	opened  uint64 // tallies so far
	ticking bool   // a tick is scheduled or running; true whenever there is a tally
}

// recent is a cause that has been written.
type recent struct {
	lastSeen time.Time
	tally    *tally // nil if there is no repeat to report
}

func newRepeats(log logr.Logger, window time.Duration) *repeats {
	return &repeats{log: log, window: window, causes: map[cause]*recent{}}
}

// absorb reports whether l was counted as a repeat. If not, the caller writes it.
func (r *repeats) absorb(l line) bool {
	if r == nil {
		return false
	}
	c, o, ok := causeOf(l)
	if !ok {
		return false
	}
	// A tally is made only when needed, and outside the lock: that calls the
	// methods of the user's values, which may log.
	repeat, needsTally := r.count(c, o, nil)
	if needsTally {
		repeat, _ = r.count(c, o, newTally(c, l, o))
	}
	return repeat
}

// count notes an occurrence of c, and reports whether it is a repeat. The first
// repeat since a report is counted in fresh; without one, count asks for it.
func (r *repeats) count(c cause, o object, fresh *tally) (repeat, needsTally bool) {
	r.mu.Lock()
	defer r.mu.Unlock()

	now := time.Now()
	seen := r.causes[c]
	if seen == nil || seen.tally == nil && r.quiet(seen, now) {
		if r.makeRoom(now) {
			r.causes[c] = &recent{lastSeen: now}
		}
		return false, false
	}
	if seen.tally == nil {
		if fresh == nil {
			return true, true
		}
		r.opened++
		seen.tally, fresh.order = fresh, r.opened
	}
	seen.lastSeen = now
	seen.tally.add(o)
	if !r.ticking {
		r.ticking = true
		time.AfterFunc(r.window, r.tick)
	}
	return true, false
}

func (r *repeats) quiet(seen *recent, now time.Time) bool {
	return now.Sub(seen.lastSeen) >= r.window
}

// makeRoom forgets the causes that have gone quiet, and then if need be the
// stalest, so that one-off errors cannot crowd out a storm. It spares any cause
// with repeats to report, and says whether there is room.
func (r *repeats) makeRoom(now time.Time) bool {
	var stalest *recent
	var stalestCause cause
	for c, seen := range r.causes {
		switch {
		case seen.tally != nil:
		case r.quiet(seen, now):
			delete(r.causes, c)
		case stalest == nil || seen.lastSeen.Before(stalest.lastSeen):
			stalest, stalestCause = seen, c
		}
	}
	if len(r.causes) == maxCauses && stalest != nil {
		delete(r.causes, stalestCause)
	}
	return len(r.causes) < maxCauses
}

// tick writes the counts that are due. The next is scheduled only afterwards,
// so that a blocked log holds one goroutine and not one for each window.
func (r *repeats) tick() {
	for _, t := range r.takeDue() {
		t.write(r.log)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ticking = len(r.pending()) > 0; r.ticking {
		time.AfterFunc(r.window, r.tick)
	}
}

// takeDue removes and returns the tallies to write now, oldest first.
func (r *repeats) takeDue() []*tally {
	r.mu.Lock()
	defer r.mu.Unlock()

	now := time.Now()
	pending := r.pending()
	wait := min((len(pending)+countsPerWindow-1)/countsPerWindow, maxWindows)
	var due []*tally
	for _, seen := range pending {
		if seen.tally.windows++; seen.tally.windows >= wait || r.quiet(seen, now) {
			due = append(due, seen.tally)
			seen.tally = nil
		}
	}
	slices.SortFunc(due, func(a, b *tally) int { return cmp.Compare(a.order, b.order) })
	return due
}

// pending returns the causes with repeats to report.
func (r *repeats) pending() []*recent {
	var pending []*recent
	for _, seen := range r.causes {
		if seen.tally != nil {
			pending = append(pending, seen)
		}
	}
	return pending
}

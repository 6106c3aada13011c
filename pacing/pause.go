package pacing

import "time"

// Pause keeps the starts in one pool of workers a gap apart, and makes each worker rest for that
// gap after an item. The zero value lets all work through.
type Pause struct {
	// Gap may be changed at any time, and then applies to the waits under way.
	Gap time.Duration

	started  time.Time
	finished []time.Time // when each idle worker ended its last item, oldest first
}

// Claim takes the worker that has been idle the longest, and returns when it ended its last item.
func (p *Pause) Claim() (idleSince time.Time) {
	if len(p.finished) > 0 {
		idleSince, p.finished = p.finished[0], p.finished[1:]
	}
	return idleSince
}

// ReadyAt returns when a worker that has been idle since the given time may start an item.
func (p *Pause) ReadyAt(idleSince time.Time) time.Time {
	if p.Gap <= 0 {
		return time.Time{}
	}
	if idleSince.After(p.started) {
		return idleSince.Add(p.Gap)
	}
	return p.started.Add(p.Gap)
}

// Take records the start of an item.
func (p *Pause) Take(now time.Time) { p.started = now }

// Finish records the end of an item.
func (p *Pause) Finish(now time.Time) {
	if p.Gap > 0 {
		p.finished = append(p.finished, now)
	}
}

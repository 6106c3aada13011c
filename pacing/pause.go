package pacing

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

// Pause keeps the starts in one pool of workers a gap apart, and makes each
// worker rest for that gap after an item.
type Pause struct {
	// Gap may be changed at any time, and then applies to rests under way.
	Gap time.Duration

	started  time.Time
	finished []time.Time // of the workers that may still be resting, oldest first
}

// ReadyAt returns when one of the idle workers may start an item. The time may
// be in the past.
func (p *Pause) ReadyAt(idle int) time.Time {
	if p.Gap <= 0 {
		return time.Time{}
	}
	since := p.started
	if i := len(p.finished) - max(idle, 1); i >= 0 {
		since = times.Later(since, p.finished[i])
	}
	return since.Add(p.Gap)
}

// Take records the start of an item.
func (p *Pause) Take(now time.Time) {
	p.started = now
}

// Rest records the end of an item.
func (p *Pause) Rest(now time.Time) {
	for len(p.finished) > 0 && now.Sub(p.finished[0]) >= p.Gap {
		p.finished = p.finished[1:]
	}
	if p.Gap > 0 {
		p.finished = append(p.finished, now)
	}
}

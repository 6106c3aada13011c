package engine

import "time"

const (
	// sweepInterval is how often upstreams are looked at while any has something to forget.
	sweepInterval = 10 * time.Second
	// keySweeps is how many of those pass between two looks at the waiting keys.
	keySweeps = 6
)

// janitor forgets what has gone out of date, so that Status and the metrics need change
// nothing. Its timer is set only while something is left to forget.
type janitor struct {
	armed  bool
	sweeps int
}

func (e *Engine) needSweep() {
	if !e.janitor.armed {
		e.janitor.armed = true
		time.AfterFunc(sweepInterval, e.sweep)
	}
}

func (e *Engine) sweep() {
	now := e.lock()
	defer e.unlock()
	e.janitor.armed = false
	e.janitor.sweeps++
	more := e.expireOrphans()
	for _, h := range e.hosts {
		more = h.expire(now) || more
	}
	for _, c := range e.controllers {
		more = c.expire(now, e.janitor.sweeps%keySweeps == 0) || more
	}
	if more {
		e.needSweep()
	}
	e.dispatch(now)
}

package engine

import (
	"slices"
	"time"
)

// An orphan is a call with no reconcile's context that was refused or held back. Some clients drop the context,
// so a reconcile that then returns a refusal which no guard saw is taken to have made it.
type orphan struct {
	host       *host
	at         time.Time
	refused    bool // or else it was held back
	retryAfter time.Duration
}

func (e *Engine) addOrphan(o orphan) {
	const most = 256
	if e.running == 0 {
		e.orphans = nil
		return
	}
	if len(e.orphans) == most {
		e.orphans = slices.Delete(e.orphans, 0, 1)
	}
	e.orphans = append(e.orphans, o)
}

// adoptOrphan removes and returns the latest orphan that can explain an attempt's error.
func (a *Attempt) adoptOrphan(refused bool) (orphan, bool) {
	e := a.c.e
	for i, o := range slices.Backward(e.orphans) {
		if o.at.Before(a.started) {
			break
		}
		if o.refused == refused && a.mayHaveCalled(o.host) {
			e.orphans = slices.Delete(e.orphans, i, i+1)
			return o, true
		}
	}
	return orphan{}, false
}

func (a *Attempt) mayHaveCalled(h *host) bool { return a.named == "" || a.named == h.name }

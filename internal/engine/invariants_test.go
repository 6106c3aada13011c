package engine

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/holdqueue"
	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// probeLifetime is how long a probe that has not reported keeps the next away.
const probeLifetime = 30 * time.Second

// check returns the invariants that are broken. Every goroutine has to be blocked.
func (w *world) check() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.e.lock()
	defer w.e.unlock()
	return errors.Join(w.checkKeys(), w.checkSlots(), w.checkPermits(), w.checkProbes(now), w.checkSchedule(now))
}

// checkKeys checks that a key which is owed a run is in exactly one place.
func (w *world) checkKeys() error {
	for i, q := range w.queues {
		running := 0
		for key := range keysEach {
			id := keyID{i, key}
			n, workers := q.keys.Get(key), w.jobsOf(id)
			state := holdqueue.Released
			if n != nil {
				state = n.State()
			}
			switch {
			case workers > 1 || (workers == 1) != (state == holdqueue.Running):
				return fmt.Errorf("key %v has %d workers in state %d", id, workers, state)
			case n != nil && state == holdqueue.Released:
				return fmt.Errorf("key %v is in no line of its queue", id)
			case n == nil && w.owed[id] && q.stage == serving:
				return fmt.Errorf("key %v is lost", id)
			}
			running += workers
		}
		if q.running != running {
			return fmt.Errorf("queue %d counts %d running keys of %d", i, q.running, running)
		}
	}
	return nil
}

// checkSlots checks that the slots are held by the running work, and by nothing else.
func (w *world) checkSlots() error {
	listed, counted := 0, 0
	for a := w.e.running.oldest; a != nil; a = a.newer {
		listed++
		if a.phase == ended || !slices.ContainsFunc(w.jobs, func(j *job) bool { return scopeOf(j.ctx, w.e).attempt == a }) {
			return errors.New("a slot is held by no work")
		}
	}
	for _, c := range w.e.controllers {
		counted += c.running
	}
	limit := w.e.Settings().MaxConcurrent
	if jobs := len(w.jobs); listed != jobs || counted != jobs || w.e.running.count != jobs || limit > 0 && jobs > limit {
		return fmt.Errorf("%d jobs under a cap of %d, with %d, %d and %d slots", jobs, limit, listed, counted, w.e.running.count)
	}
	return nil
}

// checkPermits checks that an upstream counts as open just the permits of attempts that have not
// ended. One that is closed twice or never would make the two differ. It also checks what keeps
// each host in the table.
func (w *world) checkPermits() error {
	for _, h := range w.e.hosts {
		open := reflect.ValueOf(h.Upstream).Elem().FieldByName("whole").FieldByName("permits").Int()
		if int(open) != len(h.holdings) || slices.ContainsFunc(h.holdings, func(p *holding) bool { return p.attempt.phase == ended }) {
			return fmt.Errorf("%s has %d open permits for %d holdings, or one has outlived its attempt", h.name, open, len(h.holdings))
		}
		users := len(h.holdings) + len(h.calls.list)
		for _, c := range w.e.controllers {
			if c.home == h {
				users++
			}
		}
		for _, g := range w.gates() {
			for n := range g.keys.All() {
				if n.Place().Line.host == h {
					users++
				}
			}
		}
		if h.users != users {
			return fmt.Errorf("%s counts %d users of %d", h.name, h.users, users)
		}
	}
	return nil
}

// checkProbes checks that the calls under way which began since an open upstream last refused
// one belong to a single permit.
func (w *world) checkProbes(now time.Time) error {
	probes := map[*host]*holding{}
	for _, c := range w.calls {
		h, a := c.host, c.permit.attempt
		since := times.Later(h.since, w.refusedAt[h].Add(claimTime))
		if h.state != upstream.Open || !c.ticket.Started().After(since) || a.phase == ended || now.Sub(a.started) >= probeLifetime {
			continue
		}
		if p := probes[h]; p != nil && p != c.permit {
			return fmt.Errorf("%s has two probes out", h.name)
		}
		probes[h] = c.permit
	}
	return nil
}

// checkSchedule checks that nothing which could start has been left waiting.
func (w *world) checkSchedule(now time.Time) error {
	e := w.e
	if a := e.alarms.First(); a != nil && (!a.at.After(now) || !a.at.Equal(e.wake)) {
		return fmt.Errorf("at %v the first alarm is for %v, and the timer for %v", now, a.at, e.wake)
	}
	for i, q := range w.queues {
		if q.keys.Waiting() > 0 && q.vacant > 0 && !e.full() && q.alarm.at.IsZero() {
			return fmt.Errorf("queue %d has keys and idle workers, and no alarm", i)
		}
	}
	return nil
}

// checkEmpty checks that an engine whose work has long ended keeps nothing of it.
func (w *world) checkEmpty() error {
	e := w.e
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, h := range e.hosts {
		if !h.HasCeiling() || h.users+len(h.suspended) > 0 {
			return fmt.Errorf("%s is kept, with %d users and %d suspended lines", h.name, h.users, len(h.suspended))
		}
	}
	if len(e.controllers)+len(e.orphans.list)+e.alarms.Len()+e.ready.Len() > 0 || e.janitor.armed {
		return fmt.Errorf("%d controllers, %d orphans, %d alarms and %d gates are kept; the janitor is armed: %t",
			len(e.controllers), len(e.orphans.list), e.alarms.Len(), e.ready.Len(), e.janitor.armed)
	}
	return nil
}

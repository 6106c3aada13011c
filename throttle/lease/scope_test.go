package lease

import (
	"errors"
	"strings"
	"testing"
	"time"
)

var errTenMinutes = errors.New("429 Too Many Requests, retry after 600s")

// refuseFirstTenant refuses every key that add makes.
func refuseFirstTenant(key int) error {
	if key < tenantSize {
		return errTenMinutes
	}
	return nil
}

// callsAtOnce gives the replica keys of a tenant that is served, and returns how many of
// them are called within two seconds.
func (r *replica) callsAtOnce(keys int) (called int) {
	last := tenantSize + r.added
	for range keys {
		r.added++
		r.queue.Add(tenantSize + r.added)
	}
	time.Sleep(2 * time.Second)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range r.keys {
		if key > last {
			called++
		}
	}
	return called
}

func TestANarrowHoldIsNotWritten(t *testing.T) {
	for name, refusedKeys := range map[string]int{"one key": 1, "one tenant": 20} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, func(f *fleet) {
				f.answers(refuseFirstTenant)
				r, other := f.start(false), f.start(false)
				// With no guard, other tenants' calls are seen only once something has been refused.
				r.add(1)
				r.callsAtOnce(5)
				r.add(refusedKeys - 1)
				time.Sleep(5 * time.Second)
				f.between("refusals", int(r.Status().Upstreams[0].Refusals), 1, refusedKeys)
				f.between("calls by the other replica", other.callsAtOnce(5), 5, 5)
				f.between("calls by another tenant", r.callsAtOnce(5), 5, 5)
				f.between("writes", f.writes(), 0, 0)
			})
		})
	}
}

func TestSeveralKeysRetryAfterHoldsTheOthersUntilItIsLifted(t *testing.T) {
	for name, lift := range map[string]func(*replica){
		"by a witness": func(r *replica) { r.callsAtOnce(1) },
		"by Reset":     func(r *replica) { r.Reset("default") },
	} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, func(f *fleet) {
				f.answers(refuseFirstTenant)
				r, other, follower := f.start(false), f.start(false), f.start(true)
				r.add(20)
				time.Sleep(5 * time.Second)
				f.between("open records", strings.Count(f.stored(), `"open":true`), 1, 1)
				f.between("calls by the others during the hold", other.callsAtOnce(5)+follower.callsAtOnce(5), 0, 0)

				f.answers(func(int) error { return nil })
				lift(r)
				time.Sleep(5 * time.Second)
				f.between("open records after the lift", strings.Count(f.stored(), `"open":true`), 0, 0)
				f.between("calls by the others after the lift", len(other.calls())+len(follower.calls()), 10, 10)
				f.between("calls by a replica that starts later", f.start(false).callsAtOnce(5), 5, 5)
			})
		})
	}
}

func TestAVersion1RecordOpensTheBreakerForEveryTenant(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.store(fixture(t))
		r := f.start(false)
		f.between("calls during its hold", r.callsAtOnce(5), 0, 0)
		time.Sleep(2 * time.Minute)
		f.between("calls after it", len(r.calls()), 5, 5)
	})
}

package upstream

import (
	"slices"
	"time"
)

// Release gives a turn to each parked key that can have one now. It returns when to call it again.
func (u *Upstream) Release(now time.Time) (again time.Time) {
	again = Never
	for i := 0; i < len(u.lanes); i++ {
		lane := u.lanes[i]
		if lane.Busy {
			continue
		}
		k, at := u.next(now, lane)
		if k == nil {
			again = Earlier(again, at)
			continue
		}
		u.lanes = append(slices.Delete(u.lanes, i, i+1), lane)
		u.release(now, lane, k)
		i-- // the next lane has moved into this place
	}
	return again
}

func (u *Upstream) release(now time.Time, lane *Lane, k *Key) {
	id := k.line.Tenant
	u.Unpark(k)
	u.clock++
	for _, fresh := range []bool{true, false} {
		if l := lane.lines[lineID{id, fresh}]; l != nil {
			l.due, l.turn = now, u.clock
			l.set().fix(l)
		}
	}
	k.Release(now)
}

// next returns the lane's key that may start now, or else when to look again. That is the key that
// has waited longest, of the tenant whose turn it is, except that a probe is a fresh key.
func (u *Upstream) next(now time.Time, lane *Lane) (*Key, time.Time) {
	fresh, freshAt := u.nextLine(now, &lane.fresh, u.fresh+u.Polling)
	refused, refusedAt := u.nextLine(now, &lane.refused, 0)
	switch {
	case fresh == nil && refused == nil:
		return nil, Earlier(freshAt, refusedAt)
	case fresh == nil:
		return refused.keys.first(), now
	case refused == nil || u.probing(fresh.Tenant):
	case fresh.Tenant == refused.Tenant && refused.keys.first().before(fresh.keys.first()),
		fresh.Tenant != refused.Tenant && refused.before(fresh):
		return refused.keys.first(), now
	}
	return u.nextFresh(now, lane, fresh), now
}

func (u *Upstream) probing(id Tenant) bool { return u.scope.open() || u.scopeOf(id).open() }

// nextFresh picks among the fresh keys. Bad keys arrive together, so after a cooldown has begun they
// go in random order. The first choice for a probe is the newest, or a healthy key that arrives
// behind many bad ones would wait for minutes.
func (u *Upstream) nextFresh(now time.Time, lane *Lane, l *line) *Key {
	if k := lane.newest; k != nil && u.probing(k.line.Tenant) && !u.lineAt(now, k.line).After(now) {
		return k
	}
	if other := lane.fresh.draw(u.shuffles, u.random); !u.lineAt(now, other).After(now) {
		l = other
	}
	if k := l.keys.draw(u.shuffles+u.tenants[l.Tenant].shuffles, u.random); k.priority == l.keys.first().priority {
		return k
	}
	return l.keys.first()
}

// nextLine returns the first of the lines that may start a key now, or else when to look again.
func (u *Upstream) nextLine(now time.Time, set *sorted[*line], freshKeys int) (*line, time.Time) {
	for set.Len() > 0 {
		l := set.first()
		if l.due.After(now) {
			return nil, l.due
		}
		if at := u.lineAt(now, l); at.After(now) {
			l.due = recheck(now, at)
			set.fix(l)
			continue
		}
		at := u.scope.ask(now, freshKeys)
		if !l.lane.Calls {
			at = Later(at, u.startAnyAt(now))
		}
		if at = Later(at, u.heldUntil()); at.After(now) {
			return nil, recheck(now, at)
		}
		return l, now
	}
	return nil, Never
}

// lineAt returns when a line's tenant may start a key, as far as its own limits go.
func (u *Upstream) lineAt(now time.Time, l *line) time.Time {
	t, freshKeys := u.tenants[l.Tenant], 0
	if l.fresh {
		freshKeys = t.fresh + u.Polling
	}
	at := Later(t.scope.ask(now, freshKeys), u.quotaAt(now, l.Tenant, u.config.Reserve, u.spending[l.quotaID()]))
	if l.lane.Calls {
		return at
	}
	return Later(at, u.ceilingOf(now, l.Name).starts.ReadyAt(now))
}

// recheck returns when to work out a wait again, since a learned rate climbs in the meantime.
func recheck(now, at time.Time) time.Time {
	const soonest, parts = 250 * time.Millisecond, 8
	if at.Equal(Never) {
		return Never
	}
	return Earlier(at, now.Add(max(soonest, at.Sub(now)/parts)))
}

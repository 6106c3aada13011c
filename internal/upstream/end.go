package upstream

import "time"

// This file tells the scopes how an attempt went.

// IsProbe reports whether the attempt has been served while a breaker is open.
func (p *Permit) IsProbe() bool {
	return p.wasServed() && p.u.openScope(p.who.tenant(p.use)) != nil
}

func (p *Permit) wasServed() bool { return p.served > 0 && !p.failing && p.state != rides }

// EndProbe closes the breaker for an attempt that was served, and then goes on with other work.
func (p *Permit) EndProbe(now time.Time) {
	if !p.ended && p.IsProbe() {
		p.u.serve(now, p.who.tenant(p.use), p.turn)
	}
}

// End tells the upstream whether it served the attempt. Where no guard sees the calls, an attempt that
// completed counts as served. End reports whether the attempt gave its turn back unused.
func (p *Permit) End(now time.Time, completed bool) (unused bool) {
	unused = p.report(now, completed)
	p.ended = true
	p.u.permits--
	if p.early {
		p.u.early--
	}
	p.setLending(false)
	p.stopSpending()
	p.endStart()
	return unused
}

func (p *Permit) report(now time.Time, completed bool) (unused bool) {
	u := p.u
	switch {
	case p.wasServed():
		p.reportServed(now)
	case p.takeRiderRefusal(): // which the reconciler has swallowed
		p.refuse(now, 0)
	case p.hadRiders(p.turn.at) && !p.failing:
		u.serve(now, p.taken, p.turn)
	case p.who.unseen() && completed && !p.failing:
		if p.state == noTurn {
			p.turn = p.who.unseenTurn()
		}
		u.meter.add(now, now, false)
		u.serve(now, p.who.tenant(p.use), p.turn)
	case p.state == hasTurn:
		p.giveBack()
		if p.calls == 0 {
			p.unspace(now)
			return true
		}
	}
	return false
}

func (p *Permit) reportServed(now time.Time) {
	u, id := p.u, p.who.tenant(p.use)
	if id != p.taken {
		u.tenants[p.taken].giveBack(p.turn)
	}
	if !p.refused && !p.who.Outside {
		u.usual.add(now, p.calls, p.counted)
	}
	t := p.turn
	if p.refused && !p.IsProbe() {
		t = turn{} // a retry is served because it has waited, so it counts towards the rate and shows no false alarm
	}
	u.serve(now, id, t)
}

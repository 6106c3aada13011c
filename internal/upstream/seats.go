package upstream

// This file has max-in-flight.
//
// Each ticket has a seat while it is in flight. A call of Do, or a reconcile that no guard sees, may have requests
// inside it. It lends its seat to one of them at a time, so the two count once and cannot wait for each other.

type seats struct {
	taken    int
	requests int // HTTP requests in flight, on any seat
	// The tickets in flight that may have work inside them, and the work that is only assumed to be inside one.
	calls, reconciles, assumed int
}

type seat int

const (
	noSeat seat = iota
	ownSeat
	lentSeat    // that of the work around it
	assumedSeat // that of some work which may be around it
)

func (s *seats) free(most int) bool { return most == 0 || s.taken < most }

func (t *Ticket) isHTTP() bool { return t.request != nil && t.request.HTTP }

// mayBeInside reports whether a call whose context says nothing can be part of other work.
// A call of Do is not assumed to be inside another, or all that have no context would share one seat.
func (t *Ticket) mayBeInside(other *Ticket) bool {
	if !t.place.Unsure || other.isHTTP() {
		return false
	}
	return t.isHTTP() || other.request == nil
}

// findSeat returns the seat that the ticket can have now.
func (t *Ticket) findSeat() seat {
	s, most := &t.u.seats, t.u.config.MaxInFlight
	around := t.place.Inside
	lenders := s.reconciles
	if t.isHTTP() {
		lenders += s.calls
	}
	switch {
	case t.isHTTP() && most > 0 && s.requests >= most:
		return noSeat
	case around != nil && around.charged && !around.lent:
		return lentSeat
	case s.free(most):
		return ownSeat
	case t.place.Unsure && s.assumed < lenders:
		return assumedSeat
	}
	return noSeat
}

func (t *Ticket) takeSeat() {
	t.seat = t.findSeat()
	if t.seat == noSeat { // the throttle only observes
		t.seat = ownSeat
	}
	t.countSeat(1)
}

func (t *Ticket) leaveSeat() {
	t.countSeat(-1)
	t.seat = noSeat
}

func (t *Ticket) countSeat(change int) {
	s := &t.u.seats
	switch t.seat {
	case ownSeat:
		s.taken += change
	case lentSeat:
		t.place.Inside.lent = change > 0
	case assumedSeat:
		s.assumed += change
	}
	switch {
	case t.request == nil:
		s.reconciles += change
	case t.isHTTP():
		s.requests += change
	default:
		s.calls += change
	}
}

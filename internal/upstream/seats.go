package upstream

// This file has max-in-flight.
//
// Each ticket has a seat while it is in flight. A call of Do, or a reconcile that no guard sees, may have requests
// inside it, and the two must neither count twice nor wait for each other. It gives up its seat once it is seen
// to have one. A request with no context cannot show where it is, so it may use the seat of any such work.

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
	lenders := s.reconciles
	if t.isHTTP() {
		lenders += s.calls
	}
	switch {
	case t.isHTTP() && most > 0 && s.requests >= most:
		return noSeat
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

func (t *Ticket) countSeat(change int) {
	s := &t.u.seats
	switch t.seat {
	case ownSeat:
		s.taken += change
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

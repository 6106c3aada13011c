package upstream_test

import "testing"

var oneSeat = config{Limits: limits{MaxInFlight: 1}}

func TestWhoGetsASeatWhenTheOnlyOneIsTaken(t *testing.T) {
	inRequest := func(r *rig) *ticket { return r.send("a", get(1), place{}) }
	inDo := func(r *rig) *ticket { return r.send("a", do(), place{}) }
	inReconcile := func(r *rig) *ticket { return r.start(unguarded("a")).Start() }
	apart := func(*ticket) place { return place{} }
	inside := func(t *ticket) place { return place{Inside: t} }
	unsure := func(*ticket) place { return place{Unsure: true} }
	for _, c := range []struct {
		reason string
		taken  func(*rig) *ticket
		call   *request
		place  func(*ticket) place
		gets   bool
	}{
		{"not another request", inRequest, get(2), apart, false},
		{"nor one with no context", inRequest, get(2), unsure, false},
		{"nor one beside a call of Do", inDo, get(2), apart, false},
		{"a request inside that call", inDo, get(2), inside, true},
		{"a call of Do inside it", inDo, do(), inside, true},
		{"a request that may be inside it", inDo, get(2), unsure, true},
		{"not a call of Do with no context, or all would share one seat", inDo, do(), unsure, false},
		{"a request that may be inside a reconcile", inReconcile, get(2), unsure, true},
		{"a call of Do that may be", inReconcile, do(), unsure, true},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, oneSeat)
			taken := c.taken(r)
			in := c.place(taken)
			gets := func() bool { return r.ticketWait(r.ticket("a", c.call, in)) == 0 }
			equal(r, "wait of a key with no guard", r.wait(unguarded("b")), never)
			equal(r, "it gets one", gets(), c.gets)
			equal(r, "wait of a key whose calls wait for themselves", r.wait(keyOf("b")), 0)
			first := r.send("a", c.call, in)
			equal(r, "a second gets one too", gets(), false)
			first.End(true)
			first.End(true)
			equal(r, "it gets one after the first", gets(), c.gets)
			taken.End(true)
			equal(r, "it gets one once that is free", gets(), true)
			inRequest(r)
			equal(r, "it gets one once a request has that", gets(), false)
		})
	}
}

func TestNoMoreRequestsAreInFlightThanSeatsHoweverTheyAreLent(t *testing.T) {
	r := newRig(t, oneSeat)
	around := r.send("a", do(), place{})
	r.send("a", get(1), place{Unsure: true})
	r.ticket("a", get(3), place{}).End(false)
	equal(r, "a request's wait, after another has given up", r.ticketWait(r.ticket("a", get(2), place{Inside: around})), never)
	equal(r, "that of a call of Do", r.ticketWait(r.ticket("a", do(), place{Inside: around})), 0)
}

func TestAReconcileLeavesItsSeatWhenItEndsOrAGuardSeesItsCalls(t *testing.T) {
	r := newRig(t, oneSeat)
	r.start(unguarded("a")).end()
	equal(r, "wait after one has ended", r.wait(unguarded("a")), 0)
	a := r.start(unguarded("a"))
	a.ask(get(1))
	equal(r, "wait of its own request", r.requestWait("a", get(1)), 0)
	equal(r, "it has a ticket", a.Start() != nil, false)
}

func TestRequestsThatWentWhileObservingKeepTheirSeats(t *testing.T) {
	r := newRig(t, oneSeat)
	first := r.send("a", do(), place{})
	r.send("a", do(), place{})
	first.End(true)
	equal(r, "wait", r.requestWait("a", do()), never)
}

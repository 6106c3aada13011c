package upstream_test

import "testing"

func TestARetryAfterOutsideAReconcileHoldsBackOnlyItsRequest(t *testing.T) {
	r := newRig(t, config{})
	r.callOutside(get(1), retryAfter(hour))
	r.callOutside(do(), retryAfter(hour))
	equal(r, "the same request", r.callOutside(get(1), served), heldBack)
	equal(r, "the same once more", r.callOutside(get(1), served), heldBack)
	equal(r, "another", r.callOutside(get(2), served), sent)
	equal(r, "a call of Do", r.callOutside(do(), served), sent)
	r.u.Reset(r.now, false)
	equal(r, "the same after a reset", r.callOutside(get(1), served), sent)
}

func TestWhichRefusalsOutsideAReconcileOpenTheBreaker(t *testing.T) {
	for _, c := range []struct {
		reason string
		call   func(n uint64) *request
		opens  bool
	}{
		{"different requests", get, true},
		{"calls of Do, which cannot be told apart", func(uint64) *request { return do() }, true},
		{"not one request that is made again and again", func(uint64) *request { return get(1) }, false},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			for n := range uint64(5) {
				r.callOutside(c.call(n+1), refused)
			}
			equal(r, "open", r.state() == open, c.opens)
		})
	}
}

func TestOnlyANewRequestOutsideAReconcileBringsTheProbesBack(t *testing.T) {
	r := newRig(t, config{})
	r.callOutside(get(1), refused)
	r.callOutside(get(2), refused)
	r.callOutside(get(2), served)
	r.outage(20*minute, refused)
	r.play("RR..........")
	for r.wait(keyOf("a")) == 0 && r.state() == open {
		r.play("R..........")
	}
	equal(r, "one that was refused before", r.callOutside(get(1), served), heldBack)
	equal(r, "one that has been served since", r.callOutside(get(2), served), sent)
}

func TestCredentialsOutsideAReconcileBackOffApart(t *testing.T) {
	r := newRig(t, config{})
	for n := range uint64(12) {
		bad := get(n + 1)
		bad.Credential = 1
		r.callOutside(getAs(2), served)
		r.callOutside(bad, refused)
	}
	equal(r, "the one that is refused", r.callOutside(getAs(1), served), heldBack)
	equal(r, "the other", r.callOutside(getAs(2), served), sent)
}

func TestACallWithNoContextRidesOnTheTurnOfAReconcile(t *testing.T) {
	probe := func(r *rig) attempt { return r.startInTurn(unguarded("a")) }
	for _, c := range []struct {
		reason string
		before func(*rig)
		call   *request
		rides  bool
	}{
		{"one whose calls no guard sees", func(r *rig) { probe(r) }, get(1), true},
		{"also a call of Do", func(r *rig) { probe(r) }, do(), true},
		{"one that is inside Do", func(r *rig) { probe(r).ask(do()) }, get(1), true},
		{"but not a call of Do", func(r *rig) { probe(r).ask(do()) }, do(), false},
		{"one that has had only a handshake", func(r *rig) { probe(r).call(ping(), served) }, get(1), true},
		{"not one whose requests have their context", func(r *rig) { probe(r).ask(get(2)) }, get(1), false},
		{"nor one whose call of Do is over", func(r *rig) { probe(r).call(do(), served) }, get(1), false},
		{"nor one that was refused", func(r *rig) { probe(r).call(do(), refused) }, get(1), false},
		{"nor one that makes a further call after a refusal", func(r *rig) { probe(r).call(do(), refused).ask(do()) }, get(1), false},
		{"nor one that has ended", func(r *rig) {
			probe(r).End(r.now, false)
			r.start(keyOf("a"))
		}, get(1), false},
		{"nor one that has ended, and then calls Do", func(r *rig) {
			a := r.startInTurn(unguarded("a"))
			a.End(r.now, false)
			a.ask(do())
			r.start(keyOf("a"))
		}, get(1), false},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			r.play("RRRRR")
			c.before(r)
			equal(r, "sent past the open breaker", r.callOutside(c.call, served) == sent, c.rides)
			equal(r, "state before the reconcile has ended", r.state(), open)
		})
	}
}

func TestAReconcileReportsHowItsRiderWent(t *testing.T) {
	for _, c := range []struct {
		reason string
		answer answer
		end    func(attempt)
		closes bool
	}{
		{"it was served, whatever else failed", served, func(a attempt) { a.End(a.r.now, false) }, true},
		{"it was refused, and the reconciler swallowed that", refused, func(a attempt) { a.End(a.r.now, true) }, false},
		{"it was refused, and the reconciler returned that", refused, func(a attempt) {
			a.AdoptRefusal(a.r.now, minute, "429")
			a.end()
			equal(a.r, "backoff", a.r.backoff(a.key), minute)
		}, false},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			r.play("RRRRR..........")
			a := r.startInTurn(unguarded("a"))
			r.callOutside(get(1), c.answer)
			c.end(a)
			equal(r, "closed", r.state() != open, c.closes)
			equal(r, "the cooldown has grown", r.wait(keyOf("a")) > second, !c.closes)
			equal(r, "calls", r.status().Calls, 6)
		})
	}
}

func TestARefusalWithNoContextCountsOnce(t *testing.T) {
	for _, c := range []struct {
		reason string
		run    func(*rig)
	}{
		{"it rode on a reconcile, which returns it", func(r *rig) {
			a := r.start(unguarded("a"))
			r.callOutside(get(1), refused)
			a.AdoptRefusal(r.now, 0, "429")
			a.end()
		}},
		{"it rode on none, and a reconciler returns it", func(r *rig) {
			a := r.start(keyOf("a"))
			r.callOutside(get(1), refused)
			a.AdoptRefusal(r.now, 0, "429")
			a.end()
		}},
		{"it was inside a call of Do, which returns it", func(r *rig) {
			a, q := r.start(keyOf("a")), do()
			a.ask(q)
			q.Sent = r.now
			r.callOutside(get(1), refused)
			a.answer(q, refused)
			a.end()
		}},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			c.run(r)
			equal(r, "refusals", r.status().Refusals, 1)
			equal(r, "further refusals that open it", r.refusalsToTrip(), 4)
		})
	}
}

func TestARidersRefusalIsReportedByOneReconcileOnly(t *testing.T) {
	r := newRig(t, config{})
	one, other := r.start(unguarded("a")), r.start(unguarded("a"))
	r.callOutside(get(1), refused)
	later := r.start(unguarded("a"))
	for _, a := range []attempt{later, one, other} {
		a.End(r.now, true)
		_, wasRefused := a.WasRefused()
		equal(r, "refused", wasRefused, a == one)
	}
}

func TestARiderThatGotNoAnswerShowsNothing(t *testing.T) {
	r := newRig(t, config{})
	r.play("RRRRR")
	a := r.startInTurn(unguarded("a"))
	r.callOutside(get(1), answer{})
	a.End(r.now, false)
	equal(r, "state", r.state(), open)
}

func TestARidersRefusalIsNotLeftForAnotherReconcile(t *testing.T) {
	for _, c := range []struct {
		reason  string
		overlap bool
		result  answer
	}{
		{"the call of Do around it returned it", true, refused},
		{"that call got over it", false, served},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			first, q := r.start(keyOf("a")), do()
			first.ask(q)
			var other attempt
			if c.overlap {
				other = r.start(unguarded("a"))
			}
			r.callOutside(get(1), refused)
			first.answer(q, c.result)
			if !c.overlap {
				other = r.start(unguarded("a"))
			}
			r.callOutside(get(2), served)
			other.end()
			_, wasRefused := other.WasRefused()
			equal(r, "the other was refused", wasRefused, false)
		})
	}
}

func TestCallsThatAreNotRidersAreCountedApart(t *testing.T) {
	r := newRig(t, config{})
	a, q := r.start(keyOf("a")), do()
	a.ask(q)
	q.Sent = r.now
	r.callOutside(do(), served)
	a.answer(q, served)
	equal(r, "calls", r.status().Calls, 2)
}

func TestARefusalThatNoReconcileLentItsTurnToCountsForNone(t *testing.T) {
	r := newRig(t, config{})
	own := get(1)
	notRiding := r.outside(own).call(own, refused)
	a := r.start(unguarded("a"))
	r.callOutside(get(2), served)
	notRiding.EndOutside(r.now, own)
	a.end()
	_, wasRefused := a.WasRefused()
	equal(r, "refused", wasRefused, false)
}

func TestARefusalThatAReconcilerReturnsIsNotLeftForAnother(t *testing.T) {
	r := newRig(t, config{})
	one, other := r.start(unguarded("a")), r.start(unguarded("a"))
	r.callOutside(get(1), refused)
	one.AdoptRefusal(r.now, 0, "429")
	other.end()
	_, wasRefused := other.WasRefused()
	equal(r, "the other was refused", wasRefused, false)
}

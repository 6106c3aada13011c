package upstream_test

import (
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/quota"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// announcing returns an answer for a named quota that gives back one call after each refill.
func announcing(a upstream.Answer, name string, remaining int, refill time.Duration) upstream.Answer {
	a.Request = quota.Request{Method: "GET", Path: "/" + name}
	a.Quota = &quota.Announcement{Resource: name, Remaining: remaining, Reset: time.Hour, Soonest: refill}
	return a
}

func TestAQuotaAndWorkUnderWay(t *testing.T) {
	free := announcing(served, "x", 0, time.Second)
	free.Request = quota.Request{Method: "HEAD", Path: "/x", Cheap: true}
	for _, c := range []struct {
		why         string
		calls       []upstream.Answer
		waits, held bool
	}{
		{why: "it waits in place for a call that is back soon", calls: []upstream.Answer{announcing(served, "x", 0, time.Second)}, waits: true},
		{why: "it keeps no worker for a slow one", calls: []upstream.Answer{announcing(served, "x", 0, time.Minute)}},
		{why: "longer work waits longer", waits: true, calls: []upstream.Answer{
			announcing(served, "x", 2, 5*time.Second), announcing(served, "x", 1, 5*time.Second), announcing(served, "x", 0, 5*time.Second),
		}},
		{why: "a call for another quota in between changes nothing", waits: true,
			calls: []upstream.Answer{announcing(served, "x", 0, time.Second), announcing(served, "y", 9, time.Second)}},
		{why: "work that has spent nothing is held back", calls: []upstream.Answer{free}, waits: true, held: true},
	} {
		r := newRig(config)
		known := announcing(served, "x", 9, time.Second)
		r.run(r.fresh("a"), known)
		p := r.admit(r.fresh("a"))
		for _, a := range c.calls {
			r.send(p, a)
		}
		w := p.Wait(r.now, r.Resource(known.Request), false)
		if w.Until().After(r.now) != c.waits || w.Hold.After(r.now) != c.held {
			t.Errorf("%s: it waits %v, and is held for %v", c.why, r.until(w.Until()), r.until(w.Hold))
		}
	}
}

func TestASpentQuotasRefusalsHoldNoOtherCall(t *testing.T) {
	r := newRig(config)
	answer := announcing(refusedFor(time.Minute), "x", 0, 0)
	var last upstream.Caller
	for range 10 {
		last = r.fresh("a")
		r.run(last, answer)
	}
	spender := r.fresh("a")
	spender.Quota = r.Resource(answer.Request)
	if other := r.wait(r.fresh("a")); other > 0 || r.wait(spender) == 0 || r.wait(last) == 0 {
		t.Errorf("another call waits %v, one for the quota %v, and a refused key %v", other, r.wait(spender), r.wait(last))
	}
	off := config
	off.AdaptiveDisabled = true
	r.Configure(r.now, off)
	if r.wait(spender) > 0 {
		t.Error("the quota is still followed with the adaptive rate off")
	}
}

func TestARequestThatStopsAnnouncingAQuotaIsNotChargedToIt(t *testing.T) {
	r := newRig(config)
	answer := announcing(served, "x", 9, time.Second)
	r.run(r.fresh("a"), answer)
	answer.Quota = nil
	r.run(r.fresh("a"), answer)
	if r.Resource(answer.Request) != nil {
		t.Error("it still is")
	}
}

func TestATokenIsSpentOnlyByACall(t *testing.T) {
	limited := config
	limited.QPS, limited.Burst = 1, 1
	for calls, want := range map[int]time.Duration{0: 0, 1: time.Second - latency} {
		r := newRig(limited)
		r.run(r.fresh("a"), []upstream.Answer{served}[:calls]...)
		if got := r.wait(r.fresh("a")); (got - want).Abs() > latency {
			t.Errorf("after a permit with %d calls, the next waits %v, want %v", calls, got, want)
		}
	}
}

func TestAProbe(t *testing.T) {
	for _, c := range []struct {
		why        string
		then       func(*rig, *upstream.Permit)
		open, next bool // next says that another caller may go within a second
	}{
		{"keeps the others away while it is out", func(*rig, *upstream.Permit) {}, true, false},
		{"makes room if it ends with no call", func(r *rig, p *upstream.Permit) { p.Close(r.now, false) }, true, true},
		{"closes the breaker when it is served, before its work ends", func(r *rig, p *upstream.Permit) { r.send(p, served) }, false, true},
		{"shows nothing if it gets no answer", func(r *rig, p *upstream.Permit) {
			r.send(p, upstream.Answer{})
			p.Close(r.now, false)
		}, true, true},
	} {
		noRate := config
		noRate.AdaptiveDisabled = true
		r := newRig(noRate)
		r.run(upstream.Caller{Unowned: true}, refusedFor(time.Minute))
		c.then(r, r.admit(r.fresh("a")))
		if open, wait := r.State(r.now) == upstream.Open, r.wait(r.fresh("a")); open != c.open || (wait < time.Second) != c.next {
			t.Errorf("%s: open is %t, and the next waits %v", c.why, open, wait)
		}
	}
}

func TestARefusalThatARetryMadeUpForHoldsNoKey(t *testing.T) {
	r := newRig(config)
	c := r.fresh("a")
	p := r.admit(c)
	r.send(p, refusedFor(time.Minute))
	p.Retried()
	if _, alone := r.Key(r.now, c); alone || r.until(r.Wait(r.now, c).Key) > 0 {
		t.Errorf("it waits %v", r.wait(c))
	}
}

func TestWorkThatAQuotaStoppedHalfwayWaitsForAllItsCalls(t *testing.T) {
	r := newRig(config)
	last := announcing(served, "x", 0, time.Minute)
	r.run(r.fresh("a"), last, announcing(refused, "x", 0, time.Minute))
	next := r.fresh("a")
	next.Quota = r.Resource(last.Request)
	if wait := r.wait(next); wait != 2*time.Minute-latency {
		t.Errorf("it waits %v", wait)
	}

	// The queue has to be told if a free call shows that the quota is back.
	free := announcing(served, "x", 50, time.Minute)
	free.Request = quota.Request{Method: "HEAD", Path: "/x", Cheap: true}
	r.Eased()
	r.run(r.fresh("a"), free)
	if eased := r.Eased(); !eased || r.wait(next) > 0 {
		t.Errorf("it waits %v, and the queue is told: %t", r.wait(next), eased)
	}
}

func TestAnUnusedPermitGivesBackItsClaimOnAQuota(t *testing.T) {
	r := newRig(config)
	answer := announcing(served, "x", 1, time.Minute)
	r.run(r.fresh("a"), answer)
	c := r.fresh("a")
	c.Quota = r.Resource(answer.Request)
	p := r.admit(c)
	claimed := r.wait(c)
	p.Close(r.now, false)
	if claimed == 0 || r.wait(c) > 0 {
		t.Errorf("the next waits %v while the last call is claimed, and %v after", claimed, r.wait(c))
	}
}

func TestAWitnessThatMakesNoCallIsNotCounted(t *testing.T) {
	r := newRig(config)
	for r.State(r.now) != upstream.Open {
		r.run(r.fresh("a"), refusedFor(longHold))
	}
	opened := r.now
	for range 10 {
		r.run(r.fresh("b"))
	}
	if took := r.now.Sub(opened); took > time.Second {
		t.Errorf("ten took %v", took)
	}
}

func TestWorkThatMayHaveBeenRefusedDoesNotClearItsKey(t *testing.T) {
	for _, doubted := range []bool{true, false} {
		r := newRig(config)
		c := r.fresh("a")
		r.run(c, refused)
		p := r.admit(c)
		r.send(p, served)
		p.Close(r.now, doubted)
		if suspected := r.Wait(r.now, c).Suspicion > 0; suspected != doubted {
			t.Errorf("doubted is %t, and suspected is %t", doubted, suspected)
		}
	}
}

func TestAProbeHasToGetPastTheCallThatWasRefused(t *testing.T) {
	r := newRig(config)
	// The first call is a ping, which is always served. All of them come before the first refusal.
	var permits []*upstream.Permit
	for range 10 {
		p := r.admit(r.fresh("a"))
		r.send(p, served)
		permits = append(permits, p)
	}
	for _, p := range permits {
		if r.State(r.now) != upstream.Open {
			r.send(p, refused)
		}
		p.Close(r.now, true)
	}
	probe := r.admit(r.fresh("a"))
	r.send(probe, served)
	afterPing := r.State(r.now)
	r.send(probe, served)
	if afterPing != upstream.Open || r.State(r.now) == upstream.Open {
		t.Errorf("it is %s after the ping, and %s after the next call", afterPing, r.State(r.now))
	}
}

func TestAPermitThatWasRefusedIsNotLent(t *testing.T) {
	r := newRig(config)
	p := r.admit(r.fresh("a"))
	before := p.Lendable(0)
	r.send(p, refused)
	if !before || p.Lendable(0) {
		t.Errorf("it can be lent: %t before, and %t after", before, p.Lendable(0))
	}
}

package upstream_test

import (
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/reconcilethrottle/reconcile-throttle/internal/share"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// unowned is a caller whose Retry-After binds the whole upstream at once.
var unowned = upstream.Caller{Unowned: true}

func (r *rig) hears(hold time.Duration, qps float64) {
	r.Adopt(r.now, upstream.News{At: r.now, Open: hold > 0, Plan: share.Plan{Start: r.now.Add(hold), QPS: qps, Climb: time.Minute}})
}

func TestWhatAReplicaHasToTell(t *testing.T) {
	for _, c := range []struct {
		why  string
		play func(*rig)
		want time.Duration // the hold in its news
	}{
		{"nothing, if another has told of the same hold", func(r *rig) {
			r.run(unowned, refusedFor(time.Minute))
			r.hears(time.Minute, 0)
		}, 0},
		{"its own hold, if that is longer", func(r *rig) {
			r.run(unowned, refusedFor(longHold))
			r.hears(time.Minute, 0)
		}, longHold},
		{"a Retry-After for a call from before the shared rate was cut", func(r *rig) {
			p := r.admit(unowned)
			ticket := p.Send(r.now, nil, nil)
			r.now = r.now.Add(latency)
			r.hears(0, 5)
			p.Refused(r.now, ticket, refusedFor(longHold), p.Settle(r.now, ticket, refusedFor(longHold)))
		}, longHold},
	} {
		r := newRig(config)
		c.play(r)
		if got := r.until(r.News().Plan.Start); (got - c.want).Abs() > 2*time.Second {
			t.Errorf("%s: it tells of a hold of %v, want %v", c.why, got, c.want)
		}
	}
}

func TestALiftLeavesAHoldThatTheReplicaFoundItself(t *testing.T) {
	r := newRig(config)
	r.run(unowned, refusedFor(longHold))
	r.hears(longHold, 0)
	r.hears(0, 0)
	if state := r.State(r.now); state != upstream.Open {
		t.Errorf("it is %s", state)
	}
}

// saturate keeps calling an upstream that serves five calls a second, and returns how many it served.
func (r *rig) saturate(d time.Duration) (calls int) {
	limit := rate.NewLimiter(5, 5)
	for end := r.now.Add(d); r.now.Before(end); {
		p, answer := r.admit(r.fresh("a")), refused
		if limit.AllowN(r.now, 1) {
			answer = served
			calls++
		}
		r.send(p, answer)
		p.Close(r.now, false)
	}
	return calls
}

func TestAPlanThatIsTooFastIsRevisedToTheLimit(t *testing.T) {
	r := newRig(config)
	r.hears(0, 8)
	calls := r.saturate(10 * time.Minute)
	if qps := r.News().Plan.QPS; qps < 4 || qps > 6 || calls < 2500 {
		t.Errorf("it tells of %v a second, and %d of 3000 calls were served", qps, calls)
	}
}

func TestAnUnusedPermitGivesBackItsToken(t *testing.T) {
	for name, limit := range map[string]func(*rig){
		"of a shared rate":  func(r *rig) { r.hears(0, 1) },
		"of a learned rate": func(r *rig) { r.saturate(time.Minute) },
	} {
		r := newRig(config)
		limit(r)
		r.run(r.fresh("a"))
		if wait := r.wait(r.fresh("a")); wait > latency || r.QPS(r.now) == 0 {
			t.Errorf("%s: the next waits %v, at %v a second", name, wait, r.QPS(r.now))
		}
	}
}

func TestAnotherReplicasPlanReplacesTheLearnedRate(t *testing.T) {
	r := newRig(config)
	r.saturate(time.Minute)
	r.hears(0, 50)
	if qps := r.QPS(r.now); qps < 45 {
		t.Errorf("the rate is %v", qps)
	}
}

func TestAnOutageLeavesTheSharedRateThatWasReached(t *testing.T) {
	r := newRig(config)
	r.hears(0, 1)
	for r.QPS(r.now) < 5 {
		r.run(r.fresh("a"), served)
	}
	// One call from before the outage is answered only after the first refusal.
	late := r.admit(r.fresh("a"))
	ticket := late.Send(r.now, nil, nil)
	r.run(r.fresh("a"), refused)
	late.Settle(r.now, ticket, served)
	late.Close(r.now, false)
	for range 10 {
		r.run(r.fresh("a"), refused)
	}
	if qps := r.News().Plan.QPS; qps < 5 {
		t.Errorf("it tells of %.2f a second, where 5 were served", qps)
	}
}

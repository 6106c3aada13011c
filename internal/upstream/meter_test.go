package upstream_test

import (
	"strings"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
)

// serveThenRefuse has calls served a gap apart, and then one refused.
func (r *rig) serveThenRefuse(calls int, gap time.Duration) {
	for range calls {
		r.sleep(gap)
		r.hear("a", get(1), served)
	}
	r.hear("a", get(1), refused)
}

func TestTheServedRateIsMeasuredFromOneRefusalToAnother(t *testing.T) {
	for _, c := range []struct {
		reason string
		then   func(*rig)
		want   float64
	}{
		{"what was served in between", func(r *rig) { r.serveThenRefuse(10, second) }, 1},
		{"too few calls show nothing", func(r *rig) { r.serveThenRefuse(3, second) }, 0},
		{"nor does too short a time", func(r *rig) { r.serveThenRefuse(50, ms) }, 0},
		{"short stretches add up", func(r *rig) { r.serveThenRefuse(5, second); r.serveThenRefuse(5, second) }, 1},
		{"a lower rate may be the callers' own", func(r *rig) { r.serveThenRefuse(10, second/2); r.serveThenRefuse(10, second) }, 2},
		{"a higher one counts", func(r *rig) { r.serveThenRefuse(10, second); r.serveThenRefuse(10, second/2) }, 2},
		{"an old one gives way", func(r *rig) { r.serveThenRefuse(10, second); r.serveThenRefuse(3600, 10*second) }, 0.1},
		{"a reset forgets it", func(r *rig) { r.serveThenRefuse(10, second); r.u.Reset(r.now, false) }, 0},
		{"only the first of several refusals marks the time", func(r *rig) {
			r.serveThenRefuse(10, ms)
			r.play(".....R")
		}, 0},
		{"calls that were sent before do not count", func(r *rig) {
			for range 10 {
				r.start(keyOf("a")).answer(get(1), served)
			}
			r.serveThenRefuse(10, second)
		}, 1},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{Observe: true})
			r.serveThenRefuse(100, 100*ms) // a burst, which says nothing of the rate
			c.then(r)
			between(r, "served rate", r.status().ServedQPS, 0.99*c.want, 1.01*c.want)
		})
	}
}

func TestTheStatusHasNoRateUntilOneIsMeasured(t *testing.T) {
	r := newRig(t, config{MinQPS: 0.001})
	r.play("RRRRRS")
	equal(r, "at the first guess", r.status().QPS, 0)
	r.limitTo(1)
	r.serveThenRefuse(10, second)
	r.serveThenRefuse(10, 2*second)
	between(r, "the latest measurement", r.status().QPS, 0.49, 0.51)
	r.configure(config{Limits: limits{QPS: 0.2}})
	equal(r, "under a lower declared rate", r.status().QPS, 0.2)
	r.configure(config{})
	r.sleep(100 * hour)
	equal(r, "when it is healthy again", r.status().QPS, 0)
}

func TestWhileObservingTheStateComesFromTheAnswers(t *testing.T) {
	for _, c := range []struct {
		reason, script string
		want           status.State
	}{
		{"nothing was refused", "SS", healthy},
		{"something was", "SRRRRRR", limited},
		{"everything has been for a while", strings.Repeat("R..........", 5), open},
		{"until one call is served", strings.Repeat("R..........", 5) + "S", limited},
		{"the last refusal was long ago", "R" + strings.Repeat(".", 3600), healthy},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{Observe: true})
			r.play(c.script)
			equal(r, "state", r.state(), c.want)
			equal(r, "it can still change", r.u.Remembers(r.now), c.want != healthy)
			equal(r, "refusals", r.status().Refusals, uint64(strings.Count(c.script, "R")))
		})
	}
}

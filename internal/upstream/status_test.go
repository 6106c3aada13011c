package upstream_test

import (
	"testing"
	"time"
)

func TestTheStatusSaysUntilWhenKeysWait(t *testing.T) {
	for _, c := range []struct {
		reason string
		before func(*rig)
		want   time.Duration // zero for no time at all
	}{
		{"nothing waits", func(r *rig) { r.play("S") }, 0},
		{"the next probe", func(r *rig) { r.play("RRRRR") }, 250 * ms},
		{"not one that is due", func(r *rig) { r.play("RRRRR.") }, 0},
		{"the latest reset of a spent quota", func(r *rig) {
			r.hearAll([]report{{"a", 1, window(refused, 0, hour)}, {"b", 2, window(refused, 0, minute)}})
		}, hour},
		{"nobody can tell when a seat is free", func(r *rig) {
			r.configure(oneSeat)
			r.ticket("a", get(1), place{}).Queue(r.now)
			r.play("..S")
		}, 0},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			equal(r, "used before", r.u.Used(), false)
			c.before(r)
			equal(r, "used", r.u.Used(), true)
			equal(r, "it has a time", !r.status().Until.IsZero(), c.want > 0)
			about(r, "wait", r.until(r.status().Until), c.want)
		})
	}
}

func TestTheRateInTheStatusIsTheOneInForce(t *testing.T) {
	for _, c := range []struct {
		reason string
		config config
		want   float64
	}{
		{"the learned one, under a higher declared one", config{Limits: limits{QPS: 5}}, 1},
		{"no lower than the user allows", config{MinQPS: 2}, 2},
		{"none while observing", config{Observe: true}, 0},
		{"none if rates are not learned", config{AdaptiveDisabled: true}, 0},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, c.config)
			r.adopt(r.cooldown(minute))
			equal(r, "rate", r.status().QPS, c.want)
		})
	}
}

func TestAnyAnswerCountsAsTheLatest(t *testing.T) {
	r := newRig(t, config{})
	for _, script := range []string{".S", ".R"} {
		r.play(script)
		equal(r, "after "+script, r.u.Answered(), r.now)
	}
}

func TestAnUpstreamIsUsedFromItsFirstRequest(t *testing.T) {
	r := newRig(t, config{})
	r.send("a", get(1), place{})
	equal(r, "used", r.u.Used(), true)
}

func TestAnUpstreamIsNotHealthyBeforeItsQuotaIsBack(t *testing.T) {
	r := newRig(t, config{})
	r.play("RRRRRS")
	r.hear("a", getAs(1), window(refused, 0, hour))
	equal(r, "healthy in", r.until(r.u.HealthyAt()), hour)
}

package upstream_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/reconcilethrottle/reconcile-throttle/internal/quota"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// TestMain seeds rapid. The command line can still choose another seed.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.steps": "100", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// probeLifetime is the least time for which a probe keeps the next away.
const probeLifetime = 30 * time.Second

var request = quota.Request{Method: "GET", Path: "/items"}

// work is one open permit, with at most one call under way.
type work struct {
	permit *upstream.Permit
	key    uint64
	ticket *upstream.Ticket
	probed time.Time // when it was admitted, if the breaker has been open since and nothing has been answered
}

// world drives an upstream as the engine does.
type world struct {
	*rig
	open     []*work
	refusals uint64
}

func (w *world) caller(key uint64) upstream.Caller {
	return upstream.Caller{Key: key, Tenant: fmt.Sprint(key % 3), Since: w.now, Queued: true, Quota: w.Resource(request)}
}

const worldKeys = 9

// step is one thing that happens. Its choices are drawn beforehand, so that it can be played twice.
type step struct {
	Action string
	Pick   int
	Pass   time.Duration
	Answer upstream.Answer
}

var steps = rapid.Custom(func(t *rapid.T) step {
	s := step{
		Action: rapid.SampledFrom([]string{"admit", "advance", "admit", "advance", "advance", "pass", "close"}).Draw(t, "action"),
		Pick:   rapid.IntRange(0, worldKeys-1).Draw(t, "pick"),
		Pass:   rapid.SampledFrom([]time.Duration{time.Millisecond, 50 * time.Millisecond, time.Second, 20 * time.Second, 5 * time.Minute}).Draw(t, "pass"),
		Answer: rapid.SampledFrom([]upstream.Answer{refused, refusedFor(10 * time.Second), served, refusedFor(9 * time.Hour), {}}).Draw(t, "answer"),
	}
	if s.Answer.Reached && rapid.IntRange(0, 4).Draw(t, "announces") == 4 {
		s.Answer = announcing(s.Answer, "items", s.Pick%3, time.Duration(s.Pick%2)*time.Minute)
	}
	s.Answer.Request = request
	return s
})

func (w *world) play(t *rapid.T, s step) {
	w.now = w.now.Add(time.Millisecond)
	switch {
	case s.Action == "pass":
		w.now = w.now.Add(s.Pass)
		w.Expire(w.now)
	case s.Action == "admit":
		w.start(t, w.caller(uint64(s.Pick+1)))
	case len(w.open) == 0:
	case s.Action == "close":
		w.finish(w.open[s.Pick%len(w.open)])
	default:
		w.advance(w.open[s.Pick%len(w.open)], s.Answer)
	}
}

func (w *world) start(t *rapid.T, c upstream.Caller) {
	if w.wait(c) > 0 || slices.ContainsFunc(w.open, func(o *work) bool { return o.key == c.Key }) {
		return
	}
	n := &work{key: c.Key}
	if w.State(w.now) == upstream.Open {
		n.probed = w.now
		for _, o := range w.open {
			if !o.probed.IsZero() && w.now.Sub(o.probed) < probeLifetime {
				t.Fatalf("key %d was admitted while the probe of key %d was out", c.Key, o.key)
			}
		}
	}
	n.permit = w.Admit(w.now, c)
	w.open = append(w.open, n)
}

// advance answers the work's call, or sends one if it may.
func (w *world) advance(o *work, a upstream.Answer) {
	if o.ticket == nil {
		if spends := w.Resource(request); !o.permit.Wait(w.now, spends, false).Until().After(w.now) {
			ticket := o.permit.Send(w.now, spends, nil)
			o.ticket = &ticket
		}
		return
	}
	if spent := o.permit.Settle(w.now, *o.ticket, a); a.Refused {
		o.permit.Refused(w.now, *o.ticket, a, spent)
		w.refusals++
	}
	o.ticket = nil
	w.endProbes()
}

// endProbes allows for an answer, or the end of work that was served, beginning a new cooldown or ending one.
func (w *world) endProbes() {
	for _, o := range w.open {
		o.probed = time.Time{}
	}
}

func (w *world) finish(o *work) {
	if o.ticket != nil {
		w.advance(o, upstream.Answer{})
	}
	o.permit.Close(w.now, false)
	w.open = slices.DeleteFunc(w.open, func(p *work) bool { return p == o })
	if o.permit.Calls() > 0 {
		w.endProbes()
	}
}

// report calls every method that only reports.
func (w *world) report(now time.Time) (text string) {
	held := slices.Sorted(maps.Keys(maps.Collect(w.Tenants(now))))
	text = fmt.Sprint(w.Status(now), w.News(), held)
	for key := range uint64(worldKeys) {
		c := w.caller(key + 1)
		hold, alone := w.Key(now, c)
		text += fmt.Sprint(w.Wait(now, c).Until().UnixNano(), w.Expect(now, c, time.Second).UnixNano(), hold.Cause, alone)
	}
	return text
}

func TestInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := config
		c.QPS, c.Burst = rapid.SampledFrom([]float64{0, 20}).Draw(t, "ceiling"), 5
		c.AdaptiveDisabled = rapid.Bool().Draw(t, "adaptive rate off")
		watched, unwatched := &world{rig: newRig(c)}, &world{rig: newRig(c)}
		t.Repeat(map[string]func(*rapid.T){"step": func(t *rapid.T) {
			s := steps.Draw(t, "step")
			watched.play(t, s)
			unwatched.play(t, s)
			watched.report(watched.now.Add(s.Pass))
			for key := range uint64(worldKeys) {
				if wait := watched.wait(watched.caller(key + 1)); wait > c.MaxRetryAfter {
					t.Fatalf("key %d waits %v, which is more than the longest Retry-After", key+1, wait)
				}
			}
		}})
		if a, b := watched.report(watched.now), unwatched.report(watched.now); a != b {
			t.Fatalf("asking changed something:\n%s\n%s", a, b)
		}

		// Once every ticket is settled and every permit closed, nothing is left behind.
		w := watched
		for len(w.open) > 0 {
			w.finish(w.open[0])
		}
		if counted := w.Status(w.now).Refusals; counted != w.refusals {
			t.Fatalf("%d refusals were counted as %d", w.refusals, counted)
		}
		for end := w.now.Add(24 * time.Hour); w.Expire(w.now); w.now = w.now.Add(5 * time.Minute) {
			if w.now.After(end) {
				t.Fatalf("after a quiet day it is still %s", w.report(w.now))
			}
		}
		if wait := w.wait(w.caller(1)); wait > time.Second || w.State(w.now) != upstream.Healthy {
			t.Fatalf("with nothing left to forget it is %s, and a key waits %v", w.State(w.now), wait)
		}
	})
}

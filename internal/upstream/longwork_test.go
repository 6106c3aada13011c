package upstream_test

import (
	"testing"
	"time"
)

// stoppedPartWay returns a key that was refused after a served call, a number of times.
func stoppedPartWay(r *rig, times int) *key {
	k := keyOf("a")
	for range times {
		r.run(k, served, refused)
	}
	return k
}

// resend returns the wait before a request that is sent now, and gets an answer, is sent again.
func (a attempt) resend(q *request, with answer) time.Duration {
	q.Sent = a.r.now
	return a.Resend(a.r.now, q, with)
}

// longWork starts such a key, and has its first call served.
func longWork(r *rig) attempt { return r.start(stoppedPartWay(r, 2)).call(get(1), served) }

func TestWhichRefusalsOfLongWorkAreSentAgain(t *testing.T) {
	for _, c := range []struct {
		reason  string
		request *request
		answer  answer
		want    time.Duration
	}{
		{"after a short wait", get(2), refused, 500 * ms},
		{"after the Retry-After", get(2), retryAfter(minute), minute},
		{"once the bucket has a request", get(2), bucket(refused, 0), minute},
		{"or after a longer Retry-After", get(2), bucket(retryAfter(70*second), 0), 70 * second},
		{"after a short wait if it has some", get(2), bucket(refused, 5), 500 * ms},
		{"not if the wait is long", get(2), retryAfter(hour), 0},
		{"not one that was served", get(2), served, 0},
		{"not one that is optional", optional(get(2)), refused, 0},
		{"not one that the guard cannot repeat", do(), refused, 0},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			equal(r, "wait", longWork(r).resend(c.request, c.answer), c.want)
		})
	}
}

func TestWhatIsLongWork(t *testing.T) {
	besideOthers := func(ago time.Duration, answers ...answer) func(*rig) attempt {
		return func(r *rig) attempt {
			r.run(keyOf("a"), answers...)
			r.sleep(ago)
			return longWork(r)
		}
	}
	for _, c := range []struct {
		reason string
		start  func(*rig) attempt
		is     bool
	}{
		{"not a key that was stopped once", func(r *rig) attempt { return r.start(stoppedPartWay(r, 1)).call(get(1), served) }, false},
		{"nor one that was never served", func(r *rig) attempt {
			k := keyOf("a")
			r.run(k, refused)
			r.run(k, refused)
			return r.start(k).call(get(1), served)
		}, false},
		{"nor one that was only held back", func(r *rig) attempt {
			k := keyOf("a")
			for range 2 {
				a := r.start(k).call(get(1), served)
				a.HeldBack(get(2))
				a.end()
				r.sleep(minute)
			}
			return r.start(k).call(get(1), served)
		}, false},
		{"nor if larger ones have got through since its last attempt", func(r *rig) attempt {
			k := stoppedPartWay(r, 2)
			r.run(keyOf("a"), served, served, served)
			r.sleep(hour)
			return r.start(k).call(get(1), served)
		}, false},
		{"another's refused first call does not stop it", func(r *rig) attempt {
			r.start(stoppedPartWay(r, 2)).resend(get(1), refused)
			return longWork(r)
		}, true},
		{"not an attempt's first call", func(r *rig) attempt { return r.start(stoppedPartWay(r, 2)) }, false},
		{"not while larger reconciles get through", besideOthers(0, served, served, served), false},
		{"unless that was long ago", besideOthers(hour, served, served, served), true},
		{"smaller ones show nothing", besideOthers(0, served), true},
		{"nothing while observing", func(r *rig) attempt {
			r.configure(config{Observe: true})
			return longWork(r)
		}, false},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			equal(r, "sent again", c.start(r).resend(get(2), refused) > 0, c.is)
		})
	}
}

func TestLongWorkSpacesItsCallsAndEasesOff(t *testing.T) {
	r := newRig(t, config{})
	a := longWork(r)
	equal(r, "gap before any refusal", r.until(a.SpacedAt()), 0)
	parallel := get(3)
	parallel.Sent = r.now
	r.sleep(ms)
	first := a.resend(get(2), refused)
	equal(r, "wait of a request that was refused with it", a.Resend(r.now, parallel, refused), first)
	r.sleep(first)
	next := a.resend(get(2), refused)
	equal(r, "wait after a second refusal", next, 2*first)
	a.Resent(r.now, get(2))
	equal(r, "refusals, with the one that the caller did not see", r.status().Refusals, 3)
	a.call(get(2), served)
	between(r, "gap once it is served", r.until(a.SpacedAt()), first, next-ms)
	r.configure(config{Observe: true})
	equal(r, "gap while observing", r.until(a.SpacedAt()), 0)
}

func TestLongWorkGoesOnWhileItMakesProgress(t *testing.T) {
	r := newRig(t, config{})
	a := longWork(r)
	for range 20 {
		wait := a.resend(get(2), refused)
		between(r, "wait", wait, ms, 75*second)
		r.sleep(wait)
		a.call(get(2), served)
	}
}

func TestAfterLongWorkHasGivenUpNoOtherWaitsForAWhile(t *testing.T) {
	for _, c := range []struct {
		reason  string
		then    func(*rig)
		resumes bool
	}{
		{"the upstream serves nobody", func(*rig) {}, false},
		{"time has passed", func(r *rig) { r.sleep(hour) }, true},
		{"a reconcile has got through", func(r *rig) { r.play("S") }, true},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			a, began := longWork(r), r.now
			for wait := ms; wait > 0 && r.now.Sub(began) < hour; r.sleep(wait) {
				wait = a.resend(get(2), refused)
			}
			between(r, "time until it gave up", r.now.Sub(began), 10*second, minute)
			c.then(r)
			equal(r, "sent again", longWork(r).resend(get(2), refused) > 0, c.resumes)
		})
	}
}

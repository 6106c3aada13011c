package upstream_test

import (
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

func (r *rig) backoff(k *key) time.Duration { return r.until(k.History.BackoffAt()) }

func TestAKeysBackoffGrowsWithTheTimeThatItHasBeenRefused(t *testing.T) {
	r, k := newRig(t, config{}), keyOf("a")
	began := r.now
	for _, c := range []struct{ age, low, high time.Duration }{
		{0, 10 * ms, 30 * ms},
		{minute, 4 * second, 12 * second},
		{24 * hour, 5 * minute, 10 * minute},
	} {
		for r.run(k, refused); r.now.Sub(began) < c.age; r.run(k, refused) {
			between(r, "backoff", r.backoff(k), ms, c.high)
			r.sleep(r.backoff(k))
		}
		between(r, "backoff after "+c.age.String(), r.backoff(k), c.low, c.high)
		between(r, "time refused", k.History.RefusedFor(), c.age-ms, c.age+c.high)
	}
}

func TestAStrayRefusalAfterALongPauseIsRetriedSoon(t *testing.T) {
	r, k := newRig(t, config{}), keyOf("a")
	r.run(k, refused)
	r.sleep(hour)
	r.run(k, refused)
	between(r, "backoff", r.backoff(k), 20*ms, 100*ms)
}

func TestKeysThatAreRefusedTogetherComeBackApart(t *testing.T) {
	r, one, other := newRig(t, config{}), keyOf("a"), keyOf("a")
	r.run(one, refused)
	r.run(other, refused)
	between(r, "difference", (r.backoff(one) - r.backoff(other)).Abs(), 100*time.Microsecond, 10*ms)
}

func TestAKeyWaitsForItsRetryAfter(t *testing.T) {
	for _, c := range []struct {
		reason  string
		config  config
		answers []answer
		want    time.Duration
	}{
		{"as it was told", config{}, []answer{retryAfter(minute)}, minute},
		{"no longer than the user allows", config{MaxRetryAfter: minute}, []answer{retryAfter(hour)}, minute},
		{"no shorter than a cooldown", config{Breaker: breaker.Options{MinCooldown: minute}}, []answer{retryAfter(second)}, minute},
		{"the longest, if that came first", config{}, []answer{retryAfter(minute), retryAfter(second)}, minute},
		{"the longest, if that came last", config{}, []answer{retryAfter(second), retryAfter(minute)}, minute},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r, k := newRig(t, c.config), keyOf("a")
			r.run(k, c.answers...)
			equal(r, "backoff", r.backoff(k), c.want)
		})
	}
}

func TestANewRefusalReplacesAnOldRetryAfter(t *testing.T) {
	r, k := newRig(t, config{}), keyOf("a")
	r.run(k, retryAfter(hour))
	r.run(k, retryAfter(second))
	equal(r, "backoff", r.backoff(k), second)
	equal(r, "Retry-After", k.History.RetryAfter(), second)
}

func TestAnErrorAddsToTheRefusalThatAGuardSaw(t *testing.T) {
	r, k := newRig(t, config{}), keyOf("a")
	a := r.start(k).call(get(1), refused)
	a.Explain(minute, "too many requests")
	a.Explain(second, "429")
	a.end()
	text, _ := a.WasRefused()
	equal(r, "text", text, "too many requests")
	equal(r, "backoff", r.backoff(k), minute)
}

func TestARunThatIsHeldBackMakesTheBackoffLongerOnlyIfItWasDue(t *testing.T) {
	r, k := newRig(t, config{}), keyOf("a")
	holdBack := func() {
		a := r.startEarly(k)
		a.HeldBack(get(1))
		a.end()
	}
	r.run(k, refused)
	due := k.History.BackoffAt()
	holdBack()
	equal(r, "end of the backoff after an early run", k.History.BackoffAt(), due)
	r.sleep(r.backoff(k))
	holdBack()
	between(r, "backoff after one that was due", r.backoff(k), 20*ms, 100*ms)
}

func TestAnotherUpstreamKeepsAKeysBackoffButNotItsRetryAfter(t *testing.T) {
	r, other, k := newRig(t, config{}), newRig(t, config{}), keyOf("a")
	for range 5 {
		r.run(k, retryAfter(hour))
	}
	equal(r, "wait after a run that may have skipped its work", r.until(k.History.BackoffOnly().BackoffAt()), 0)
	equal(r, "the same request at the other", other.start(k).try(get(1)), sent)
	other.run(k, refused)
	between(r, "backoff", other.backoff(k), 400*ms, 2*second)
}

func TestEventsRunAWaitingKeyLessAndLessOften(t *testing.T) {
	r, k := newRig(t, config{}), keyOf("a")
	equal(r, "with no history", r.until(k.History.EventAt()), 0)
	k.History.StartedByEvent()
	for _, seconds := range []time.Duration{1, 2, 4, 8, 16, 32, 60, 60} {
		r.run(k, refused)
		equal(r, "wait", r.until(k.History.EventAt()), seconds*second)
		k.History.StartedByEvent()
	}
}

func TestAKeyIsNewUntilItHasBeenRefusedAFewTimesSinceItsEvent(t *testing.T) {
	r, k := newRig(t, config{}), keyOf("a")
	equal(r, "a first event is news", k.History.Event(r.now), true)
	for refusals := range 4 {
		equal(r, "unrefused", k.History.Unrefused(), refusals == 0)
		equal(r, "new", k.History.New(), refusals < 3)
		r.run(k, refused)
	}
	equal(r, "the event of its own status write is news", k.History.Event(r.now.Add(10*ms)), false)
	equal(r, "new after that", k.History.New(), false)
	r.sleep(minute)
	equal(r, "a later event is news", k.History.Event(r.now), true)
	a := r.startEarly(k)
	a.HeldBack(get(1))
	a.end()
	equal(r, "unrefused after that, and a call that was not sent", k.History.Unrefused(), true)
}

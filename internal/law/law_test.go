package law

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// client calls as fast as the law and its own speed allow, one call to an item, with no breaker.
type client struct {
	Law
	now     time.Time
	fastest time.Duration
	steady  bool
}

// upstream reports whether a call is served.
type upstream func(now time.Time) bool

func bucket(qps float64, burst int) upstream {
	limiter := rate.NewLimiter(rate.Limit(qps), burst)
	return func(now time.Time) bool { return limiter.AllowN(now, 1) }
}

func shedding(share float64, seed uint64) upstream {
	random := rand.New(rand.NewPCG(seed, 0))
	return func(time.Time) bool { return random.Float64() >= share }
}

// send makes calls until n are served, and returns their rate and the refusals.
func (c *client) send(u upstream, n int) (qps float64, refused int) {
	began := c.now
	for served := 0; served < n; {
		c.now = times.Later(c.now.Add(c.fastest), c.ReadyAt())
		m := c.Take(c.now, c.steady)
		if u(c.now) {
			served++
			c.Served(c.now, m)
			c.Finished(1)
		} else {
			refused++
			c.Refused(c.now, m, false)
		}
	}
	return float64(n) / c.now.Sub(began).Seconds(), refused
}

func (c *client) rest(d time.Duration) {
	c.Idle(c.now, c.now.Add(d))
	c.now = c.now.Add(d)
}

func TestALimitIsFoundAndRarelyTested(t *testing.T) {
	for _, limit := range []float64{0.05, 1, 20} {
		c, u := client{now: epoch, fastest: times.Seconds(0.1 / limit)}, bucket(limit, 5)
		c.send(u, 500)
		if qps, refused := c.send(u, 1000); qps < 0.97*limit || refused > 20 || c.Noise() > 0 {
			t.Errorf("a limit of %v: %.3g a second, %d refusals, a noise of %.2f", limit, qps, refused, c.Noise())
		}
	}
}

func TestNoiseIsToleratedAndCostsLittle(t *testing.T) {
	const fastest = 25 * time.Millisecond
	for _, share := range []float64{0.02, 0.1, 0.3, 0.5} {
		for seed := range uint64(5) {
			c := client{now: epoch, fastest: fastest}
			unthrottled := (1 - share) / fastest.Seconds()
			if qps, _ := c.send(shedding(share, seed), 5000); qps < unthrottled/1.5 {
				t.Errorf("%v refused, seed %d: %.1f a second, against %.1f with no law", share, seed, qps, unthrottled)
			}
		}
	}
}

// Long runs of refusals come by chance at this share, so a few seeds are slower.
func TestHeavyNoiseDoesNotDriveTheRateDown(t *testing.T) {
	const fastest, share, seeds = 25 * time.Millisecond, 0.75, 30
	var slowdowns []float64
	for seed := range uint64(seeds) {
		c := client{now: epoch, fastest: fastest}
		qps, _ := c.send(shedding(share, seed), 2000)
		slowdowns = append(slowdowns, (1-share)/fastest.Seconds()/qps)
	}
	slices.Sort(slowdowns)
	if slowdowns[seeds*9/10] > 1.5 || slowdowns[seeds-1] > 3 {
		t.Errorf("times as long as with no law: %.2f", slowdowns)
	}
}

func TestALimitCannotHideUnderNoiseThatHasEnded(t *testing.T) {
	c := client{now: epoch, fastest: 25 * time.Millisecond}
	c.send(shedding(0.3, 1), 500)
	if c.Noise() == 0 {
		t.Fatal("the noise was not found")
	}
	u := bucket(30, 10)
	c.send(u, 3000)
	if _, refused := c.send(u, 1000); refused > 25 || c.Noise() > 0 {
		t.Errorf("%d refusals, and a noise of %.2f", refused, c.Noise())
	}
}

// When a bucket runs dry, some of the calls under way are served and some are not, as with noise.
func TestNoiseThatWasPresumedOfALimitIsSoonDisproved(t *testing.T) {
	c, u := client{now: epoch, fastest: 15 * time.Millisecond}, bucket(50, 5)
	c.Pause(c.now, c.now)
	c.Presume(7, 3, 50*time.Millisecond)
	c.Resume(c.now)
	if c.Noise() == 0 {
		t.Fatal("no noise was presumed")
	}
	if _, refused := c.send(u, 500); refused > 25 || c.Noise() > 0 {
		t.Errorf("%d refusals, and a noise of %.2f", refused, c.Noise())
	}
}

func TestAClimbThatNoiseLetPassTheLimitDoesNotRaiseTheGuess(t *testing.T) {
	guess, kept := estimate{qps: 20}, sample{calls: 20, seconds: 2, refusals: 1}
	for noise, raised := range map[float64]bool{0: true, 0.4: false} {
		if e := guess.revise(epoch, kept, climb{reached: 300}, 1, noise); e.measured() == raised {
			t.Errorf("with a noise of %v, the estimate is %+v", noise, e)
		}
	}
}

func TestLowDemandIsNoEvidence(t *testing.T) {
	c, u := client{now: epoch, fastest: 10 * time.Millisecond}, shedding(0.2, 1)
	for range 200 {
		c.send(u, 1)
		c.rest(10 * time.Second)
	}
	if c.Limited() {
		t.Errorf("a trickle taught a rate of %.3g", c.QPS(c.now))
	}
}

func TestAnEstimateBecomesAGuessAfterALongLull(t *testing.T) {
	c := client{now: epoch, fastest: 10 * time.Millisecond}
	c.send(bucket(1, 5), 500)
	c.rest(3 * time.Minute)
	if qps, _ := c.send(shedding(0, 1), 100); qps < 10 {
		t.Errorf("%.1f a second, where the limit has gone", qps)
	}
}

func TestLongWorkIsNotSentIntoARefusal(t *testing.T) {
	c, u := client{now: epoch, fastest: 10 * time.Millisecond}, bucket(5, 10)
	c.send(u, 500)
	c.steady = true
	c.send(u, 500)
	if qps, refused := c.send(u, 3000); refused > 0 || qps < 4.5 {
		t.Errorf("%.2f a second and %d refusals", qps, refused)
	}
}

func TestCallsThatAreRefusedTogetherCutOnce(t *testing.T) {
	c := client{now: epoch, fastest: 10 * time.Millisecond}
	c.send(bucket(5, 10), 500)
	c.send(shedding(0, 1), 10)
	first, second := c.Take(c.now, false), c.Take(c.now, false)
	if a, b := c.Refused(c.now, first, false), c.Refused(c.now, second, false); a != Cut || b != Noted {
		t.Errorf("the lessons were %v and %v", a, b)
	}
}

func TestAnOutageKeepsTheEstimate(t *testing.T) {
	c := client{now: epoch, fastest: 10 * time.Millisecond}
	c.send(bucket(5, 10), 500)
	for range 30 {
		c.Refused(c.now, c.Take(c.now, false), false)
		c.Pause(c.now, c.now.Add(20*time.Second))
		c.now = c.now.Add(20 * time.Second)
	}
	c.Resume(c.now)
	if qps := c.QPS(c.now); qps < 4 || c.Noise() > 0 {
		t.Errorf("it resumes at %.2f a second, with a noise of %.2f", qps, c.Noise())
	}
}

func TestARateIsLiftedAfterACalm(t *testing.T) {
	c := client{now: epoch, fastest: 10 * time.Millisecond}
	c.send(bucket(5, 10), 500)
	if c.Relax(c.now.Add(2 * time.Minute)); !c.Limited() {
		t.Error("it was lifted early")
	}
	if c.Relax(c.now.Add(6 * time.Minute)); c.Limited() {
		t.Error("it was kept")
	}
}

// trial refuses every other call until a trial is due, and starts that.
func (c *client) trial(t *testing.T) Mark {
	t.Helper()
	for i := 0; !c.trials.due; i++ {
		if i == 1000 {
			t.Fatal("no trial fell due")
		}
		c.now = times.Later(c.now.Add(time.Second), c.ReadyAt())
		if m := c.Take(c.now, false); i%2 == 0 {
			c.Served(c.now, m)
		} else {
			c.Refused(c.now, m, false)
		}
	}
	return c.Take(c.now, false)
}

func TestATrialRaisesTheRateOnlyIfItIsSentAtOnce(t *testing.T) {
	for delay, raises := range map[time.Duration]bool{0: true, time.Minute: false} {
		c := client{now: epoch}
		m := c.trial(t)
		before, _ := c.Estimate()
		c.now = c.now.Add(delay)
		c.Served(c.now, c.Sent(c.now, m))
		if after, _ := c.Estimate(); (after > 2*before) != raises {
			t.Errorf("sent after %v, it took the estimate from %.2f to %.2f", delay, before, after)
		}
	}
}

func TestAnUnusedTrialHasNoTokenToGiveBack(t *testing.T) {
	c := client{now: epoch}
	m := c.trial(t)
	next := c.ReadyAt()
	if c.Refund(c.now, m); !c.ReadyAt().Equal(next) || !next.After(c.now) {
		t.Errorf("the next call was due in %v, and is now due in %v", next.Sub(c.now), c.ReadyAt().Sub(c.now))
	}
}

func TestATrialThatALimitServedByLuckIsUndone(t *testing.T) {
	c := client{now: epoch, fastest: 10 * time.Millisecond}
	m := c.trial(t)
	limit, _ := c.Estimate()
	c.Served(c.now, m)
	if c.Noise() == 0 {
		t.Fatal("the trial showed no noise")
	}
	c.send(bucket(limit/2, 1), 10)
	if _, refused := c.send(bucket(limit/2, 1), 20); refused > 15 {
		t.Errorf("%d refusals, and a noise of %.2f", refused, c.Noise())
	}
}

func TestTheRefusalsThatALuckyTrialCausedLeadToNoOther(t *testing.T) {
	c := client{now: epoch, fastest: 10 * time.Millisecond}
	m := c.trial(t)
	limit, _ := c.Estimate()
	c.Served(c.now, m)
	for u := bucket(limit/2, 1); c.trials.servedQPS > 0; {
		c.now = times.Later(c.now.Add(c.fastest), c.ReadyAt())
		if m := c.Take(c.now, false); u(c.now) {
			c.Served(c.now, m)
		} else {
			c.Refused(c.now, m, false)
		}
	}
	if !c.ReadyAt().After(c.now) {
		t.Error("the call after the trial was undone needs no token")
	}
}

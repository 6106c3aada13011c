package pacing_test

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

var epoch = time.Unix(1_700_000_000, 0)

// A client has endless work, and sends it at a Pacer's pace.
type client struct {
	now   time.Time
	pacer *pacing.Pacer
}

func newClient() *client { return &client{epoch, pacing.NewPacer(epoch)} }

// send sends requests for a time, and returns how many were served and refused.
func (c *client) send(d time.Duration, upstream *rate.Limiter) (served, refused float64) {
	for end := c.now.Add(d); c.now.Before(end); {
		if at := c.pacer.ReadyAt(c.now); at.After(c.now) {
			c.now = at
		}
		c.pacer.Take(c.now)
		if upstream.AllowN(c.now, 1) {
			c.pacer.Served()
			served++
		} else {
			c.pacer.Cut(c.now)
			refused++
		}
	}
	return served, refused
}

// wantSettled gives the Pacer half an hour to learn, and judges the next.
func (c *client) wantSettled(t *testing.T, upstream *rate.Limiter) {
	t.Helper()
	const judged = 30 * time.Minute
	c.send(judged, upstream)
	served, refused := c.send(judged, upstream)
	if allowed := float64(upstream.Limit()) * judged.Seconds(); served < 0.85*allowed || refused > 0.1*served {
		t.Errorf("at %.2f a second and a burst of %d, %v of %.0f were served and %v refused; want 85%% served and a tenth refused at most",
			upstream.Limit(), upstream.Burst(), served, allowed, refused)
	}
}

func TestPacerSettlesNearAnUnknownLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 30 {
		limit := math.Pow(10, 3*random.Float64()-1) // from 0.1 to 100
		newClient().wantSettled(t, rate.NewLimiter(rate.Limit(limit), 2+random.IntN(20)))
	}
}

func TestPacerFollowsALimitThatChanges(t *testing.T) {
	c, upstream := newClient(), rate.NewLimiter(10, 5)
	for _, limit := range []rate.Limit{10, 1, 50} {
		upstream.SetLimitAt(c.now, limit)
		c.wantSettled(t, upstream)
	}
}

func TestPacerLearnsNothingFromAnOutage(t *testing.T) {
	c := newClient()
	c.send(10*time.Minute, rate.NewLimiter(10, 5))
	c.send(time.Minute, rate.NewLimiter(0, 0))
	if estimate := c.pacer.Estimate(); estimate < 8 || estimate > 12 {
		t.Errorf("the estimate is %v, want it to stay near 10", estimate)
	}
}

func TestPacerKeepsToItsLeastRate(t *testing.T) {
	c := newClient()
	c.pacer.Least = 2
	if served, refused := c.send(1000*time.Second, rate.NewLimiter(1, 5)); served+refused < 2000 {
		t.Errorf("%v starts in 1000 seconds, want two a second at least", served+refused)
	}
}

func TestRaisesFindAHigherLimitSoonerThanTheClimb(t *testing.T) {
	sentAfter := func(raises int, strength float64) float64 {
		c := newClient()
		c.pacer.Follow(c.now, 1, time.Hour, 0)
		for range raises {
			c.pacer.Raise(c.now, strength)
		}
		served, _ := c.send(time.Minute, rate.NewLimiter(rate.Inf, 0))
		return served
	}
	none, weak, strong := sentAfter(0, 0), sentAfter(3, 0.25), sentAfter(3, 1)
	if weak < 1.1*none || strong < 2*weak {
		t.Errorf("starts in a minute: %v with no raise, %v with weak ones and %v with strong ones", none, weak, strong)
	}
}

func TestARaiseStartsASteeperClimbFromThePresentRate(t *testing.T) {
	p, now := pacing.NewPacer(epoch), epoch.Add(time.Minute)
	p.Follow(epoch, 1, time.Minute, 0)
	before := p.Rate(now)
	p.Raise(now, 1)
	if after := p.Rate(now); after <= before || after > 2*before || p.Horizon() >= time.Minute {
		t.Errorf("the rate went from %v to %v, and the horizon to %v", before, after, p.Horizon())
	}
}

func TestAnyNumberOfRaisesLeavesAFiniteRate(t *testing.T) {
	p := pacing.NewPacer(epoch)
	for range 10_000 {
		p.Raise(epoch, 1)
	}
	if got := p.Rate(epoch); math.IsInf(got, 0) || math.IsNaN(got) || p.Horizon() <= 0 {
		t.Errorf("the rate is %v and the horizon %v", got, p.Horizon())
	}
}

func TestPacersThatFollowOneCutKeepItsRateAndStartApart(t *testing.T) {
	for _, share := range []float64{0.1, 0.5, 0.9} {
		c := newClient()
		c.now = c.now.Add(time.Hour)
		c.pacer.Follow(c.now, 0.1, time.Hour, share)
		if wait := c.pacer.ReadyAt(c.now).Sub(c.now).Seconds(); math.Abs(wait-10*share) > 0.6 {
			t.Errorf("the first turn comes after %.1f s, want %v of a gap of 10 s", wait, share)
		}
		if served, _ := c.send(10*time.Minute, rate.NewLimiter(rate.Inf, 0)); served < 55 || served > 65 {
			t.Errorf("%v starts in ten minutes, want about 60", served)
		}
	}
}

func TestAPacerThatFollowsACutStillMeasuresWhatItWasServed(t *testing.T) {
	c := newClient()
	c.pacer.Follow(c.now, 1, time.Hour, 0)
	c.send(time.Minute, rate.NewLimiter(rate.Inf, 0))
	c.pacer.Follow(c.now, 10, 0, 0)
	if got := c.pacer.Measured(); got < 0.9 || got > 1.1 || c.pacer.Horizon() <= 0 {
		t.Errorf("it has measured %v a second with a horizon of %v, want about 1", got, c.pacer.Horizon())
	}
}

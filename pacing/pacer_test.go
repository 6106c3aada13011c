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

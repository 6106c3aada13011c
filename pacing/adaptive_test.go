package pacing_test

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// client makes calls as fast as an Adaptive lets it, with no breaker.
type client struct {
	pacing.Adaptive
	now     time.Time
	fastest time.Duration
}

// send makes n calls that succeed, and returns their rate and the refusals.
func (c *client) send(upstream *rate.Limiter, n int) (qps float64, refused int) {
	began := c.now
	for served := 0; served < n; {
		if c.now = c.now.Add(c.fastest); c.ReadyAt().After(c.now) {
			c.now = c.ReadyAt()
		}
		c.Relax(c.now)
		if c.Take(c.now); upstream.AllowN(c.now, 1) {
			served++
			c.Served(c.now)
			c.Finished(1, 0)
			continue
		}
		refused++
		c.Cut(c.now, c.Refused(c.now, false))
		c.now = c.now.Add(time.Duration(refused) * c.fastest)
	}
	return float64(n) / c.now.Sub(began).Seconds(), refused
}

func TestAdaptiveFollowsALimitOfAnySizeBothWays(t *testing.T) {
	for limit, n := range map[float64]int{100.0 / (6 * 3600): 1000, 1: 1000, 50: 5000, 5000: 300_000} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			c := client{now: epoch, fastest: time.Duration(float64(time.Second) / limit / 20)}
			upstream := rate.NewLimiter(rate.Limit(limit), int(max(10, limit)))
			for _, now := range []float64{limit, limit / 4, limit * 2} {
				upstream.SetLimitAt(c.now, rate.Limit(now))
				c.send(upstream, n)
				if qps, refused := c.send(upstream, n); qps < 0.9*now || refused > n/20 {
					t.Errorf("%.3g a second against a limit of %.3g, with %d refusals", qps, now, refused)
				}
			}
		})
	}
}

func TestIdleTimeTeachesNothing(t *testing.T) {
	c, upstream := client{now: epoch, fastest: time.Millisecond}, rate.NewLimiter(10, 5)
	c.send(upstream, 500)
	for range 30 {
		c.now = c.now.Add(20 * time.Second)
		if qps, _ := c.send(upstream, 40); qps < 7 {
			t.Fatalf("%.2f a second after a lull", qps)
		}
	}
}

func TestAdaptiveLetsGoOfALimitThatIsLifted(t *testing.T) {
	c := client{now: epoch, fastest: 10 * time.Millisecond}
	if c.send(rate.NewLimiter(2, 5), 200); c.QPS(c.now) == 0 {
		t.Fatal("nothing was learned")
	}
	if c.send(rate.NewLimiter(rate.Inf, 0), 3000); c.QPS(c.now) != 0 {
		t.Errorf("still at %.1f a second", c.QPS(c.now))
	}
}

func TestRefusalsThatComeTogetherCutOnce(t *testing.T) {
	c := client{now: epoch, fastest: time.Millisecond}
	c.send(rate.NewLimiter(10, 5), 500)
	first, second := c.Refused(c.now, false), c.Refused(c.now, false)
	if !c.Cut(c.now, first) || c.Cut(c.now, second) {
		t.Error("not exactly the first refusal cut the rate")
	}
}

func TestAFewRefusalsShowHowFarALimitHasRisen(t *testing.T) {
	c, upstream := client{now: epoch, fastest: time.Millisecond}, rate.NewLimiter(1, 3)
	c.send(upstream, 300)
	upstream.SetLimitAt(c.now, 4)
	if _, refused := c.send(upstream, 250); refused > 12 {
		t.Errorf("%d refusals on the way", refused)
	}
	if qps, _ := c.send(upstream, 100); qps < 3.4 {
		t.Errorf("%.2f a second, and the limit is 4", qps)
	}
}

func TestTheDeprecatedMethodsStillReport(t *testing.T) {
	c := client{now: epoch, fastest: time.Millisecond}
	c.Credit(c.now, c.now.Add(-time.Second), 100)
	if qps, climb := c.Estimate(); qps != 0 || climb != 0 || c.Measured() || c.Wary() {
		t.Errorf("before any refusal: %v a second, a climb of %v", qps, climb)
	}
	c.send(rate.NewLimiter(1, 3), 300)
	before, climb := c.Estimate()
	if before < 0.9 || before > 1.3 || climb == 0 || !c.Measured() {
		t.Errorf("on a limit of 1: %v a second, a climb of %v", before, climb)
	}
	c.now = c.ReadyAt()
	c.Take(c.now)
	c.Excuse(c.now, false)
	if after, _ := c.Estimate(); after != before || !c.Wary() || c.ReadyAt().After(c.now.Add(time.Second/10)) {
		t.Errorf("an excused refusal left %v a second, and a wait of %v", after, c.ReadyAt().Sub(c.now))
	}
}

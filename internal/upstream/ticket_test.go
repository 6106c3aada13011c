package upstream

import (
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/quota"
)

func TestACallThatTakesOverATicketSpendsNoToken(t *testing.T) {
	u := newUpstream()
	u.ceiling.Set(epoch, 1, 2)
	p := u.Admit(epoch, keyOf("a", 1))
	outer := p.Send(epoch, nil, nil)
	if p.Send(epoch, nil, &outer); u.Wait(epoch, keyOf("a", 2)).Until().After(epoch) {
		t.Error("the second token of the burst has gone")
	}
}

var announced = Answer{
	Reached: true,
	Request: quota.Request{Method: "GET", Path: "/items"},
	Quota:   &quota.Announcement{Remaining: 1, Reset: time.Minute},
}

func TestOnlyAQuotaWithNothingLeftIsSpent(t *testing.T) {
	p := newUpstream().Admit(epoch, keyOf("a", 1))
	if spent := p.Settle(epoch, p.Send(epoch, nil, nil), announced); spent != nil {
		t.Error("one with a call left is")
	}
}

func TestAPermitsFirstCallUsesItsClaimOnAQuota(t *testing.T) {
	u, c := newUpstream(), keyOf("a", 1)
	for range 2 {
		c.Quota = u.Resource(announced.Request)
		p := u.Admit(epoch, c)
		p.Settle(epoch, p.Send(epoch, c.Quota, nil), announced)
	}
	if until := u.Wait(epoch, c).Until(); until.After(epoch) {
		t.Errorf("with a call left and none under way, the next waits %v", until.Sub(epoch))
	}
}

func TestAProbeThatIsServedWithFewerCallsThanWereRefusedClosesTheBreakerAsItEnds(t *testing.T) {
	u := tripped(0)
	u.whole.depth = 2
	if u.call(epoch.Add(time.Minute), keyOf("a", 1), false); u.State(epoch) == Open {
		t.Error("it is still open")
	}
}

func TestServedWorkTeachesTheLawTheSizeOfAnItem(t *testing.T) {
	firstGuess := func(calls int) float64 {
		u := newUpstream()
		p := u.Admit(epoch, keyOf("a", 1))
		for range calls {
			p.Settle(epoch, p.Send(epoch, nil, nil), Answer{Reached: true})
		}
		p.Close(epoch, false)
		u.whole.pace()
		return u.QPS(epoch)
	}
	if one, three := firstGuess(1), firstGuess(3); three != 3*one {
		t.Errorf("the first guess is %v for items of one call, and %v for items of three", one, three)
	}
}

func TestATokenTakenStraightAfterARefusalIsMarkedAgainIfItsCallComesLater(t *testing.T) {
	for delay, same := range map[time.Duration]bool{0: true, time.Minute: false} {
		u := newUpstream()
		u.whole.pace()
		u.call(epoch, keyOf("a", 1), true)
		p := u.Admit(epoch, keyOf("a", 2))
		taken := p.prepaid.marks
		if sent := p.Send(epoch.Add(delay), nil, nil).marks; (sent == taken) != same {
			t.Errorf("after %v, the marks went from %+v to %+v", delay, taken, sent)
		}
	}
}

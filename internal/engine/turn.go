package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// This file has the waits of a call: for its turn, for the limits that the user has declared, and between the calls of long work.

// A call may wait for this share of the time until its deadline.
const shareInReconcile, shareOutside, shareForLimits = 0.5, 0.8, 0.9

// budget returns how long the call may wait: a share of its deadline, or else the given time.
func (c *Call) budget(share float64, otherwise time.Duration) time.Duration {
	if deadline, ok := c.Deadline(); ok {
		return time.Duration(share * float64(time.Until(deadline)))
	}
	return otherwise
}

// await waits in one of an upstream's lists, and shows that in the status.
func (c *Call) await(h *host, l *waitList, most time.Duration, try func(time.Time) upstream.Wait) bool {
	shutdown := h.e.stopped
	if a := c.attempt; a != nil {
		shutdown, a.delayed, a.waitsFor = a.c.closed, true, h
		a.waitingCalls++
		defer func() { a.waitingCalls-- }()
	} else if !c.permit.Rides() {
		try = h.sharingWithLine(try)
	}
	return h.e.await(c, shutdown, most, l, h.dispatcher(c.tenant), try)
}

// awaitTurn does what the permit says of the call, and reports whether to send it.
func (c *Call) awaitTurn(now time.Time) bool {
	h := c.blamed
	if at := c.permit.SpacedAt(); at.After(now) {
		c.pauseFor(at.Sub(now))
		now = h.e.now()
	}
	budget := min(c.budget(shareInReconcile, upstream.MaxWait), upstream.MaxWait)
	if c.attempt == nil {
		budget = c.budget(shareOutside, upstream.MaxWait)
	}
	patience := upstream.Patience{Until: now.Add(budget), Ahead: h.turns.Len()}
	verdict := c.permit.Request(now, &c.request, patience)
	if verdict.WaitUntil.IsZero() {
		return !verdict.HoldBack
	}
	patience.Ahead = 0
	decided := c.await(h, &h.turns, forever, func(now time.Time) upstream.Wait {
		verdict = c.permit.Request(now, &c.request, patience)
		return upstream.Wait{Until: verdict.WaitUntil}
	})
	return decided && !verdict.HoldBack
}

// awaitLimits charges a call to the limits that the user has declared. It reports false if the deadline
// cannot cover the wait, or the wait is ended.
func (c *Call) awaitLimits() bool {
	h, now := c.host, c.host.e.now()
	c.ticket = h.Ticket(now, c.tenant, &c.request, c.place())
	if h.sends.Len() > 0 {
		h.dispatch(now, c.tenant) // those that came before go first
	}
	if !c.tryLimits(now).Until.After(now) {
		return true
	}
	budget := c.budget(shareForLimits, forever)
	if c.ticket.Delay(now, h.sends.Len()) > budget {
		return false
	}
	if c.permit.HoldsUpStarts() {
		c.ticket.Queue(now)
	}
	return c.await(h, &h.sends, budget, c.tryLimits)
}

func (c *Call) tryLimits(now time.Time) upstream.Wait {
	if wait := c.ticket.ReadyAt(now); wait.Until.After(now) {
		if !c.host.e.Settings().Observe {
			return wait
		}
		if c.attempt != nil {
			c.attempt.observe(reasonUpstream)
		}
	}
	c.ticket.Charge(now)
	c.request.Sent = now
	return upstream.Wait{}
}

// place returns the work at the same upstream that the call is made in.
func (c *Call) place() upstream.Place {
	for around := c.around; around != nil; around = around.around {
		if around.host == c.host && !around.ended {
			return upstream.Place{Inside: &around.ticket}
		}
	}
	if c.attempt == nil {
		return upstream.Place{Unsure: true}
	}
	if v := c.attempt.visited(c.host); v != nil {
		return upstream.Place{Inside: v.permit.Start()}
	}
	return upstream.Place{}
}

// pauseFor waits if the deadline has room for that, and reports whether it waited the whole time.
func (c *Call) pauseFor(wait time.Duration) bool {
	h, end := c.blamed, c.host.e.now().Add(wait)
	if wait > c.budget(shareInReconcile, wait) {
		return false
	}
	return c.await(h, &h.pauses, forever, func(time.Time) upstream.Wait {
		if h.e.Settings().Observe {
			return upstream.Wait{}
		}
		return upstream.Wait{Until: end}
	})
}

// Resend reports whether to send a refused request again. If so, it has waited for the time to do that.
// If not, End has to get the answer.
func (c *Call) Resend(answer upstream.Answer) bool {
	if !answer.Refused {
		return false
	}
	e, refused := c.host.e, c.request
	now := e.lock()
	defer e.unlock()
	wait := c.permit.Resend(now, &c.request, answer)
	if wait == 0 {
		return false
	}
	c.ticket.End(true)
	if !c.pauseFor(wait) || !c.awaitLimits() {
		return false
	}
	c.permit.Resent(e.now(), &refused)
	return true
}

package engine

import (
	"context"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// This file has the waits of a gate with no queue. Its keys are in no line, and come back by RequeueAfter.

// poll returns the RequeueAfter of a key. Those that wait for a turn are spread over the time that they need together.
func (a *Attempt) poll(now time.Time) time.Duration {
	const (
		longest = 2 * time.Minute       // so that a change of the settings is noticed
		perKey  = 10 * time.Millisecond // bounds the rate of polls
	)
	e, w := a.c.e, a.wait
	at := w.until
	if h := w.host; w.reason == reasonUpstream {
		h.Await(now, w.lane)
		spread := min(max(h.Spread(now, w.lane, h.report.Waiting), time.Second), upstream.MaxWait+time.Duration(h.report.Waiting)*perKey)
		turn := upstream.Later(now, a.nextTry(now, &w.hold))
		at = turn.Add(time.Duration(e.random.Float64() * float64(spread)))
		for _, sooner := range [...]time.Time{w.until, w.guessEnds} {
			if sooner.After(now) {
				at = upstream.Earlier(at, sooner)
			}
		}
	}
	retry := min(max(at.Sub(now), time.Millisecond), longest)
	w.returns = now.Add(retry)
	w.alarm.set(e, w.returns.Add(idleLifetime), a.drop) // nothing says when its controller has stopped
	return retry
}

// awaitNearTurn keeps the worker for a turn that is near. Polls come at random, so many turns would otherwise go unused.
func (a *Attempt) awaitNearTurn(ctx context.Context, now time.Time, h *hold) (*hold, []claim, time.Time) {
	const near = time.Second
	e, giveUp := a.c.e, now.Add(near)
	var claims []claim
	for h != nil && h.reason == reasonUpstream && now.Before(giveUp) {
		host, who := h.host, h.who
		if at := upstream.Ahead(now, host.TurnAt(now, &who)); at.After(giveUp) {
			break
		}
		hasTurn := e.await(ctx, a.c.closed, giveUp.Sub(now), &host.turns, host.dispatcher(a.tenant), host.sharingWithLine(func(now time.Time) upstream.Wait {
			at := upstream.Later(host.Await(now, host.Lane(now, &who)).Until, host.TurnAt(now, &who))
			if !at.After(now) && host.line != nil {
				host.line.wokeAt = now // so that the line wakes no key for the same turn
			}
			return upstream.Wait{Until: at}
		}))
		now = e.now()
		if h, claims = a.obstacle(now); !hasTurn {
			break
		}
	}
	return h, claims, now
}

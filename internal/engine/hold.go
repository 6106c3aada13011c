package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// What a key waits for, as the status and the metrics show it.
const (
	reasonUpstream     = "upstream"
	reasonBackoff      = "backoff"
	reasonMinInterval  = "min-interval"
	reasonErrorBackoff = "error-backoff"
	reasonPause        = "pause"
	reasonQPS          = "qps"
	reasonCap          = "cap"
	reasonWorkers      = "workers"
)

// A hold says why a key cannot start.
type hold struct {
	reason string
	until  time.Time // when to look at it again, or zero if only a turn ends the wait
	claim            // at the upstream that it waits for, if any
}

// obstacle returns what keeps a key from starting, or else nil and the upstreams that it starts at.
func (a *Attempt) obstacle(now time.Time) (*hold, []claim) {
	claims := a.expected(now)
	if h := a.intervalHold(now); h != nil {
		return h, claims
	}
	if h := a.backoffHold(now); h != nil {
		return h, claims
	}
	// The key waits where its turn is furthest off, since the other turns are likely to have come by then.
	var worst *hold
	var worstAt time.Time
	for i := range claims {
		at, blocked := a.askForTurn(now, &claims[i])
		if !blocked {
			continue
		}
		if worst == nil || at.After(worstAt) {
			worst, worstAt = &hold{reason: reasonUpstream, claim: claims[i]}, at
		}
	}
	if worst != nil && a.trigger != byDefault {
		worst.until = upstream.Ahead(now, a.history.EventAt())
	}
	return worst, claims
}

// backoffHold returns the own wait of a key that was refused, or nil. An event cuts it short.
func (a *Attempt) backoffHold(now time.Time) *hold {
	until := a.history.BackoffAt()
	if a.trigger != byDefault {
		until = upstream.Earlier(until, a.history.EventAt())
	}
	if !until.After(now) || a.c.e.Settings().Observe {
		return nil
	}
	return &hold{reason: reasonBackoff, until: until, claim: claim{host: a.refusedBy}}
}

// askForTurn tells one upstream of the key. It reports whether a key has to wait there, and until when. If the key may start
// without a turn instead, it marks the claim as early.
func (a *Attempt) askForTurn(now time.Time, c *claim) (at time.Time, blocked bool) {
	h, who := c.host, &c.who
	tooSoon := now.Before(a.history.EventAt())
	who.SkipsLearned = who.SkipsLearned && !tooSoon
	h.Arrive(now, who)

	wokenBy := a.wokenBy()
	// Turns at two upstreams seldom come at the same instant, so a key changes lines only once, unless a limit counts its start.
	if wokenBy != nil && wokenBy != h.line && a.wait.place.moved && h.RefusingSince(now, who).IsZero() {
		if who.Guarded && !who.Counted {
			return now, false
		}
		who.SkipsLearned = true
	}
	at = h.TurnAt(now, who)
	hasRival := a.c.hasQueue && wokenBy == nil && h.line.hasRival(now, a.c, who)
	if !at.After(now) && !hasRival {
		return at, false
	}
	ahead := 0
	if !a.c.hasQueue { // with no line, an event gives a key no place in front
		ahead = h.report.Waiting
	}
	// The first key of a new batch tests a guess, as a probe would at an open breaker.
	testsGuess := a.afterLull && who.Guessed && a.named == "" && !h.Open(who)
	mayNotCall := a.trigger != byDefault || testsGuess
	c.early = mayNotCall && !tooSoon && h.MayStartEarly(now, who, ahead)
	return at, !c.early
}

// wokenBy returns the line that has given the key the next turn, or nil.
func (a *Attempt) wokenBy() *line {
	if a.wait == nil || !a.wait.place.woken {
		return nil
	}
	return a.wait.place.line
}

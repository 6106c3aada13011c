package upstream

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// This file has what a scope makes of each answer.
//
// A refusal leaves its turn to the next key, which therefore starts at once. An upstream that has nothing
// left refuses that key too, and the scope trips. If that key and one more are served, the refusal was a
// false alarm, and the rate goes up. So refusals that no rate would prevent do not lower it.

const (
	// The score at which a scope trips, unless it is healthy. A refusal adds its weight, and a success takes credit off.
	limitedThreshold, openThreshold = 1.5, 0.5
	credit                          = 0.5

	// Tolerance is added to the threshold, and half of it while open. False alarms raise it.
	toleranceStep, maxTolerance = 2, 12
	keptAtSuccess, keptAtCut    = 0.997, 0.75
	noTolerance                 = 0.1

	// A start checks a refusal only if it follows within this share of a gap. A later one, such as the retry
	// of a client that has slept, is served because the limit has had time to recover.
	promptly = 0.5

	// longRetryAfter is the shortest that says how long an outage lasts. Many services always send one second.
	longRetryAfter = 2 * time.Second
)

// evidence is what refusals have shown since the last trip.
type evidence struct {
	score      float64
	suspect    float64   // the weight of the refusals that are not yet confirmed or shown false
	suspectAt  time.Time // the time of the last
	rechecking bool      // whether one start has been served since
}

// A trip is a score that reached the threshold. Work that began before it does not trip the scope again.
type trip struct {
	at      time.Time
	cause   time.Time // the start of the work whose refusal it was, or Never once later work has been served
	told    bool      // whether that refusal had a long Retry-After
	pending bool      // whether nothing has been served since
}

func (p trip) precedes(t turn) bool { return t.at.After(p.at) }

// A refusal is what a scope is told of one.
type refusal struct {
	turn
	weight     float64 // zero if another scope answers for it
	retryAfter time.Duration
	workers    int
}

func (s *scope) serve(now time.Time, t turn) {
	if s == nil {
		return
	}
	if s.pacer != nil {
		s.pacer.Served()
	}
	if !s.lastTrip.precedes(t) {
		s.serveLate(t)
		return
	}
	wasOpen := s.open()
	s.breaker.Served(now)
	s.lastTrip.pending, s.probing = false, false
	s.tolerance *= keptAtSuccess
	s.score = max(s.score-s.of.credit(), 0)
	switch {
	case wasOpen:
		s.evidence, s.waitEnds = evidence{}, now
		s.pacer.Resume(now)
	case s.suspect > 0 && !t.at.Before(s.suspectAt):
		s.falseAlarm(now, t)
	case s.isNewcomer(t) && !s.healthy(now): // the limit may bind only the keys that came before
		s.pacer.Raise(now, 1)
	}
}

// serveLate takes the success of work that began before the last trip. Refusals come back sooner than
// answers, so a false alarm can show after its trip.
func (s *scope) serveLate(t turn) {
	if t.at.After(s.lastTrip.cause) {
		s.lastTrip.cause = Never
		s.tolerate(1)
	}
}

// credit returns what a success takes off the score. Workers that sleep between their client's retries
// cause few refusals, and at the usual credit a limit would fail their reconciles without ever tripping.
func (u *Upstream) credit() float64 {
	if u.retried {
		return credit / 4
	}
	return credit
}

func (s *scope) isNewcomer(t turn) bool { return !t.arrived.Before(s.newcomers) }

func (s *scope) tolerate(strength float64) {
	s.tolerance = min(s.tolerance+strength*toleranceStep, maxTolerance)
}

// falseAlarm takes a success that followed a refusal. A limit that was only just reached explains one,
// so the first passes the turn on again, and only a second in a row raises the rate.
func (s *scope) falseAlarm(now time.Time, t turn) {
	strength := min(s.suspect, 1)
	switch {
	case s.healthy(now):
		s.tolerance = max(s.tolerance, toleranceStep)
	case t.at.Sub(s.suspectAt).Seconds()*s.pacer.Rate(now) > promptly:
		// It came too late to show anything.
	case !s.rechecking:
		s.tolerate(strength)
		s.rechecking, s.spare, s.suspectAt = true, true, now
		return
	default:
		s.pacer.Raise(now, strength)
	}
	s.suspect = 0
}

// refuse reports whether the refusal tripped the scope. Keys keep starting until then, so more calls than the
// threshold may get through.
func (s *scope) refuse(now time.Time, r refusal) (tripped bool) {
	if s.isNewcomer(r.turn) {
		s.newcomers = Never
	}
	s.giveBack(r.turn)
	s.refusedAt = now
	if r.weight == 0 || !s.lastTrip.precedes(r.turn) {
		return false
	}
	s.score += r.weight
	s.suspect += r.weight
	s.suspectAt, s.rechecking = now, false
	if s.score < s.threshold(now, r.workers) {
		return false
	}
	s.trip(now, r)
	return true
}

func (s *scope) threshold(now time.Time, workers int) float64 {
	switch {
	case s.open():
		return openThreshold + s.tolerance/2
	case s.healthy(now):
		return s.of.config.threshold(workers) + s.tolerance
	}
	return limitedThreshold + s.tolerance
}

func (s *scope) trip(now time.Time, r refusal) {
	switch {
	case s.healthy(now):
		s.pace(now)
		s.breaker.Open(now, 0)
		s.openSince = now
	case s.open():
		s.breaker.Refused(now, now, r.retryAfter)
	case s.lastTrip.pending && !s.of.config.BreakerDisabled:
		s.reopen(now)
	default:
		s.pacer.Cut(now)
		s.tolerance *= keptAtCut
	}
	s.configure()
	s.lastTrip = trip{at: now, cause: r.at, told: r.retryAfter >= longRetryAfter, pending: true}
	s.evidence = evidence{}
	s.spare, s.standby = false, false
	s.gapFrom, s.waitEnds = now, now
}

// reopen opens a limited scope. The cooldown goes on from the last outage if little was served since,
// and is never so short that the estimated rate would explain a refused probe.
func (s *scope) reopen(now time.Time) {
	s.breaker.Refused(now, now, 0)
	if gap := pacing.Gap(s.pacer.Estimate()); gap > s.breaker.Cooldown() {
		s.breaker.Open(now, gap)
	}
	s.openSince = now
}

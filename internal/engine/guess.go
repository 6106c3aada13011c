package engine

import (
	"container/list"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// This file guesses what a key that has never run will call. When a guess ends, each key that waits on it runs.
// If it does call an upstream that refuses, that call is held back, and the key then waits on knowledge.

const (
	// severalAttempts in a row have to call an upstream to restore a guess that one has disproved.
	severalAttempts = 8
	// A guess ends when its upstream has refused for guessFor, and the key has waited for probesFor. If the key
	// does call there its call fails, so the probes that its arrival brings on get a chance first.
	guessFor, probesFor = time.Minute, 10 * time.Second
)

type guesses struct {
	streaks     []streak
	anyEnded    bool      // whether any of the controller's attempts has
	guessing    list.List // of the attempts that wait on a guess, oldest first
	newestFirst bool      // whether the last attempt that disproved one came from the newest end of a line
	lastEvent   time.Time
	guessAlarm  alarm
}

// A streak is the latest attempts in a row that called an upstream, and those that made one kind of request there.
type streak struct {
	host           string
	kind           upstream.Kind
	calls, theKind run
}

type run struct {
	length int
	broken time.Time // when an attempt last did otherwise, or zero if none has
}

func (r run) stands() bool {
	if r.broken.IsZero() {
		return r.length > 0
	}
	return r.length >= severalAttempts
}

func (g *guesses) streakOf(host string) *streak {
	if i := slices.IndexFunc(g.streaks, func(s streak) bool { return s.host == host }); i >= 0 {
		return &g.streaks[i]
	}
	return nil
}

// called notes an attempt's first call to an upstream. It counts at once, since that call may wait long for a limit.
func (g *guesses) called(now time.Time, host string) {
	if s := g.streakOf(host); s != nil {
		s.calls.length++
		return
	}
	s := streak{host: host, calls: run{length: 1}}
	if g.anyEnded {
		s.calls.broken = now
	}
	if len(g.streaks) < maxRoutes {
		g.streaks = append(g.streaks, s)
	} else if i := slices.IndexFunc(g.streaks, func(s streak) bool { return s.calls.length == 0 }); i >= 0 {
		g.streaks[i] = s
	}
}

// learn compares an attempt that has ended with each streak.
func (g *guesses) learn(now time.Time, a *Attempt) {
	g.anyEnded = true
	for i := range g.streaks {
		s := &g.streaks[i]
		use, needed := a.needsHost(s.host)
		switch {
		case !needed:
			s.calls = run{broken: now}
		case use.Kind == s.kind || s.theKind.length == 0:
			s.kind = use.Kind
			s.theKind.length++
			continue
		default:
			s.kind, s.theKind = use.Kind, run{1, now}
		}
		g.newestFirst = a.wait == nil || !a.wait.place.fromOldest
	}
}

func (a *Attempt) needsHost(name string) (upstream.Use, bool) {
	for i := range a.visits {
		if a.visits[i].host.name == name {
			return a.needs(&a.visits[i])
		}
	}
	return upstream.Use{}, false
}

// expectGuess adds a claim for the upstream of a streak, if the guess stands.
func (a *Attempt) expectGuess(now time.Time, s *streak) {
	h := a.c.e.hosts[s.host]
	if h == nil || !a.c.anyEnded {
		return
	}
	anyKind := a.guess(now, h, upstream.Kind{}, s.calls)
	if !anyKind.guessEnds.After(now) {
		return
	}
	a.guessKind(now, h, s, s.calls)
	a.c.e.addClaim(anyKind)
}

// guessKind adds a claim for the kind of request of a streak, if that guess stands too.
func (a *Attempt) guessKind(now time.Time, h *host, s *streak, also ...run) {
	if s.kind == (upstream.Kind{}) {
		return
	}
	c := a.guess(now, h, s.kind, s.theKind)
	for _, r := range also {
		c.guessEnds = upstream.Earlier(c.guessEnds, a.guess(now, h, s.kind, r).guessEnds)
	}
	if c.guessEnds.After(now) {
		a.c.e.addClaim(c)
	}
}

// guess returns a claim that rests on a run. The guess stands until its guessEnds, which is now if it has ended,
// and Never while the upstream only paces its keys.
func (a *Attempt) guess(now time.Time, h *host, kind upstream.Kind, r run) claim {
	c := claim{host: h, who: a.who(h), guessEnds: upstream.Never}
	c.who.Kind, c.who.Guessed = kind, true
	switch since := h.RefusingSince(now, &c.who); {
	case !r.stands():
		c.guessEnds = now
	case since.IsZero():
	case r.broken.After(since):
		// Calls that are held back end at once, and would soon restore the guess for keys that it is wrong about.
		c.guessEnds = now
	default:
		c.guessEnds = upstream.Later(since.Add(guessFor), a.arrived.Add(probesFor))
	}
	return c
}

// reviewGuesses requeues one key whose guess has ended. It runs at each start and end of an attempt, so
// all such keys follow one by one, and those that are left when the guess stands again stay where they are.
func (c *controller) reviewGuesses(now time.Time) {
	if c.guessing.Len() == 0 {
		return
	}
	ends := [...]*list.Element{c.guessing.Front(), c.guessing.Back()}
	if c.newestFirst {
		slices.Reverse(ends[:])
	}
	again := now.Add(upstream.MaxWait)
	for _, element := range ends {
		a := element.Value.(*Attempt)
		at := a.guessEnds(now)
		if !at.After(now) {
			a.requeue()
			break
		}
		again = upstream.Earlier(again, at)
	}
	c.guessAlarm.set(c.e, again, c.reviewGuesses)
}

// guessEnds returns when the guess that a key waits on ends.
func (a *Attempt) guessEnds(now time.Time) time.Time {
	for _, c := range a.expected(now) {
		if c.host == a.wait.host && c.who.Kind == a.wait.who.Kind {
			return c.guessEnds
		}
	}
	return now
}

package upstream

import (
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

const (
	// A key's backoff doubles from firstBackoff, so that a chance refusal costs about what
	// it would with no throttle.
	firstBackoff = 10 * time.Millisecond
	// A key at fault backs off as if it had been refused faultRefusals times, for about a second.
	// After lastingRefusals its trouble is worth a line in the log.
	faultRefusals, lastingRefusals = 8, 10
	// A backoff stays under half the time since the first refusal plus graceBackoff, so that the
	// end of the trouble is never noticed much later than with quick retries.
	graceBackoff = 3 * time.Second
	maxBackoff   = 10 * time.Minute
	// Where calls are refused at random, even a key that looks at fault may only be unlucky. So
	// noisyAge divides that time in place of two, and the backoff stays under noisyBackoff.
	noisyAge, noisyBackoff = 8, 10 * time.Second
	// That allowance ends when a key has been refused beyondLuck times as often as chance explains.
	beyondLuck = 2
	// eventBackoff is the longest backoff that an event has to sit out.
	eventBackoff = 50 * time.Second
	// maxStrikes puts a key at fault however the others fare, since bad keys hide each other.
	maxStrikes = 3
	// forgetKey is how long a key is remembered after it could have come back.
	forgetKey = time.Hour
	// longWork is the number of calls from which a refusal wastes much work.
	longWork = 10
	// manyCalls is more than a client makes to find a registry and log in.
	manyCalls = 5
)

// key is what is known of a key from its first refusal until it is served.
type key struct {
	suspicion
	scope *limiter // whose totals the suspicion refers to
	run   int      // the number of the scope's run that it was last counted in

	first, last time.Time // its first refusal and its latest
	retryAfter  time.Duration
	refusals    int
	grace       int     // refusals that do not lengthen its backoff, since chance explains them
	strikes     int     // refusals since a key at fault was last served after all
	acquittals  int     // the scope's count of those, when strikes began
	spread      float64 // from 0 to 1, so that keys refused together do not return together

	calls, mostCalls int // served before the latest refusal, and before any

	atFault bool
	noisy   bool // whether its refusals may be bad luck, in a scope that refuses at random
	event   bool // whether an event has come since the latest refusal
}

// key returns the record of a key that has just been refused.
func (u *Upstream) key(now time.Time, id uint64) *key {
	k := u.keys[id]
	if k == nil {
		k = &key{first: now}
		u.keys[id] = k
	}
	k.spread = u.random.Float64()
	return k
}

// progresses reports whether this is long work that was refused at another point than last
// time. A bad key is refused at the same point, and a limit stops it anywhere.
func (k *key) progresses(calls int) bool {
	return calls > 0 && calls != k.calls && max(calls, k.mostCalls) >= manyCalls
}

// refuse counts a refusal, and reports whether the key answers for it alone.
func (k *key) refuse(now time.Time, r refusal, scope *limiter) bool {
	if r.progress {
		*k = key{first: now, spread: k.spread, mostCalls: k.mostCalls}
	}
	if k.acquittals != scope.acquittals {
		k.acquittals = scope.acquittals
		k.atFault = false
		k.strikes = 0
		k.scope = nil
	}
	k.grace = scope.byChance() / 2
	k.noisy = k.grace > 0 && k.strikes < beyondLuck*scope.byChance()
	if k.atFault {
		k.grace = 0
	}
	k.last = now
	k.retryAfter = r.retryAfter
	k.refusals++
	k.strikes++
	k.calls = r.calls
	k.mostCalls = max(k.mostCalls, r.calls)
	k.event = false
	if k.atFault || r.repeat {
		return k.atFault
	}
	scope.tally.refused++
	if k.scope != scope {
		k.scope = scope
		k.suspicion = suspicion{base: scope.tally}
	} else {
		k.own.refused++
	}
	if (k.evidence(scope.tally) >= keyEvidence || k.strikes >= maxStrikes) && k.strikes > scope.byChance() {
		k.atFault = true
		k.refusals = max(k.refusals, faultRefusals)
		scope.tally.refused-- // or bad keys would hide each other
	}
	return k.atFault
}

// until returns when the key may call again.
func (k *key) until(c Config) time.Time {
	backoff := firstBackoff
	age := k.last.Sub(k.first)
	longest := min(age/2+graceBackoff, maxBackoff)
	if k.noisy {
		longest = min(age/noisyAge+graceBackoff, noisyBackoff)
	}
	if c.BreakerDisabled { // then this is all that protects the upstream
		backoff = c.MinCooldown
		longest = max(maxBackoff/2, backoff)
	}
	const spread = 0.25
	doubled := math.Ldexp(backoff.Seconds(), max(k.refusals-1-k.grace, 0))
	backoff = times.Seconds(min(doubled, longest.Seconds()) * (1 - spread*k.spread))
	if k.event {
		backoff = min(backoff, eventBackoff)
	}
	return k.last.Add(max(backoff, c.Obey(k.retryAfter)))
}

func (k *key) expired(now time.Time, c Config) bool { return now.Sub(k.until(c)) > forgetKey }

func (u *Upstream) keyWait(c Caller) Wait {
	k := u.keys[c.Key]
	if k == nil {
		return Wait{}
	}
	until := k.until(u.config)
	w := Wait{Key: until, Hold: until, Suspicion: k.refusals + int(u.config.Obey(k.retryAfter).Seconds())}
	// If the keys that were never refused keep failing as probes, they may be the bad ones.
	if l := u.answerable(c); l.trip.probes > firstProbes && l.trip.pick() == Random && !k.atFault && k.run != l.run.number {
		w.Suspicion = 0
	}
	return w
}

// Event says that a key has changed, so that a long backoff of its own may be out of date.
func (u *Upstream) Event(id uint64) {
	if k := u.keys[id]; k != nil {
		k.event = true
	}
}

// Forget says that a key needs nothing more of the upstream.
func (u *Upstream) Forget(id uint64) { delete(u.keys, id) }

// obey holds a key for a refusal that nobody is blamed for.
func (u *Upstream) obey(now time.Time, c Caller, retryAfter time.Duration) {
	if c.Key != 0 {
		k := u.key(now, c.Key)
		k.last = now
		k.retryAfter = retryAfter
		k.refusals++
	}
}

// acquit forgets a key that has been served. If it was thought to be at fault, so may the others
// be wrongly, as when a tight limit has refused every key a few times.
func (u *Upstream) acquit(c Caller) {
	if k := u.keys[c.Key]; k != nil && k.atFault {
		u.answerable(c).acquittals++
	}
	u.Forget(c.Key)
}

package quota

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/times"
)

// answerTime is how long calls that have not been answered count against an allowance.
const answerTime = 30 * time.Second

// account is the latest reading of an allowance.
type account struct {
	tenant    string // whose answer it was
	remaining int
	asked     time.Time // when the call with that answer started
	reset     time.Time
	step      time.Duration // how long one call takes to come back, or zero if all do at the reset

	next  time.Time // when one call is worth trying, or zero if some remain
	start time.Time // when new work is worth starting, or zero if enough remain

	pending int       // calls that have started and not been answered
	taken   time.Time // when the latest of them did
}

func (a *account) spent(now time.Time) bool { return a.remaining == 0 && now.Before(a.reset) }

// early reports whether a call was sent when, by this reading, nothing was left for it.
func (a *account) early(answer Answer) bool {
	return a != nil && answer.Started.After(a.asked) && answer.Started.Before(a.next)
}

// answeredAt returns how long to wait for the calls under way, if they may use all that
// remains. Only an answer can say whether there is more.
func (a *account) answeredAt(cost int) time.Time {
	if a.pending < max(a.remaining/cost, 1) {
		return time.Time{}
	}
	return a.taken.Add(answerTime)
}

// observe takes a reading, unless a later call's has overtaken it. New work needs cost calls.
func (a *account) observe(now time.Time, answer Answer, charged bool, cost int) {
	overtaken := answer.Started.Before(a.asked) || answer.Started.Equal(a.asked) && answer.Remaining > a.remaining
	// Free calls would otherwise put off the next try for as long as they kept coming.
	if overtaken || !charged && answer.Remaining == a.remaining && now.Before(a.start) {
		return
	}
	step := answer.Soonest
	if step > 0 && answer.Refused && a.spent(now) {
		// The call did not come back as soon as it might have. An early one shows nothing.
		step = max(step, a.step)
		if !answer.Started.Before(a.next) {
			step = max(step, 2*a.step)
		}
	}
	a.tenant = answer.Tenant
	a.remaining = answer.Remaining
	a.asked = answer.Started
	a.reset = now.Add(answer.Reset)
	a.step = min(step, answer.Reset)
	a.next, a.start = time.Time{}, time.Time{}
	switch {
	case a.step > 0 && a.remaining < cost:
		a.start = answer.Started.Add(a.step + time.Duration(cost-1-a.remaining)*answer.Soonest)
		if a.remaining == 0 {
			a.next = answer.Started.Add(a.step)
		}
	case a.remaining == 0:
		a.next, a.start = a.reset, a.reset
	}
	a.limit(now.Add(answer.Longest))
}

// limit brings every wait forward to the given time, at the latest.
func (a *account) limit(latest time.Time) {
	for _, t := range [...]*time.Time{&a.reset, &a.next, &a.start} {
		if t.After(latest) {
			*t = latest
		}
	}
}

// expired reports whether the reading holds nothing any more.
func (a *account) expired(now time.Time) bool {
	return a.pending == 0 && now.After(times.Later(a.reset, a.start))
}

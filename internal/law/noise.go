package law

import (
	"math"
	"time"
)

const (
	// maxNoise is the highest share of refusals that passes for noise.
	maxNoise = 0.88
	// allowance is the multiple of the noise that is tolerated, since chance varies.
	allowance = 1.6
	// A run of baseRun refusals is tolerated, and runGrowth more for each unit of noise.
	baseRun, runGrowth = 3, 10
	// noiseMemory is the number of safe calls that the share rests on.
	noiseMemory = 100
	// unlikely is the chance under which a run of safe calls that are served disproves the share.
	unlikely = 0.03
	// While there is noise, testItems items go at a safe rate after each cut. If there has been
	// no cut for recheckItems, the next refusal is one, and that interval doubles.
	testItems, recheckItems, maxRecheck = 8, 60, 4000
	// An estimate that is not well founded is tested with firstTest items, if that takes less than
	// cheapTest or the estimate is falling.
	firstTest, cheapTest = 5, 5 * time.Second
	// slowestTest is the most that a test divides the rate by.
	slowestTest = 3
	// prior is the number of safe calls that are taken to have been served before any was sent.
	prior = 3
	// bestFade is the weight that the best safe rate keeps at each cut, since a limit can fall.
	bestFade = 0.8
	// A run of refusals that opens a breaker counts as pausedRefusals, and as none if it takes
	// outagePauses cooldowns.
	pausedRefusals, outagePauses = 2, 4
)

// noise recognises refusals that do not depend on the rate, as when an upstream sheds a share
// of everybody's calls. Slowing down for those would never end.
type noise struct {
	safeQPS float64 // a rate that the upstream has just kept up, or zero
	best    float64 // the highest such rate of late, so that a falling estimate makes every call safe

	tested, refused float64 // calls sent at that rate or under
	clean           float64 // those of them since the latest refusal
	// claimed is the highest share since then, which is the one that those calls test. The present
	// share falls with each of them, so they would never be too many for it.
	claimed float64
	// Refusals of such calls count once a later call is served, since an outage begins alike.
	pending, pendingCall int
	paused               bool // whether a breaker has opened since the first of those
	pauses               int  // cooldowns since the breaker was closed

	credit              float64 // refusals that would be tolerated now
	testUntil, interval int     // the call that ends the latest test, and the calls until the next is due
}

// share returns the share of calls that is refused at any rate.
func (n *noise) share() float64 { return min(n.refused/(n.tested+prior), maxNoise) }

func (n *noise) tolerated() float64 { return min(allowance*n.share(), (1+n.share())/2) }

func (n *noise) fullCredit() float64 { return baseRun + runGrowth*n.share() }

// take counts the start of a call, and returns whether it is safe.
func (n *noise) take(safe bool) bool {
	n.credit += n.tolerated()
	if !safe {
		return false
	}
	if n.clean == 0 {
		n.claimed = 0
	}
	n.claimed = max(n.claimed, n.share())
	if n.pending == 0 && math.Pow(1-n.claimed, n.clean) < unlikely {
		n.tested, n.refused, n.claimed, n.interval = 0, 0, 0, 0
	}
	if n.tested > noiseMemory {
		n.tested, n.refused = n.tested/2, n.refused/2
	}
	n.tested++
	n.clean++
	return true
}

// discard takes back a call that says nothing.
func (n *noise) discard(m Mark) {
	if m.safe {
		n.tested, n.clean = max(n.tested-1, n.refused), max(n.clean-1, 0)
	}
}

// explains counts a refusal, and reports whether it is within the noise.
func (n *noise) explains(m Mark, latest int) bool {
	if m.safe {
		n.pending++
		n.pendingCall = max(n.pendingCall, m.call)
		n.clean = 0
	}
	// Calls under way have earned credit that they may yet need.
	n.credit = min(n.credit, n.fullCredit()+n.tolerated()*float64(latest-m.call))
	// A limit could hide under the noise for ever, so it is tested again from time to time.
	if n.share() == 0 || n.credit < 1 || latest > n.testUntil+n.interval {
		return false
	}
	n.credit--
	return true
}

// confirm takes a call that was served. It reports whether that shows more noise than was tolerated.
func (n *noise) confirm(m Mark) (surprise bool) {
	if n.pending == 0 || m.call <= n.pendingCall {
		return false
	}
	tolerated := n.tolerated()
	if n.paused {
		n.pending = min(n.pending, pausedRefusals)
	}
	n.paused = false
	n.refused = min(n.refused+float64(n.pending), n.tested)
	n.pending = 0
	if n.share() <= tolerated {
		return false
	}
	n.credit = n.fullCredit()
	if tolerated == 0 {
		n.testUntil = max(n.testUntil, m.call)
		n.interval = recheckItems
	}
	return true
}

func (n *noise) pause() {
	n.pauses++
	n.paused = n.pending > 0
	n.interval = 0
	if n.pauses >= outagePauses {
		n.pending = 0
	}
}

// test takes a new estimate and the sample that led to it. A well-founded estimate is itself a
// safe rate. If it is not, or allows for noise, the next few items are held to one.
func (n *noise) test(e, before estimate, s sample, item float64, latest int) {
	n.best = max(s.safe(), n.best*bestFade)
	n.testUntil = latest
	n.safeQPS = max(min(s.safe(), e.qps), e.qps/slowestTest)
	switch {
	case !e.measured():
		n.safeQPS = 0
	case n.share() > 0:
		n.testUntil += int(testItems * item)
	case !e.wellFounded(item):
		if firstTest*item/n.safeQPS < cheapTest.Seconds() || e.qps*differs < before.qps && before.measured() {
			n.testUntil += int(firstTest * item)
		}
	default:
		n.safeQPS = e.evidence.rate()
	}
	if n.share() > 0 {
		n.interval = min(max(2*n.interval, int(recheckItems*item)), maxRecheck)
	}
}

// presume takes calls that were under way together for a few safe ones, if enough were served.
func (n *noise) presume(served, refused, item float64, latest int) {
	const fewServed, leastServed = 3, 0.25 // calls, and their share
	if all := served + refused; n.safeQPS == 0 && served >= fewServed && served/all >= leastServed {
		calls := min(all, testItems)
		n.tested = calls
		n.assume(refused/all*calls/(calls+prior), calls, latest, recheckItems*item/2)
	}
}

// assume sets the share, as if at least so many safe calls had shown it. It is tested again
// when recheck calls have followed the latest.
func (n *noise) assume(share, calls float64, latest int, recheck float64) {
	n.tested = max(n.tested, calls)
	n.refused = share * (n.tested + prior)
	n.credit = n.fullCredit()
	n.testUntil = latest
	n.interval = int(recheck)
}

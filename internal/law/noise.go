package law

import (
	"math"
	"math/bits"
)

const (
	// suspectFall is the share of its peak under which a falling estimate is tested.
	suspectFall = 0.75
	// A trial has from minTrial to maxTrial calls: about twice as many as have been
	// served for each refusal of the fall.
	minTrial, maxTrial = 7, 32
	// maxNoise is the highest share of refusals that passes for noise.
	maxNoise = 0.7
	// allowance is the multiple of the noise that is tolerated, since chance varies.
	allowance = 1.6
	// runs is the number of refusals in a row that are tolerated, for each unit of noise.
	runs = 10
	// trialMemory is the number of calls in trials that the share of noise rests on.
	trialMemory = 48
)

// noise recognises refusals that do not depend on the rate, as when an upstream
// sheds a share of everybody's calls. Slowing down for those would never end.
type noise struct {
	// The present fall: the estimate that it began at, and its cuts and served calls.
	peak, cuts, served float64
	undo               float64 // the peak before the latest trial

	trial           trial
	recheck         int
	tested, refused float64 // calls in earlier trials
	credit          float64 // refusals that would be tolerated now
}

// trial is a few calls at half the rate that the upstream was seen to serve.
type trial struct {
	qps         float64
	first, last int
	// Bit i says how call first+i ended. None is set while it is under way.
	served, refused, discarded uint64
}

func (t *trial) bit(call int) uint64 {
	if call < max(t.first, 1) || call > t.last {
		return 0
	}
	return 1 << (call - t.first)
}

// result counts the calls between the first and the last that were served. Before
// the first the upstream may still have been in debt, and after the last it may be down.
func (t *trial) result() (tested, refused float64) {
	if t.served == 0 {
		return 0, 0
	}
	between := uint64(1)<<bits.Len64(t.served) - uint64(2)<<bits.TrailingZeros64(t.served)
	return float64(bits.OnesCount64(between &^ t.discarded)), float64(bits.OnesCount64(between & t.refused))
}

// totals returns what the trials have shown. One with no refusal, which the earlier ones make
// unlikely, overrules them.
func (n *noise) totals() (tested, refused float64) {
	tested, refused = n.trial.result()
	if refused == 0 && math.Pow(1-n.refused/(n.tested+1), tested) < unlikely {
		return 0, 0
	}
	return tested + n.tested, refused + n.refused
}

// share returns the share of calls that is refused at any rate.
func (n *noise) share() float64 {
	tested, refused := n.totals()
	if refused < 0.5 {
		return 0
	}
	return min(refused/(tested+1), maxNoise)
}

func (n *noise) tolerated() float64 { return min(allowance*n.share(), (1+n.share())/2) }

func (n *noise) fullCredit() float64 { return 3 + runs*n.share() }

// take counts the start of a call, and returns the rate of the trial that it is in, or zero.
func (n *noise) take(call int) (qps float64) {
	n.credit += n.tolerated()
	if call < n.trial.last {
		return n.trial.qps
	}
	return 0
}

// explains counts a refusal, and reports whether it is in a trial or within the noise.
func (n *noise) explains(call, latest int) bool {
	// Calls under way have earned credit that they may yet need.
	n.credit = min(n.credit, n.fullCredit()+n.tolerated()*float64(latest-call))
	if bit := n.trial.bit(call); bit != 0 {
		n.trial.refused |= bit
		return true
	}
	if n.credit < 1 || n.share() == 0 {
		return false
	}
	n.credit--
	return true
}

// stale reports whether the share is due to be tested again. Else a limit could hide under it.
func (n *noise) stale(latest int) bool { return n.share() > 0 && latest > n.trial.last+n.recheck }

// settle records a call that was served. It reports whether the trial has now shown noise.
func (n *noise) settle(call int) bool {
	_, before := n.trial.result()
	n.trial.served |= n.trial.bit(call)
	if _, after := n.trial.result(); before > 0 || after == 0 {
		return false
	}
	n.credit = n.fullCredit()
	return true
}

// watch follows the estimate after a cut, and begins a trial if one is due.
func (n *noise) watch(e, before estimate, sending, served, elapsed, item float64, latest int) {
	tried := n.trial.last > 0
	if !before.measured() && n.share() == 0 {
		n.peak = max(n.peak, sending)
	}
	if e.qps >= n.peak {
		n.peak, n.cuts, n.served = e.qps, 0, 0
	} else {
		n.cuts++
		n.served += served
	}
	fall := suspectFall
	if n.trial.served != 0 && n.share() == 0 {
		fall = secondFall
	}
	falling := e.qps < fall*n.peak
	if !before.measured() && minTrial*item/(e.qps/2) > 10 && !tried {
		n.peak, falling = e.qps, false
	}
	if !falling && !n.stale(latest) {
		return
	}
	if n.share() == 0 {
		n.recheck = 0
	}
	n.recheck = min(max(2*n.recheck, int(recheck*item)), 2000)
	tested, refused := n.totals()
	weight := min(trialMemory/(tested+1), 1)
	n.tested, n.refused = tested*weight, refused*weight
	if n.refused < 0.5 {
		n.tested, n.refused = 0, 0
	}
	length := min(max(2*n.served/max(n.cuts, 1), minTrial*item), longTrial*item, maxTrial)
	n.trial = trial{qps: max(min(e.evidence.rate()/2, 0.75*served/elapsed), e.evidence.rate()/4), first: latest + 1, last: latest + int(length)}
	n.undo, n.peak, n.cuts, n.served = n.peak, e.qps, 0, 0
}

// abandon ends a trial early.
func (n *noise) abandon() {
	n.trial.qps = 0
	n.trial.last = min(n.trial.last, n.trial.first+bits.Len64(n.trial.served)-1)
}

// presume takes calls that were under way together for a trial.
func (n *noise) presume(served, refused, item float64, latest int) {
	if n.trial.served == 0 {
		weight := min(minTrial/(served+refused), 1)
		n.tested, n.refused = (served+refused)*weight, refused*weight
		n.credit = n.fullCredit()
		n.recheck = latest + int(recheck*item)/2
	}
}

var recheck, longTrial, secondFall, unlikely = 60.0, 16.0, 0.6, 0.1

package pacing

// noise recognises refusals that do not depend on the rate, as when an upstream
// sheds a share of everyone's calls. Slowing down for those would never end.
type noise struct {
	// The present fall of the estimate.
	from     Mark
	peak     float64
	falls    int     // cuts that lowered it, less those that did not
	refusals float64 // since it began

	trough float64 // where the latest fall was undone, until that is borne out
	errors int     // how often it was not

	share  float64 // the refusals that are put up with, for each item served
	credit float64
}

const (
	// A real limit is found in fewer cuts than longFall, or by a smaller factor. So
	// is a share of one, where clients that compete for it slow down together.
	longFall, deepFall = 12, 4
	// maxShare, in refusals for each item served, is more than noise would give.
	maxShare = 2
	// maxCredit is the longest run of refusals that passes for noise.
	maxCredit = 8
)

func (n *noise) served() { n.credit = min(n.credit+n.share, maxCredit) }

// explains counts a refusal, and reports whether it is within the noise.
func (n *noise) explains() bool {
	if n.refusals++; n.credit < 1 {
		return false
	}
	n.credit--
	return true
}

// check takes the rate served up to the first cut after a fall was undone. If going
// faster gained nothing, or doubled the share of refusals, it was a limit, and the
// next fall has to be longer.
func (n *noise) check(refusal Mark, served float64) {
	if n.trough > 0 && (served < 1.5*n.trough || n.refusals > n.share*(refusal.items-n.from.items)) {
		*n = noise{errors: n.errors + 1}
	}
	n.trough = 0
}

// revise returns the estimate to go on with after a cut. If it has kept falling
// to no effect, that is the one from before the fall.
func (n *noise) revise(refusal Mark, before, after float64) (estimate float64, restored bool) {
	n.share *= 0.8 // if it was a limit after all, this soon puts up with nothing
	if n.falls == 0 {
		if n.share < 0.1 {
			n.peak = 0
		}
		n.from, n.peak, n.refusals = refusal, max(n.peak, before), 0
	}
	if after > 0.95*before {
		n.falls = max(n.falls-1, 0)
		return after, false
	}
	if n.falls++; n.falls < longFall<<min(n.errors, 8) || after > n.peak/deepFall {
		return after, false
	}
	share := n.refusals / (refusal.items - n.from.items + 1)
	if n.falls = 0; share > maxShare {
		return after, false
	}
	n.from, n.refusals = refusal, 0
	n.share, n.credit, n.trough = 2*share, maxCredit, after
	return n.peak, true
}

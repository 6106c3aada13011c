package pacing

import "slices"

// Slots caps the work that runs at once. Its owners take turns: whoever gets a
// slot goes to the back of the line, however much more it has to do.
type Slots[Owner comparable] struct {
	// Limit is the cap, or zero for none. Lowering it interrupts nothing.
	Limit int

	used int
	line []Owner
}

// Join puts an owner with waiting work at the back of the line, unless it is
// in the line already.
func (s *Slots[Owner]) Join(owner Owner) {
	if !slices.Contains(s.line, owner) {
		s.line = append(s.line, owner)
	}
}

// Leave takes an owner out of the line.
func (s *Slots[Owner]) Leave(owner Owner) {
	if i := slices.Index(s.line, owner); i >= 0 {
		s.line = slices.Delete(s.line, i, i+1)
	}
}

// Grant offers a free slot to each owner in turn, until start reports that one
// has taken it. An owner that declines keeps its place. Only for an owner that
// accepts may start call Leave.
func (s *Slots[Owner]) Grant(start func(Owner) bool) bool {
	if s.Full() {
		return false
	}
	for _, owner := range s.line {
		if !start(owner) {
			continue
		}
		s.used++
		if i := slices.Index(s.line, owner); i >= 0 {
			s.line = append(slices.Delete(s.line, i, i+1), owner)
		}
		return true
	}
	return false
}

// TryTake takes a slot if one is free and nobody is in line.
func (s *Slots[Owner]) TryTake() bool {
	if s.Full() || s.Contended() {
		return false
	}
	s.used++
	return true
}

// Contended reports whether anybody is in line.
func (s *Slots[Owner]) Contended() bool { return len(s.line) > 0 }

// Release frees a slot.
func (s *Slots[Owner]) Release() { s.used-- }

// Used returns the number of slots taken.
func (s *Slots[Owner]) Used() int { return s.used }

// Full reports whether the cap is reached.
func (s *Slots[Owner]) Full() bool { return s.Limit > 0 && s.used >= s.Limit }

package upstream

// This file learns which requests spend which quota.

// A shape is what answers have shown of one shape of request.
type shape struct {
	name    string // of the quota that they announce
	counted bool   // whether that quota can refuse it
	free    bool   // whether it has been seen to spend nothing
}

// kindOf returns the kind of a request, as far as earlier answers have shown.
func (u *Upstream) kindOf(r *Request) Kind {
	if !r.HTTP || len(u.byName) == 0 {
		return Kind{Write: r.Write}
	}
	s, known := u.shapes[r.Shape]
	if !known {
		s = shape{name: u.latestName}
	}
	if !known && u.catchAll != nil && !r.MayBeFree {
		s = shape{name: *u.catchAll, counted: true}
	}
	// A reserve has to hold, so there a request is free only once an answer has shown that.
	mustAssume := u.config.Reserve > 0 && !s.free
	if s.counted || mustAssume {
		return Kind{r.Write, true, s.name}
	}
	return Kind{Write: r.Write}
}

func (u *Upstream) hearNoQuota(r *Request, a Answer) {
	matters := u.catchAll != nil || u.config.Reserve > 0
	if _, known := u.shapes[r.Shape]; matters && !known && !a.Refused {
		u.setShape(r, shape{free: true})
	}
}

func (u *Upstream) hearShape(r *Request, a Answer, before, after *quota) {
	name, s := a.Quotas[0].Name, u.shapes[r.Shape]
	s.counted = s.counted || !r.MayBeFree || ranOut(a)
	// Other requests spend the quota too, so only one that was alone in flight can show that it spent nothing.
	spentNothing := !before.heard.IsZero() && after.remaining >= float64(int(before.left(after.heard)))
	alone := !r.Sent.Before(before.heard) && u.seats.requests <= 1
	switch {
	case s.counted, !spentNothing, s.name != name:
		s.free = false
	case alone && after.remaining > 0:
		s.free = true
	}
	s.name = name
	u.setShape(r, s)
}

func (u *Upstream) setShape(r *Request, s shape) {
	if len(u.shapes) >= maxShapes {
		clear(u.shapes)
	}
	u.shapes[r.Shape] = s
}

// countShape counts a new shape of request that spends a quota.
func (u *Upstream) countShape(common *commonQuota, r *Request, name string) {
	if _, known := u.shapes[r.Shape]; known || r.MayBeFree {
		return
	}
	common.shapes++
	if common.shapes == manyShapes {
		u.catchAll = &name
	}
}

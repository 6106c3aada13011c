package engine

// This file is a Door's shortcut for a healthy item. It applies when nothing about
// the item depends on the time, and skips the gate and most readings of the clock,
// which would be two thirds of the cost.

// timeless reports whether the shortcut applies.
func (c *controller) timeless() bool {
	e := c.e
	return c.unpaced && !c.bound && c.home.state == Healthy && len(c.queues) == 0 &&
		e.checked && len(e.strays) == 0 && !e.slots.Contended()
}

// walkIn takes a slot if the shortcut applies. The caller holds the lock, and may
// use the engine's last reading of the clock as the item's start.
func (c *controller) walkIn() bool {
	if !c.timeless() || !c.e.slots.TryTake() {
		return false
	}
	c.running++
	if c.walks++; c.walks%8 == 0 { // often enough for the streak to notice a lull
		c.streak.see(c.e.now())
	}
	return true
}

// walkOut ends an item that succeeded, if it met no upstream and the shortcut applies.
func (c *controller) walkOut(a *Admission) bool {
	c.e.mu.Lock()
	ok := !a.held && a.past == nil && len(a.visits) == 0 && c.timeless()
	if ok {
		a.ended = true
		c.running--
		c.streak.items++
		c.e.slots.Release()
	}
	c.e.mu.Unlock()
	return ok
}

package engine

import "sync"

// maxParcels bounds the callbacks that wait behind a slow one. Beyond it, new ones are dropped.
const maxParcels = 100_000

// courier runs a user's callbacks in order, on a goroutine that lasts only while there are
// any, so that a slow one delays no key.
type courier struct {
	mu      sync.Mutex
	parcels []func()
	out     bool // whether the goroutine is running
}

func (c *courier) send(e *Engine, callback func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.parcels) < maxParcels {
		c.parcels = append(c.parcels, callback)
	}
	if !c.out {
		c.out = true
		go func() {
			for next := c.next(); next != nil; next = c.next() {
				e.contain(next)
			}
		}()
	}
}

func (c *courier) next() func() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.parcels) == 0 {
		c.parcels, c.out = nil, false
		return nil
	}
	next := c.parcels[0]
	c.parcels[0] = nil
	c.parcels = c.parcels[1:]
	return next
}

// cancel drops the callbacks that have not begun.
func (c *courier) cancel() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.parcels = nil
}

// contain runs a user's function where nothing else would recover its panic.
func (e *Engine) contain(f func()) {
	defer func() {
		if r := recover(); r != nil {
			e.Log.Error(nil, "A callback panicked", "panic", r)
		}
	}()
	f()
}

package engine

import "sync"

// maxPending bounds the callbacks that wait behind a slow one. Beyond it, new ones are dropped.
const maxPending = 100_000

// callbacks runs a user's callbacks in order, on a goroutine that lasts only while there are
// any, so that a slow one delays no key.
type callbacks struct {
	mu      sync.Mutex
	pending []func()
	running bool // whether the goroutine is running
}

func (c *callbacks) send(e *Engine, callback func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.pending) < maxPending {
		c.pending = append(c.pending, callback)
	}
	if !c.running {
		c.running = true
		go func() {
			for next := c.next(); next != nil; next = c.next() {
				e.contain(next)
			}
		}()
	}
}

func (c *callbacks) next() func() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.pending) == 0 {
		c.pending = nil
		c.running = false
		return nil
	}
	next := c.pending[0]
	c.pending[0] = nil
	c.pending = c.pending[1:]
	return next
}

// cancel drops the callbacks that have not begun.
func (c *callbacks) cancel() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = nil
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

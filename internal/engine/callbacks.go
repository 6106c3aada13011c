package engine

// maxPending bounds the callbacks that wait behind a slow one. Beyond it, new ones are dropped.
const maxPending = 100_000

// callbacks is a queue of calls to a user's function, with the one that is running first. They run on
// a goroutine that exits when the queue is empty, so that a slow one delays no key.
type callbacks []func()

func (e *Engine) callBack(pending *callbacks, f func()) {
	if len(*pending) >= maxPending {
		return
	}
	*pending = append(*pending, f)
	if len(*pending) > 1 {
		return
	}
	go func() {
		e.lock()
		defer e.unlock()
		for ; len(*pending) > 0; *pending = (*pending)[1:] {
			e.later((*pending)[0])
			e.unlock()
			e.lock()
		}
		*pending = nil
	}()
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

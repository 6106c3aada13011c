package engine

// Handle is embedded in throttle.Throttle. It lets the library's other packages
// reach the engine without an exported method that users could come to rely on.
type Handle struct{ e *Engine }

func (h Handle) engine() *Engine { return h.e }

// Handle returns a handle to e.
func (e *Engine) Handle() Handle { return Handle{e} }

// Of returns the engine of a Throttle, which must not be nil.
func Of(t interface{ engine() *Engine }) *Engine { return t.engine() }

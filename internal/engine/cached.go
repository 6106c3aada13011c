package engine

import "context"

// Cached says that a request with this context was answered from a cache. The success of
// a guarded call around it is then no proof that the upstream serves.
func (e *Engine) Cached(ctx context.Context) {
	in := linkOf(ctx)
	if in.call == nil || in.apart || in.call.host.e != e {
		return
	}
	e.lock()
	defer e.unlock()
	in.call.hasInner = true
}

package engine

import (
	"slices"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// Subscribe returns a channel that is signalled when there is news for other replicas.
func (e *Engine) Subscribe() (changed <-chan struct{}, cancel func()) {
	ch := make(chan struct{}, 1)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.watchers = append(e.watchers, ch)
	return ch, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.watchers = slices.DeleteFunc(e.watchers, func(c chan struct{}) bool { return c == ch })
	}
}

func (e *Engine) signalNews() {
	for _, ch := range e.watchers {
		select {
		case ch <- struct{}{}:
		default:
		}
	}
}

// News returns this replica's latest news of each upstream that has any.
func (e *Engine) News() map[string]upstream.News {
	e.mu.Lock()
	defer e.mu.Unlock()
	all := map[string]upstream.News{}
	for name, h := range e.hosts {
		if n := h.News(); !n.At.IsZero() && (h.state != upstream.Healthy || n.Lifts()) {
			all[name] = n
		}
	}
	return all
}

// Adopt takes over another replica's news of an upstream, or that of an earlier process.
// It counts as a refusal of every controller that has the upstream as its own.
func (e *Engine) Adopt(name string, n upstream.News) {
	now := e.lock()
	defer e.unlock()
	h := e.host(name, now)
	h.Adopt(now, n)
	h.trouble()
	h.changed(now)
	e.dispatch(now)
}

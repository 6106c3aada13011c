package engine

import "github.com/reconcilethrottle/reconcile-throttle/internal/leak"

// NewContexts returns what makes the contexts of the named controller's reconciles.
func NewContexts[K comparable](e *Engine, name string) *leak.Contexts[K] {
	return leak.NewContexts[K](&e.leaks, name, func() bool {
		s := e.Settings()
		return !s.Observe && s.For(name).CancelContext
	})
}

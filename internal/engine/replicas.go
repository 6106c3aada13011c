package engine

import (
	"slices"
	"strings"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// Subscribe returns a channel that is signalled when there is news for other replicas.
func (e *Engine) Subscribe() (changed <-chan struct{}, cancel func()) {
	ch := make(chan struct{}, 1)
	e.lock()
	defer e.unlock()
	e.watchers = append(e.watchers, ch)
	return ch, func() {
		e.lock()
		defer e.unlock()
		e.watchers = slices.DeleteFunc(e.watchers, func(c chan struct{}) bool { return c == ch })
	}
}

// News returns what this replica has to share, by upstream. With Options.Observe it returns nothing,
// so that no other replica is made to wait.
func (e *Engine) News() map[string]upstream.News {
	e.lock()
	defer e.unlock()
	all := map[string]upstream.News{}
	for name, h := range e.hosts {
		if n := h.News(); !n.At.IsZero() && !e.Settings().Observe {
			n.Controllers = e.boundTo(h)
			all[name] = n
		}
	}
	return all
}

// boundTo lists the controllers that have returned an upstream's refusals, so that other replicas hold no others.
// It lists none if the names do not fit, which holds them all.
func (e *Engine) boundTo(h *host) string {
	const longest = 512
	var bound []string
	for _, c := range e.controllers {
		if c.byOther.host != h {
			continue
		}
		if strings.Contains(c.name, ",") {
			return ""
		}
		bound = append(bound, c.name)
	}
	slices.Sort(bound)
	if list := strings.Join(slices.Compact(bound), ","); len(list) <= longest {
		return list
	}
	return ""
}

// Adopt applies the cooldown and rate that another replica, or an earlier process, has shared.
func (e *Engine) Adopt(name string, n upstream.News) {
	now := e.lock()
	defer e.unlock()
	h := e.host(now, names.Upstream(name))
	h.Adopt(now, n)
	h.dispatch(now, "")
}

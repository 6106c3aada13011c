package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
)

// unusedSettings finds the overrides and limits that name nothing, since those are mostly misspelt.
type unusedSettings struct {
	checked bool
	seen    map[string]bool
	alarm   alarm
}

// matched records that a setting has been used.
func (u *unusedSettings) matched(name string) {
	if u.seen == nil {
		u.seen = map[string]bool{}
	}
	if len(u.seen) < 2*maxHosts {
		u.seen[name] = true
	}
}

// checkSettings runs at the first attempt, when the controllers have been set up. An upstream is
// known only once it has been called, so it gets some minutes more.
func (e *Engine) checkSettings(now time.Time) {
	const grace = 5 * time.Minute
	if e.unused.checked {
		return
	}
	e.unused.checked = true
	var known []string
	for _, c := range e.controllers {
		known = append(known, c.name)
	}
	for _, name := range slices.Sorted(maps.Keys(e.Settings().Controllers)) {
		if !e.unused.seen["controller "+name] {
			e.info("Ignoring an override that names no controller", "override", name, "nearest", names.Nearest(name, known))
		}
	}
	if len(e.Settings().Upstreams) == 0 {
		return
	}
	e.unused.alarm.set(e, now.Add(grace), func(time.Time) {
		for _, entry := range e.Settings().Upstreams {
			if !e.unused.seen["upstream "+entry.Name] {
				e.info("A limit in throttle-upstream has matched no upstream so far", "name", entry.Name, "nearest", names.Nearest(entry.Name, slices.Sorted(maps.Keys(e.hosts))))
			}
		}
	})
}

package wrappers

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/go-logr/logr"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
)

// coverage is a runnable that logs which controllers are throttled.
type coverage struct {
	log logr.Logger

	mu        sync.Mutex      // controllers can be added to a running manager
	throttled map[string]bool // has every controller that was added
	except    []string
}

func (c *coverage) record(controller string, throttled bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.throttled[controller] = throttled
}

func (c *coverage) Start(context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	added := slices.Sorted(maps.Keys(c.throttled))
	throttled, others := []string{}, []string{} // not nil, which a JSON log shows as null
	for _, name := range added {
		if c.throttled[name] {
			throttled = append(throttled, name)
		} else {
			others = append(others, name)
		}
	}
	c.log.Info("Controllers added through wrappers.Manager", "throttled", throttled, "notThrottled", others)
	// A misspelt name throttles the controller that it was meant to spare.
	for _, name := range c.except {
		if !slices.Contains(added, name) {
			c.log.Info("A name given to wrappers.Except matches no controller so far", "name", name, "nearest", names.Nearest(name, added))
		}
	}
	return nil
}

// NeedLeaderElection is false so that a standby replica reports too.
func (*coverage) NeedLeaderElection() bool { return false }

package leak

import (
	"maps"
	"sync"
	"weak"

	"github.com/go-logr/logr"
)

// A Finder counts the contexts that outlive their reconciles, by controller.
type Finder struct {
	Log logr.Logger

	mu      sync.Mutex
	watches map[string]weak.Pointer[watch] // each lives as long as a wrapper of that name
}

func (f *Finder) watch(name string) *watch {
	f.mu.Lock()
	defer f.mu.Unlock()
	if w := f.watches[name].Value(); w != nil {
		return w
	}
	if f.watches == nil {
		f.watches = map[string]weak.Pointer[watch]{}
	}
	maps.DeleteFunc(f.watches, func(_ string, w weak.Pointer[watch]) bool { return w.Value() == nil })
	w := newWatch(f.Log, name)
	f.watches[name] = weak.Make(w)
	return w
}

// Live estimates how many contexts of the named controller's finished reconciles are still in memory.
func (f *Finder) Live(name string) int {
	f.mu.Lock()
	w := f.watches[name].Value()
	f.mu.Unlock()
	if w == nil {
		return 0
	}
	return w.live()
}

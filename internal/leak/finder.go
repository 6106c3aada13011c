package leak

import (
	"context"
	"maps"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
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
	w := &watch{}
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
	return int(w.live.Load()) * stride
}

// stride is the number of reconciles that one sample stands for.
const stride = 32

type watch struct{ live atomic.Int64 }

type sample struct {
	context.Context
	watch *watch
}

func (w *watch) picks() bool { return rand.Uint32()%stride == 0 }

func (w *watch) follow(s *sample) {
	w.live.Add(1)
	runtime.AddCleanup(s, func(w *watch) { w.live.Add(-1) }, w)
}

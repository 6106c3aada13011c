package leak

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
)

const (
	// censusPeriod is the shortest time between two censuses. Reconciles set them off, so there is no timer.
	censusPeriod = 45 * time.Second
	// Between two censuses this many contexts are all followed, and after them one in busyStride.
	// So the count is exact in a quiet controller, and costs a busy one next to nothing.
	followedInFull, busyStride = 256, 128
	// maxEntries bounds the sample.
	maxEntries = 2048
)

// A watch follows the contexts of all the controllers that have one name.
type watch struct {
	log    logr.Logger
	name   string
	stride atomic.Int64 // one context in so many is followed

	mu         sync.Mutex
	sample     sample
	minStride  int // doubles whenever the sample is full
	followed   int // since the last census
	lastCensus time.Time
	growth     growth
	logged     bool
}

func newWatch(log logr.Logger, name string) *watch {
	w := &watch{log: log, name: name, minStride: 1}
	w.stride.Store(1)
	return w
}

// pick returns the number of reconciles that the next one stands for, or zero to leave it out.
// It draws, because a fixed step could keep missing the keys that leak.
func (w *watch) pick() (weight int) {
	if stride := w.stride.Load(); rand.Int64N(stride) == 0 {
		return int(stride)
	}
	return 0
}

func (w *watch) live() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.sample.live()
}

// follow adds the context of a reconcile that has ended, and takes a census if one is due.
func (w *watch) follow(s *sampled) {
	due, collectFirst := w.add(newEntry(s), time.Now())
	cancelled := s.cancelled // so that the goroutine does not keep s
	switch {
	case !due:
	case collectFirst:
		// The count moves only when the collector runs, which may be two minutes apart, and a leak
		// can end the process sooner than five rises would then take. This happens once after each
		// rise, so a program that does not keep growing meets it a bounded number of times.
		go func() {
			runtime.GC()
			w.takeCensus(cancelled)
		}()
	default:
		w.takeCensus(cancelled)
	}
}

func (w *watch) add(e entry, now time.Time) (censusDue, collectFirst bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.makeRoom()
	w.sample = append(w.sample, e)
	w.followed++
	if w.lastCensus.IsZero() {
		w.lastCensus = now
	}
	if censusDue = now.Sub(w.lastCensus) >= censusPeriod; censusDue {
		w.lastCensus, w.followed = now, 0
	}
	w.setStride()
	return censusDue, w.growth.rising && !w.logged
}

// makeRoom frees at least a quarter of a full sample, so that it is seldom swept.
func (w *watch) makeRoom() {
	if len(w.sample) < maxEntries {
		return
	}
	w.growth.freed += w.sample.sweep()
	for len(w.sample) > maxEntries*3/4 {
		w.minStride *= 2
		w.sample.thin(w.minStride)
	}
}

func (w *watch) setStride() {
	stride := w.minStride
	if w.followed >= followedInFull {
		stride = max(stride, busyStride)
	}
	w.stride.Store(int64(stride))
}

func (w *watch) takeCensus(cancelled bool) {
	live, isNews := w.judge()
	if !isNews {
		return
	}
	remedy := "If goroutines wait for them, set --throttle-cancel-context, which cancels each when its reconcile returns"
	if cancelled {
		remedy = "They are cancelled by --throttle-cancel-context, so look in a heap profile for what still holds them"
	}
	w.log.Info("A controller seems to leak memory: more and more contexts outlive their reconciles. "+remedy,
		"controller", w.name, "liveContexts", live)
}

// judge takes a census, and reports whether it is the first to show a leak.
func (w *watch) judge() (live int, isNews bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.growth.freed += w.sample.sweep()
	if len(w.sample) < maxEntries/4 {
		w.minStride = 1
		w.setStride()
	}
	c := w.sample.count()
	if !w.growth.leaks(c) || w.logged {
		return c.live, false
	}
	w.logged = true
	return c.live, true
}

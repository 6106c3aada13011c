package leak

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"weak"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func never() bool { return false }

func TestAHugeLeakIsEstimatedFromABoundedSample(t *testing.T) {
	var f Finder
	c := NewContexts[int](&f, "pods", never)
	kept := make([]context.Context, 1_000_000)
	for i := range kept {
		var e Ending
		kept[i], e = c.Begin(t.Context(), i)
		e.End()
	}
	runtime.GC()
	// The sample has at least 700 entries, so this is over six standard deviations.
	if got := f.Live("pods"); got < 750_000 || got > 1_250_000 {
		t.Errorf("the estimate is %d, want about %d", got, len(kept))
	}
	if n := len(c.watch.sample); n > maxEntries {
		t.Errorf("the sample has %d entries", n)
	}
	runtime.KeepAlive(kept)
	runtime.GC()
	if got := f.Live("pods"); got != 0 {
		t.Errorf("the estimate is %d once the contexts are freed", got)
	}
	runtime.KeepAlive(c)
}

func TestNeitherKeysNorValuesNorControllersAreKeptAlive(t *testing.T) {
	type object struct{ _ [64]byte }
	type valueKey struct{}
	var f Finder
	c := NewContexts[*object](&f, "pods", func() bool { return true })
	item, value := new(object), new(object)
	weakItem, weakValue := weak.Make(item), weak.Make(value)
	c.BeginItem(context.WithValue(t.Context(), valueKey{}, value), item)
	c.Done(item)
	runtime.GC()
	if weakItem.Value() != nil || weakValue.Value() != nil {
		t.Error("the item or the context's value is still in memory")
	}
	runtime.KeepAlive(c)

	runtime.GC()
	NewContexts[int](&f, "nodes", never)
	if _, ok := f.watches["pods"]; ok {
		t.Error("a controller that is gone is still watched")
	}
}

func BenchmarkReconcile(b *testing.B) {
	for name, cancels := range map[string]bool{"default": false, "cancel-context": true} {
		b.Run(name, func(b *testing.B) {
			c := NewContexts[string](&Finder{}, "pods", func() bool { return cancels })
			b.ReportAllocs()
			for b.Loop() {
				_, e := c.Begin(b.Context(), "default/pod")
				e.End()
			}
		})
	}
}

// BenchmarkLive is what a scrape costs for a controller that leaks.
func BenchmarkLive(b *testing.B) {
	for _, leaked := range []int{0, 1_000_000} {
		b.Run(strconv.Itoa(leaked), func(b *testing.B) {
			var f Finder
			c := NewContexts[int](&f, "pods", never)
			kept := make([]context.Context, leaked)
			for i := range kept {
				var e Ending
				kept[i], e = c.Begin(b.Context(), i)
				e.End()
			}
			runtime.GC()
			for b.Loop() {
				f.Live("pods")
			}
			runtime.KeepAlive(kept)
			runtime.KeepAlive(c)
		})
	}
}

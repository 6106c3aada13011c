package imagecache

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func (f *fixture) update(o throttle.Options) {
	f.Helper()
	if err := f.throttle.Update(o); err != nil {
		f.Fatal(err)
	}
}

func TestUpdateAppliesToWhatIsCached(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.want(app, "a", "one")
		f.push("two")
		time.Sleep(time.Minute)
		f.update(throttle.Options{CacheTagTTL: time.Minute})
		f.want(app, "a", "two")
	})
}

func TestOptionsWinOverTheThrottle(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.update(throttle.Options{CacheTagTTL: time.Hour, CacheStaleLimit: time.Hour, CacheFailureTTL: time.Second})
		f.want(app, "a", "one")
		f.fail(errDown)
		time.Sleep(time.Minute)
		f.want(app, "a", "one")
		f.fail(nil)
		time.Sleep(time.Minute)
		f.wantErr(app, "a", errDown)
	}, WithTagTTL(time.Minute), WithStaleLimit(time.Minute), WithFailureTTL(5*time.Minute))
}

func TestZeroDurationsMeanNone(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.want(app, "a", "one")
		f.fail(errDown)
		f.wantErr(app, "a", errDown)
		f.fail(nil)
		f.push("two")
		f.want(app, "a", "two")
	}, WithTagTTL(0), WithStaleLimit(0), WithFailureTTL(0))
}

func TestLongestDurationsDoNotOverflow(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.want(app, "a", "one")
		f.wantErr(app, "bad", errUnauthorized)
		f.fail(errDown)
		time.Sleep(time.Hour)
		f.want(app, "a", "one")
		f.wantErr(app, "bad", errUnauthorized)
	}, WithTagTTL(math.MaxInt64), WithStaleLimit(math.MaxInt64), WithFailureTTL(math.MaxInt64))
}

func TestClone(t *testing.T) {
	fetch := func(context.Context, string, []byte) ([]int, error) { return []int{1}, nil }
	c := open(t, nil, fetch, WithClone(slices.Clone[[]int]))
	for range 3 {
		got, err := c.Lookup(t.Context(), app, nil)
		if err != nil || got[0] != 1 {
			t.Fatalf("Lookup = %v, %v; want an unchanged value", got, err)
		}
		got[0]++
	}
}

func TestValuesAreBounded(t *testing.T) {
	weight := func(limit, each int) Option { return WithWeight(limit, func(string) int { return each }) }
	for name, tc := range map[string]struct {
		option Option
		want   int
	}{
		"by CacheSize":             {want: 10},
		"by weight instead":        {weight(100, 5), 20},
		"weighing nothing":         {weight(7, -1), 7},
		"heavier than the maximum": {weight(100, math.MaxInt), 0},
	} {
		plain.run(t, func(f *fixture) {
			f.cache = open(f.T, newThrottle(f, throttle.Options{CacheSize: 10}), f.fetch, tc.option)
			for i := range 100 {
				f.want(fmt.Sprint(app, i), "", "one")
			}
			f.fail(errDown)
			kept := 0
			for i := range 100 {
				if _, err := f.cache.Lookup(f.Context(), fmt.Sprint(app, i), nil); err == nil {
					kept++
				}
			}
			if kept != tc.want {
				f.Errorf("%s: %d values kept, want %d", name, kept, tc.want)
			}
		})
	}
}

func TestAWrongTypeFailsAtStartUp(t *testing.T) {
	for want, option := range map[string]Option{
		"WithClone was given a func(int) int, and this cache needs a func(string) string": WithClone(func(i int) int { return i }),
		"WithWeight was given a func(int) int, and this cache needs a func(string) int":   WithWeight(1, func(i int) int { return i }),
	} {
		func() {
			defer func() {
				err, _ := recover().(error)
				wantMessage(t, err, want)
			}()
			open(t, nil, newRegistry().fetch, option)
		}()
	}
}

func TestBadOptionsFailEveryLookup(t *testing.T) {
	for want, option := range map[string]Option{
		"WithClone was given a nil":           WithClone[string](nil),
		"WithWeight was given a nil":          WithWeight[string](1, nil),
		"WithResolver was given a nil":        WithResolver(nil),
		"WithWeight needs a limit above zero": WithWeight(0, func(string) int { return 1 }),
		"WithTagTTL was given a negative":     WithTagTTL(-1),
		"WithStaleLimit was given a negative": WithStaleLimit(-1),
		"WithFailureTTL was given a negative": WithFailureTTL(-1),
	} {
		_, err := open(t, nil, newRegistry().fetch, option).Lookup(t.Context(), app, nil)
		wantMessage(t, err, want)
	}
	_, err := open[string](t, nil, nil).Lookup(t.Context(), app, nil)
	wantMessage(t, err, "the fetch function is nil")
}

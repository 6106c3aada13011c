package logging

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// pass lets d go by, and any count that is then due be written.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestLifeOfACause(t *testing.T) {
	for set, window := range map[time.Duration]time.Duration{0: defaults.LogRepeatWindow, -1: defaults.LogRepeatWindow, time.Hour: time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			log, out := newLogger(throttle.Options{LogRepeatWindow: set})
			log = log.WithName("operator").WithValues("controller", "cluster")
			for _, name := range []string{"a", "b", "b", "c", "d", "e"} {
				reconciling(log, "ns", name).Error(errDown, "100%s failed")
			}
			pass(window - 1)
			if got := len(out.entries(t)); got != 1 {
				t.Fatalf("got %d lines within the window, want 1", got)
			}

			pass(1)
			got := out.entries(t)[1]
			got.Msg, _, _ = strings.Cut(got.Msg, ", cause")
			want := entry{"error", "operator", "100%s failed (repeated", errDown.Error(), "cluster", 5, []string{"ns/b", "ns/c", "ns/d"}}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("got count %+v, want %+v", got, want)
			}

			reconciling(log, "ns", "a").Error(errDown, "100%s failed")
			if all := out.entries(t); len(all) != 3 || all[2].Repeats != 0 {
				t.Errorf("after a quiet window the error is not written in full:\n%s", out)
			}
		})
	}
}

func TestDisabled(t *testing.T) {
	log, out := newLogger(throttle.Options{LogRepeatDisabled: true})
	for range 5 {
		log.Error(errDown, "failed")
	}
	if got := len(out.entries(t)); got != 5 {
		t.Errorf("got %d lines, want 5", got)
	}
}

func TestNoErrorIsLostAmongManyCauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, out := newLogger(throttle.Options{})
		const causes, times = 2 * maxCauses, 3
		for i := range causes {
			for range times {
				log.Error(errDown, "failed", "code", i)
			}
			time.Sleep(50 * time.Millisecond) // below the rate at which zap samples
		}
		pass(2 * defaults.LogRepeatWindow)
		if got := errorsIn(out.entries(t)); got != causes*times {
			t.Errorf("the log accounts for %d errors, want %d", got, causes*times)
		}
	})
}

func TestOneOffsDoNotCrowdOutAStorm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, out := newLogger(throttle.Options{})
		for i := range 4 * maxCauses {
			log.Error(nil, fmt.Sprint("one-off ", i))
			if i > maxCauses {
				log.Error(errDown, "storm")
			}
			time.Sleep(time.Millisecond)
		}
		if got := strings.Count(out.String(), "storm"); got != 1 {
			t.Errorf("the storm wrote %d lines, want 1", got)
		}
	})
}

func TestHugeErrorsAreNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := New(throttle.Options{}, zap.WriteTo(io.Discard))
		before := liveHeap()
		huge := strings.Repeat("x", 10<<20)
		for range 2 {
			reconciling(log, "ns", huge[:5]).WithName(huge[:5]).Error(errors.New(huge), huge, huge[:5], huge)
		}
		if grown := liveHeap() - before; grown > 1<<20 {
			t.Errorf("a pending count keeps %d bytes", grown)
		}
		runtime.KeepAlive(log)
	})
}

func TestCountRevealsNothingNew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, out := newLogger(throttle.Options{})
		labels := map[string]string{"k": "v"}
		for range 2 {
			log.Error(errDown, "failed", "password", password("hunter2"), "labels", labels)
		}
		labels["k"] = "hunter2"
		pass(defaults.LogRepeatWindow)
		if len(out.entries(t)) != 2 || strings.Contains(out.String(), "hunter2") {
			t.Errorf("want a line and a count without the password:\n%s", out)
		}
	})
}

// chatty is an error that logs when it is asked for its text.
type chatty struct{ log logr.Logger }

func (e chatty) Error() string {
	e.log.Error(errDown, "inner")
	return "outer"
}

func TestValuesMayLog(t *testing.T) {
	synctest.Test(t, func(*testing.T) {
		log, _ := newLogger(throttle.Options{})
		for range 3 {
			log.Error(chatty{log}, "does not deadlock")
		}
	})
}

// foreignSink hides that a logger is wrapped already, as ctrl.Log does.
type foreignSink struct{ logr.LogSink }

func (s foreignSink) WithValues(values ...any) logr.LogSink {
	return foreignSink{s.LogSink.WithValues(values...)}
}

func TestCountsPassThroughASecondWrapper(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, out := newLogger(throttle.Options{LogRepeatWindow: time.Hour})
		log := Wrap(throttle.Options{}, inner.WithSink(foreignSink{inner.GetSink()}))
		for range 600 {
			log.Error(errDown, "failed")
			pass(time.Second)
		}
		pass(2 * time.Hour)
		if got := errorsIn(out.entries(t)); got != 600 {
			t.Errorf("the log accounts for %d errors, want 600", got)
		}
	})
}

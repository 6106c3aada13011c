package law

import (
	"testing"
	"time"
)

// callAt returns the mark of a call that started so long after the epoch.
func callAt(call int, d time.Duration) Mark { return Mark{call: call, at: epoch.Add(d)} }

func openWindow() *window {
	w := &window{}
	w.open(callAt(1, 0))
	return w
}

func TestAWindowBeginsAfterTheCallsThatWereRefusedTogether(t *testing.T) {
	for name, c := range map[string]struct {
		served bool
		at     time.Duration
		from   int
	}{
		"together":            {false, minStep, 3},
		"much later":          {false, 3 * minStep, 1},
		"after one is served": {true, minStep, 1},
	} {
		w := openWindow()
		if c.served {
			w.serve(callAt(2, 0))
		}
		if w.straggle(callAt(3, c.at), minStep); w.from.call != c.from {
			t.Errorf("%s: it begins at call %d, want %d", name, w.from.call, c.from)
		}
	}
}

func TestARefusedProbeIsNoMeasurement(t *testing.T) {
	w := openWindow()
	w.pause(epoch.Add(time.Second), epoch.Add(time.Minute))
	if s, ok := w.close(callAt(20, time.Minute), 1, minStep); ok {
		t.Errorf("it measured %+v", s)
	}
}

func TestACooldownIsKeptApartFromTheTimeOfTheCallsAfterIt(t *testing.T) {
	w := openWindow()
	w.pause(epoch, epoch.Add(time.Minute))
	w.resume(epoch.Add(time.Minute))
	if s, _ := w.close(callAt(12, time.Minute+2*time.Second), 1, minStep); s.rate() != 5 || s.padding != 60 {
		t.Errorf("ten calls in 2 s, after a cooldown of a minute, were measured as %+v", s)
	}
}

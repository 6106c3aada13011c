package pacing_test

import (
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

func TestPauseSpacesStartsAndRestsEachWorker(t *testing.T) {
	at := func(seconds time.Duration) time.Time { return epoch.Add(seconds * time.Second) }
	p := pacing.Pause{Gap: 10 * time.Second}
	want := func(reason string, idleSince, ready time.Time) {
		t.Helper()
		if got := p.ReadyAt(idleSince); !got.Equal(ready) {
			t.Errorf("%s: ready at %v, want %v", reason, got, ready)
		}
	}

	p.Take(at(0))
	want("a second worker waits for the first one's start", p.Claim(), at(10))
	p.Take(at(10))

	p.Finish(at(11))
	p.Finish(at(15))
	first, second := p.Claim(), p.Claim()
	want("the worker that ended first rests", first, at(21))
	want("so does the other", second, at(25))
	p.Take(at(21))
	want("a start puts the other off", second, at(31))

	p.Gap = time.Second
	want("a new gap applies to a wait", second, at(22))
	p.Gap = 0
	want("no gap means no wait", second, time.Time{})
}

package pacing_test

import (
	"fmt"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// Ask every account first, and then take from all of them.
func Example() {
	began := time.Now()
	pause := pacing.Pause{Gap: 100 * time.Millisecond}
	var limit pacing.Rate
	limit.Set(began, 1, 2)

	now := began
	for range 4 {
		for _, ready := range []time.Time{pause.ReadyAt(1), limit.ReadyAt(now)} {
			if ready.After(now) {
				now = ready // a real caller sleeps here
			}
		}
		pause.Take(now)
		limit.Take(now)
		fmt.Println(now.Sub(began).Round(time.Millisecond))
	}
	// Output:
	// 0s
	// 100ms
	// 1s
	// 2s
}

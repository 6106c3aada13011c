package pacing_test

import (
	"fmt"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/reconcilethrottle/reconcile-throttle/pacing"
)

// The examples move a clock of their own. A real program passes time.Now and sleeps.

func ExampleRate() {
	start := time.Now()
	var limit pacing.Rate
	limit.Set(start, 2, 3) // two a second, and three at once

	now := start
	for range 5 {
		if at := limit.ReadyAt(now); at.After(now) {
			now = at
		}
		limit.Take(now)
		fmt.Println(now.Sub(start))
	}
	// Output:
	// 0s
	// 0s
	// 0s
	// 500ms
	// 1s
}

func ExamplePause() {
	start := time.Now()
	pause := pacing.Pause{Gap: time.Second}

	now := start
	for range 3 {
		idleSince := pause.Claim()
		if at := pause.ReadyAt(idleSince); at.After(now) {
			now = at
		}
		pause.Take(now)
		fmt.Println(now.Sub(start))

		now = now.Add(300 * time.Millisecond) // the work
		pause.Finish(now)
	}
	// Output:
	// 0s
	// 1.3s
	// 2.6s
}

func ExamplePacer() {
	upstream := rate.NewLimiter(20, 5) // the Pacer is not told this limit

	now := time.Now()
	pacer := pacing.NewPacer(now)
	for range 10_000 {
		if at := pacer.ReadyAt(now); at.After(now) {
			now = at
		}
		pacer.Take(now)
		if upstream.AllowN(now, 1) {
			pacer.Served()
		} else {
			pacer.Cut(now)
		}
	}
	fmt.Println("within a tenth of the limit:", math.Abs(pacer.Estimate()-20) < 2)
	// Output: within a tenth of the limit: true
}

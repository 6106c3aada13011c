package breaker_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

func ExampleBreaker() {
	b := breaker.New(breaker.Options{Threshold: 2, MinCooldown: time.Minute})
	call := func() error { return errors.New("429 Too Many Requests") }

	for range 3 {
		started := time.Now()
		if !b.Allow(started) {
			fmt.Println("held back for", b.Cooldown())
		} else if signal := breaker.Classify(call()); signal.Throttled {
			b.Refused(time.Now(), started, signal.RetryAfter)
			fmt.Println("refused")
		} else {
			b.Served(started)
		}
	}
	// Output:
	// refused
	// refused
	// held back for 1m0s
}

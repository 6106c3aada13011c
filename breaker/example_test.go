package breaker_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

func ExampleBreaker() {
	b := breaker.New(breaker.Options{})
	call := func() error { return errors.New("429 Too Many Requests, retry after 30s") }

	for range 2 {
		now := time.Now()
		if !b.Allow(now) {
			fmt.Println("held back")
		} else if signal := breaker.Classify(call()); signal.Throttled {
			b.Refused(now, signal.RetryAfter)
			fmt.Println("refused")
		} else {
			b.Served(now)
		}
	}
	// Output:
	// refused
	// held back
}

package breaker_test

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

func ExampleClassify() {
	for _, message := range []string{
		"pulling registry.test/shop/cart:2: toomanyrequests: retry-after: 90s",
		"pulling registry.test/shop/toomanyrequests:429: manifest unknown",
	} {
		s := breaker.Classify(errors.New(message))
		fmt.Println(s.Throttled, s.RetryAfter)
	}
	// Output:
	// true 1m30s
	// false 0s
}

func ExampleClassifier() {
	c := breaker.Classifier{Patterns: []*regexp.Regexp{regexp.MustCompile(`\bE_BUSY\b`)}}
	s := c.Classify(errors.New("inventory: E_BUSY, try again in 5 seconds"))
	fmt.Println(s.Throttled, s.RetryAfter)
	// Output: true 5s
}

package throttle_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func ExampleOptions_BindFlags() {
	var opts throttle.Options
	fs := flag.NewFlagSet("operator", flag.ExitOnError)
	opts.BindFlags(fs)
	_ = fs.Parse([]string{"--throttle-pause=200ms", "--throttle-upstream=quay.io:qps=5"})
	if err := opts.LoadEnv(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(opts.Pause, opts.Upstreams["quay.io"].QPS)
	// Output: 200ms 5
}

func ExampleThrottle_Do() {
	t, err := throttle.New(throttle.Options{BreakerThreshold: 2, BreakerMinCooldown: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	describeInstances := func(context.Context) error { return errors.New("429 Too Many Requests") }

	for range 3 {
		err := t.Do(ctx, "aws", func(ctx context.Context) error {
			return describeInstances(ctx)
		})
		fmt.Println(err)
	}
	// Output:
	// 429 Too Many Requests
	// 429 Too Many Requests
	// held back to respect the rate limit of upstream "aws"
}

func ExampleThrottle_Update() {
	opts := throttle.Options{MaxConcurrent: 20}
	t, err := throttle.New(opts)
	if err != nil {
		log.Fatal(err)
	}
	data := map[string]string{"THROTTLE_MAX_CONCURRENT": "5"} // a ConfigMap's

	next, err := opts.WithData(data)
	if err == nil {
		err = t.Update(next)
	}
	fmt.Println(t.Status().MaxConcurrent, err)
	// Output: 5 <nil>
}

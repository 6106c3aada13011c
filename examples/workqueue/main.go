// Command workqueue throttles a plain client-go loop, against an API that allows
// five calls a second.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"sync"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func main() {
	opts := throttle.Options{Logger: klog.Background()}
	opts.BindFlags(flag.CommandLine)
	flag.Parse()
	if err := opts.LoadEnv(); err != nil {
		log.Fatal(err)
	}
	t, err := throttle.New(opts)
	if err != nil {
		log.Fatal(err)
	}

	inner := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
	queue := wrappers.Queue(t, "pods", inner)

	var pods, workers sync.WaitGroup
	for i := range 20 {
		pods.Add(1)
		queue.Add(fmt.Sprint("pod-", i))
	}
	api := rate.NewLimiter(5, 5)
	syncPod := func(ctx context.Context, key string) error {
		return t.Do(ctx, "api", func(context.Context) error {
			if !api.Allow() {
				return errors.New("429 Too Many Requests")
			}
			fmt.Println("synced", key)
			pods.Done()
			return nil
		})
	}
	for range 4 {
		workers.Go(func() {
			for processNext(context.Background(), queue, syncPod) {
			}
		})
	}
	pods.Wait()
	queue.ShutDownWithDrain()
	workers.Wait()
}

func processNext(ctx context.Context, queue wrappers.ReportingQueue[string], sync func(ctx context.Context, key string) error) bool {
	key, shutdown := queue.Get()
	if shutdown {
		return false
	}
	defer queue.Done(key)

	err := sync(wrappers.ItemContext(ctx, queue, key), key)
	switch {
	case queue.Report(key, err): // a refusal: the queue will bring the key back
	case err != nil:
		klog.ErrorS(err, "Sync failed", "key", key)
		queue.AddRateLimited(key)
	default:
		queue.Forget(key)
	}
	return true
}

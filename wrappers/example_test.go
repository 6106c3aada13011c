package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// With a manager, pass o to the builder's WithOptions and r to Complete.
func ExampleController() {
	t, err := throttle.New(throttle.Options{})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	answers := []error{errors.New("toomanyrequests"), nil}
	clusters := reconcile.Func(func(_ context.Context, req reconcile.Request) (_ reconcile.Result, err error) {
		err, answers = answers[0], answers[1:]
		if fmt.Println(req.Name, err); err == nil {
			stop()
		}
		return reconcile.Result{}, err
	})
	o, r := wrappers.Controller(t, "cluster", controller.Options{MaxConcurrentReconciles: 10}, clusters)

	skip := true
	o.Reconciler, o.SkipNameValidation = r, &skip
	c, err := controller.NewUnmanaged("cluster", o)
	if err != nil {
		log.Fatal(err)
	}
	_ = c.Watch(source.Func(func(_ context.Context, q workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		var req reconcile.Request
		req.Name = "prod"
		q.Add(req)
		return nil
	}))
	_ = c.Start(ctx)
	// Output:
	// prod toomanyrequests
	// prod <nil>
}

func ExampleQueue() {
	t, err := throttle.New(throttle.Options{})
	if err != nil {
		log.Fatal(err)
	}
	queue := wrappers.Queue(t, "pods", workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]()))
	defer queue.ShutDown()

	queue.Add("web-0")
	for _, result := range []error{errors.New("429 Too Many Requests"), nil} {
		key, _ := queue.Get()
		fmt.Println(key, "handled:", queue.Report(key, result))
		queue.Done(key)
	}
	// Output:
	// web-0 handled: true
	// web-0 handled: false
}

func ExampleTransport() {
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "60")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer registry.Close()
	t, err := throttle.New(throttle.Options{})
	if err != nil {
		log.Fatal(err)
	}

	client := &http.Client{Transport: wrappers.Transport(t, http.DefaultTransport)}

	for range 2 {
		resp, err := client.Get(registry.URL)
		if err != nil {
			fmt.Println("held back:", breaker.Classify(err).Local)
			continue
		}
		fmt.Println(resp.Status)
		_ = resp.Body.Close()
	}
	// Output:
	// 429 Too Many Requests
	// held back: true
}

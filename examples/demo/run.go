package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/imagecache"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/logging"
)

type mode struct {
	name            string
	wrapped, cached bool
}

var modes = []mode{{"unwrapped", false, false}, {"throttled", true, false}, {"throttled + cache", true, true}}

type progress struct {
	done, refused, lines int
	elapsed              time.Duration
}

// lineCounter stands in for the pod's log.
type lineCounter struct{ atomic.Int64 }

func (c *lineCounter) Write(p []byte) (int, error) {
	c.Add(int64(bytes.Count(p, []byte("\n"))))
	return len(p), nil
}

// run reconciles every cluster once, or gives up. A cluster's key is its number.
func (m mode) run(ctx context.Context, c config, every time.Duration, show func(progress)) (progress, error) {
	registry := startRegistry(c.qps)
	defer registry.Close()

	// A nil Throttle passes everything through, which is the unwrapped run.
	var t *throttle.Throttle
	var lines lineCounter
	log := zap.New(zap.WriteTo(&lines))
	if m.wrapped {
		log = logging.New(c.throttle, zap.WriteTo(&lines))
		c.throttle.Logger = log
		var err error
		if t, err = throttle.New(c.throttle); err != nil {
			return progress{}, err
		}
	}
	client := &http.Client{Transport: wrappers.Transport(t, &http.Transport{MaxIdleConnsPerHost: 100})}
	defer client.CloseIdleConnections()
	lookUp := func(ctx context.Context, image string, _ []byte) (string, error) {
		return registry.lookUp(ctx, client, image)
	}
	if m.cached {
		cache := imagecache.New(t, "releases", lookUp)
		defer cache.Close()
		lookUp = cache.Lookup
	}

	running, stop := context.WithTimeout(ctx, c.patience)
	defer stop()
	var done atomic.Int64
	var clusters reconcile.TypedReconciler[int] = reconcile.TypedFunc[int](func(ctx context.Context, cluster int) (reconcile.Result, error) {
		_, err := lookUp(ctx, fmt.Sprintf("registry.test/release:4.%d", cluster%tags), nil)
		if err == nil && done.Add(1) == int64(c.objects) {
			stop()
		}
		return reconcile.Result{}, err
	})
	o := controller.TypedOptions[int]{MaxConcurrentReconciles: 10, Logger: log, SkipNameValidation: new(true)}
	o, o.Reconciler = wrappers.Controller(t, "cluster", o, clusters)
	ctrl, err := controller.NewTypedUnmanaged("cluster", o)
	if err != nil {
		return progress{}, err
	}
	if err := ctrl.Watch(everyCluster(c.objects)); err != nil {
		return progress{}, err
	}

	began, stopped, over := time.Now(), make(chan error), false
	go func() { stopped <- ctrl.Start(running) }()
	for tick := time.Tick(every); ; {
		select {
		case <-tick:
		case err = <-stopped:
			over = true
		}
		p := progress{int(done.Load()), int(registry.refused.Load()), int(lines.Load()), time.Since(began)}
		if over {
			return p, cmp.Or(err, ctx.Err())
		}
		show(p)
	}
}

// everyCluster queues the whole fleet at once, as a restart does.
func everyCluster(n int) source.TypedSource[int] {
	return source.TypedFunc[int](func(_ context.Context, q workqueue.TypedRateLimitingInterface[int]) error {
		for cluster := range n {
			q.Add(cluster)
		}
		return nil
	})
}

package main

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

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
	name                     string
	wrapped, cancels, cached bool
	spent                    string // a namespace that the registry refuses throughout
}

var modes = []mode{
	{name: "unwrapped"},
	{name: "throttled", wrapped: true},
	{name: "+ cancel-context", wrapped: true, cancels: true},
	{name: "+ image cache", wrapped: true, cancels: true, cached: true},
	{name: "no cache, " + namespaces[0] + " refused", wrapped: true, cancels: true, spent: namespaces[0]},
}

type progress struct {
	servable             int // the clusters that the registry would serve
	done, refused, lines int
	elapsed              time.Duration
	memory               int // the bytes that the run had added by its end
}

// lineCounter stands in for the pod's log.
type lineCounter struct{ atomic.Int64 }

func (c *lineCounter) Write(p []byte) (int, error) {
	c.Add(int64(bytes.Count(p, []byte("\n"))))
	return len(p), nil
}

// run reconciles once each cluster that the registry would serve, or gives up.
func (m mode) run(ctx context.Context, c config, every time.Duration, show func(progress)) (progress, error) {
	before := memoryInUse()
	registry := startRegistry(c.qps, m.spent)
	defer registry.Close()

	// A nil Throttle passes everything through, which is the unwrapped run.
	var t *throttle.Throttle
	var lines lineCounter
	log := zap.New(zap.WriteTo(&lines))
	if m.wrapped {
		log = logging.New(c.throttle, zap.WriteTo(&lines))
		c.throttle.Logger = log
		c.throttle.CancelContext = c.throttle.CancelContext || m.cancels
		var err error
		if t, err = throttle.New(c.throttle); err != nil {
			return progress{}, err
		}
	}
	client := &http.Client{Transport: wrappers.Transport(t, &http.Transport{MaxIdleConnsPerHost: 100})}
	defer client.CloseIdleConnections()
	lookUp := func(ctx context.Context, image string, account []byte) (string, error) {
		return registry.lookUp(ctx, client, image, string(account))
	}
	if m.cached {
		cache := imagecache.New(t, "releases", lookUp, imagecache.WithSharedCredentials()) // releases are public
		defer cache.Close()
		lookUp = cache.Lookup
	}

	// The next run's memory is counted from when these have ended.
	var leaked sync.WaitGroup
	defer leaked.Wait()
	running, stop := context.WithCancel(ctx)
	defer stop()
	finished := make(chan struct{})
	var done atomic.Int64
	clusters := newFleet(c.objects)
	servable := clusters.outside(m.spent)
	reconciler := reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		scratch := &scratchCache{}
		leaked.Go(func() { scratch.expire(ctx) })
		if _, err := lookUp(ctx, clusters.images[req], []byte(req.Namespace)); err != nil {
			return reconcile.Result{}, err
		}
		scratch.fill()
		if done.Add(1) == int64(servable) {
			close(finished)
		}
		return reconcile.Result{}, nil
	})
	o := controller.Options{MaxConcurrentReconciles: 10, Logger: log, SkipNameValidation: new(true)}
	o, o.Reconciler = wrappers.Controller(t, "cluster", o, reconciler)
	ctrl, err := controller.NewUnmanaged("cluster", o)
	if err != nil {
		return progress{}, err
	}
	if err := ctrl.Watch(source.Func(clusters.queueAll)); err != nil {
		return progress{}, err
	}

	began, stopped := time.Now(), make(chan error, 1)
	go func() { stopped <- ctrl.Start(running) }()
	now := func() progress {
		return progress{
			servable: servable, done: int(done.Load()), refused: int(registry.refused.Load()),
			lines: int(lines.Load()), elapsed: time.Since(began),
		}
	}
	for tick, giveUp := time.Tick(every), time.After(c.patience); ; {
		select {
		case <-tick:
			show(now())
			continue
		case err := <-stopped:
			return now(), cmp.Or(err, ctx.Err())
		case <-giveUp:
		case <-finished:
		}
		// Before the controller stops, since that frees what its reconciles have leaked.
		p := now()
		p.memory = max(memoryInUse()-before, 0)
		stop()
		return p, <-stopped
	}
}

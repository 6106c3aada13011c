package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/imagecache"
)

// An incidentCase is one way to run the operator that ran out of memory.
type incidentCase struct {
	name                    string
	qps                     int // that the registry allows, with a burst of two seconds' worth
	wrapped, cancel, cached bool
}

func incidentCases() (all []incidentCase) {
	for _, registry := range []incidentCase{{name: "refusing"}, {name: "limited", qps: 10}} {
		for _, c := range []incidentCase{
			{name: "stock"},
			{name: "library", wrapped: true},
			{name: "cancel-context", wrapped: true, cancel: true},
			{name: "imagecache", wrapped: true, cached: true},
			{name: "cancel-context+imagecache", wrapped: true, cancel: true, cached: true},
		} {
			c.name, c.qps = registry.name+"/"+c.name, registry.qps
			all = append(all, c)
		}
	}
	return all
}

const (
	incidentKeys, incidentReleases = 375, 5
	metadataSize                   = 200_000
)

// leakyOperator builds a cache in each reconcile. The cache's goroutine waits for the reconcile's
// context, so it never ends. A key that is ready runs again after a minute.
type leakyOperator struct {
	began   time.Time
	stop    func()
	bucket  *rate.Limiter
	refused atomic.Int64
	client  *http.Client
	lookUp  func(ctx context.Context, image string, pullSecret []byte) ([]byte, error)
	images  map[reconcile.Request]string

	mu      sync.Mutex
	random  *rand.Rand
	readyAt map[reconcile.Request]time.Duration
}

func (c incidentCase) start(logTo io.Writer) *leakyOperator {
	o := &leakyOperator{
		began: time.Now(), bucket: rate.NewLimiter(rate.Limit(c.qps), 2*c.qps), random: rand.New(rand.NewPCG(0, 0)),
		images: map[reconcile.Request]string{}, readyAt: map[reconcile.Request]time.Duration{},
	}
	keys := clusters(incidentKeys)
	for i, key := range keys {
		o.images[key] = fmt.Sprintf("registry.test/release:4.%d", i%incidentReleases)
	}
	log := zap.New(zap.WriteTo(logTo))
	var t *throttle.Throttle // nil passes everything through
	if c.wrapped {
		t = must(throttle.New(throttle.Options{CancelContext: c.cancel, Logger: log, Registerer: prometheus.NewRegistry()}))
		engine.Of(t).Seed(0)
	}
	o.client = &http.Client{Transport: wrappers.Transport(t, sim.RoundTripper(o.serve))}
	o.lookUp = o.fetch
	closeCache := func() {}
	if c.cached {
		cache := imagecache.New(t, "releases", o.fetch)
		o.lookUp, closeCache = cache.Lookup, cache.Close
	}
	options := controller.Options{MaxConcurrentReconciles: 10, RateLimiter: oneToTenSeconds(), Logger: log}
	q, stop := sim.Start(wrap(t, options, o))
	o.stop = func() { stop(); closeCache() }
	for _, key := range keys {
		q.Add(key)
	}
	return o
}

// serve is the registry.
func (o *leakyOperator) serve(req *http.Request) (*http.Response, error) {
	status := http.StatusOK
	if !o.bucket.Allow() {
		status = http.StatusTooManyRequests
		o.refused.Add(1)
	}
	time.Sleep(o.latency())
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody, Request: req}, nil
}

// latency varies, so that the workers do not move in step.
func (o *leakyOperator) latency() time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	return time.Duration(25+o.random.IntN(51)) * time.Millisecond
}

func (o *leakyOperator) fetch(ctx context.Context, image string, _ []byte) ([]byte, error) {
	for _, step := range []string{"ping", "token", "index", "manifest", "config"} {
		resp, err := o.client.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, "https://"+image+"/"+step, nil)))
		if err != nil {
			return nil, err
		}
		sim.Check(resp.Body.Close())
		if resp.StatusCode != http.StatusOK {
			return nil, errRefused
		}
	}
	return bytes.Repeat([]byte("x"), metadataSize), nil
}

func (o *leakyOperator) Reconcile(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
	cache := &metadataCache{byImage: map[string][]byte{}}
	go cache.expire(ctx)
	metadata, err := o.lookUp(ctx, o.images[key], nil)
	if err != nil {
		return reconcile.Result{}, err
	}
	cache.put(o.images[key], metadata)

	o.mu.Lock()
	defer o.mu.Unlock()
	if _, ready := o.readyAt[key]; !ready {
		o.readyAt[key] = time.Since(o.began)
	}
	return reconcile.Result{RequeueAfter: time.Minute}, nil
}

// readiness returns the number of keys that are ready, and how long they took if that is all of them.
func (o *leakyOperator) readiness() (ready, seconds float64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.readyAt) < incidentKeys {
		return float64(len(o.readyAt)), 0
	}
	for _, at := range o.readyAt {
		seconds = max(seconds, at.Seconds())
	}
	return incidentKeys, seconds
}

type metadataCache struct {
	mu      sync.Mutex
	byImage map[string][]byte
}

func (c *metadataCache) put(image string, metadata []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byImage[image] = metadata
}

func (c *metadataCache) expire(ctx context.Context) {
	ticker := time.NewTicker(30 * time.Minute)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			c.mu.Lock()
			c.byImage = map[string][]byte{}
			c.mu.Unlock()
		}
	}
}

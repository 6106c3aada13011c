package bench

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/imagecache"
)

// cacheCase is 375 objects on 5 tags, resynced each minute for an hour.
type cacheCase struct {
	name                      string
	secrets                   int
	uncached, resolver, share bool
	maxFetches                int
}

var cacheCases = []cacheCase{
	{name: "no-cache", secrets: 1, uncached: true, maxFetches: 375 * 60},
	{name: "1-secret", secrets: 1, maxFetches: 25},
	{name: "1-secret+resolver", secrets: 1, resolver: true, maxFetches: 5},
	{name: "375-secrets", secrets: 375, maxFetches: 375 * 5},
	{name: "375-secrets+resolver", secrets: 375, resolver: true, maxFetches: 5},
	{name: "375-secrets+shared", secrets: 375, share: true, maxFetches: 25},
	{name: "375-secrets+shared+resolver", secrets: 375, share: true, resolver: true, maxFetches: 5},
}

func (c cacheCase) run() (fetched, resolved, lookedUp int) {
	var fetches, resolves, lookups atomic.Int64
	fetch := func(_ context.Context, image string, _ []byte) (string, error) {
		fetches.Add(1)
		time.Sleep(3 * requestTime)
		return image, nil
	}
	var opts []imagecache.Option
	if c.resolver {
		opts = append(opts, imagecache.WithResolver(func(_ context.Context, image string, _ []byte) (string, error) {
			resolves.Add(1)
			time.Sleep(requestTime)
			if _, digest, ok := strings.Cut(image, "@"); ok {
				return digest, nil
			}
			return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(image))), nil
		}))
	}
	if c.share {
		opts = append(opts, imagecache.WithSharedCredentials())
	}
	simulate(func() {
		t, keys, number := newThrottle(logr.Discard(), 0), fleet(375), map[reconcile.Request]int{}
		for i, key := range keys {
			number[key] = i
		}
		cache := imagecache.New(t, "bench", fetch, opts...)
		defer cache.Close()
		lookup := cache.Lookup
		if c.uncached {
			lookup = fetch
		}
		o, r := wrappers.Controller(t, "bench", withUnnamedQueue(baseOptions(logr.Discard())), reconcile.Reconciler(
			reconcile.Func(func(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
				i := number[key]
				must(lookup(ctx, fmt.Sprintf("registry.test/release:4.%d", i%5), fmt.Appendf(nil, "secret-%d", i%c.secrets)))
				lookups.Add(1)
				return reconcile.Result{}, nil
			})))
		o.Reconciler = r
		q, stop := start(o, nil)
		defer stop()
		for range 60 {
			for _, key := range keys {
				q.Add(key)
			}
			time.Sleep(time.Minute)
		}
	})
	return int(fetches.Load()), int(resolves.Load()), int(lookups.Load())
}

func BenchmarkCacheHour(b *testing.B) {
	for _, c := range cacheCases {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				fetches, resolves, _ := c.run()
				b.ReportMetric(float64(fetches), "fetches")
				b.ReportMetric(float64(resolves), "resolves")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func TestCacheHour(t *testing.T) {
	for _, c := range cacheCases {
		if fetches, _, lookups := c.run(); fetches > c.maxFetches || lookups != 375*60 {
			t.Errorf("%s: %d fetches for %d lookups, want at most %d", c.name, fetches, lookups, c.maxFetches)
		}
	}
}

// BenchmarkLookup is run with -cpu 1,2 to show how it scales.
func BenchmarkLookup(b *testing.B) {
	b.Run("warm", func(b *testing.B) {
		cache := imagecache.New(newThrottle(logr.Discard(), 0), "bench", func(_ context.Context, image string, _ []byte) (string, error) { return image, nil })
		defer cache.Close()
		secret := bytes.Repeat([]byte("x"), 3000)
		b.ReportAllocs()
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				must(cache.Lookup(context.Background(), "registry.test/release:4.18.1-x86_64", secret))
			}
		})
	})
	b.Run("loopback-GET", func(b *testing.B) {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { must(io.WriteString(w, "{}")) }))
		defer server.Close()
		for b.Loop() {
			resp := must(server.Client().Get(server.URL))
			must(io.Copy(io.Discard, resp.Body))
			check(resp.Body.Close())
		}
	})
}

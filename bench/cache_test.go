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

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/imagecache"
)

const requestTime = 50 * time.Millisecond

// cacheCase is 375 objects on 5 tags, resynced each minute for an hour.
type cacheCase struct {
	name                      string
	secrets                   int
	uncached, resolver, share bool
}

var cacheCases = []cacheCase{
	{name: "no-cache", secrets: 1, uncached: true},
	{name: "1-secret", secrets: 1},
	{name: "1-secret+resolver", secrets: 1, resolver: true},
	{name: "375-secrets", secrets: 375},
	{name: "375-secrets+resolver", secrets: 375, resolver: true},
	{name: "375-secrets+shared", secrets: 375, share: true},
	{name: "375-secrets+shared+resolver", secrets: 375, share: true, resolver: true},
}

func (c cacheCase) run() sim.Figures {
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
	sim.Run(func() {
		t, keys, number := sim.NewThrottle(logr.Discard(), 0), clusters(375), map[reconcile.Request]int{}
		for i, key := range keys {
			number[key] = i
		}
		cache := imagecache.New(t, "bench", fetch, opts...)
		defer cache.Close()
		lookup := cache.Lookup
		if c.uncached {
			lookup = fetch
		}
		q, stop := sim.Start(wrap(t, tenWorkers(logr.Discard()),
			reconcile.Func(func(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
				i := number[key]
				must(lookup(ctx, fmt.Sprintf("registry.test/release:4.%d", i%5), fmt.Appendf(nil, "secret-%d", i%c.secrets)))
				lookups.Add(1)
				return reconcile.Result{}, nil
			})))
		defer stop()
		for range 60 {
			for _, key := range keys {
				q.Add(key)
			}
			time.Sleep(time.Minute)
		}
	})
	return sim.Figures{"fetches": float64(fetches.Load()), "resolves": float64(resolves.Load()), "lookups": float64(lookups.Load())}
}

func BenchmarkCacheHour(b *testing.B) {
	for _, c := range cacheCases {
		sim.Report(b, c.name, c.run)
	}
}

// BenchmarkLookup is run with -cpu 1,2 to show how it scales.
func BenchmarkLookup(b *testing.B) {
	b.Run("warm", func(b *testing.B) {
		cache := imagecache.New(sim.NewThrottle(logr.Discard(), 0), "bench", func(_ context.Context, image string, _ []byte) (string, error) { return image, nil })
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
			sim.Check(resp.Body.Close())
		}
	})
}

package imagecache

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	app = "quay.io/team/app:v1"
	ttl = 15 * time.Minute
)

var (
	errThrottled    = errors.New("toomanyrequests: slow down")
	errDown         = errors.New("dial tcp 192.0.2.1:443: connect: connection refused")
	errUnauthorized = errors.New("unauthorized: authentication required")
	errNotFound     = errors.New("manifest unknown")
)

func digestOf(content string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content))) }

func appAt(content string) string { return "quay.io/team/app@" + digestOf(content) }

// registry is a fake in which every tag points to the same content, at first
// "one". It turns down the secret "bad".
type registry struct {
	mu                sync.Mutex
	content           string
	blobs             map[string]string
	delay             time.Duration
	err, fetchErr     error // of every call, and of fetches alone
	fetches, resolves int
}

func newRegistry() *registry {
	r := &registry{blobs: map[string]string{}}
	r.push("one")
	return r
}

func (r *registry) set(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *registry) push(content string) {
	r.set(func() { r.content, r.blobs[digestOf(content)] = content, content })
}

func (r *registry) fail(err error)        { r.set(func() { r.err = err }) }
func (r *registry) failFetches(err error) { r.set(func() { r.fetchErr = err }) }
func (r *registry) slow(d time.Duration)  { r.set(func() { r.delay = d }) }
func (r *registry) calls() (fetches, resolves int) {
	r.set(func() { fetches, resolves = r.fetches, r.resolves })
	return fetches, resolves
}

func (r *registry) fetch(ctx context.Context, image string, secret []byte) (string, error) {
	return r.read(ctx, image, secret, &r.fetches)
}

func (r *registry) resolve(ctx context.Context, image string, secret []byte) (string, error) {
	content, err := r.read(ctx, image, secret, &r.resolves)
	return digestOf(content), err
}

func (r *registry) read(ctx context.Context, image string, secret []byte, count *int) (string, error) {
	var delay time.Duration
	r.set(func() { *count++; delay = r.delay })
	select {
	case <-time.After(delay):
	case <-ctx.Done():
		return "", ctx.Err()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.err != nil:
		return "", r.err
	case r.fetchErr != nil && count == &r.fetches:
		return "", r.fetchErr
	case string(secret) == "bad":
		return "", errUnauthorized
	}
	if _, digest, ok := strings.Cut(image, "@"); ok {
		return r.blobs[digest], nil
	}
	return r.content, nil
}

// fixture is a cache on a fake registry.
type fixture struct {
	*testing.T
	*registry
	throttle *throttle.Throttle
	cache    *Cache[string]
}

type mode string

const (
	plain     mode = "plain"
	resolving mode = "resolver"
)

// run runs a test in virtual time.
func (m mode) run(t *testing.T, test func(f *fixture), opts ...Option) {
	t.Run(string(m), func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := &fixture{T: t, registry: newRegistry(), throttle: newThrottle(t, throttle.Options{})}
			if m == resolving {
				opts = append([]Option{WithResolver(f.resolve)}, opts...)
			}
			f.cache = open(t, f.throttle, f.fetch, opts...)
			test(f)
		})
	})
}

func bothModes(t *testing.T, test func(f *fixture), opts ...Option) {
	plain.run(t, test, opts...)
	resolving.run(t, test, opts...)
}

func newThrottle(t testing.TB, o throttle.Options) *throttle.Throttle {
	o.Registerer = prometheus.NewRegistry()
	if o.Logger.IsZero() {
		o.Logger = funcr.New(func(_, _ string) {}, funcr.Options{})
	}
	th, err := throttle.New(o)
	if err != nil {
		t.Fatal(err)
	}
	engine.Of(th).Seed(1)
	return th
}

func open[T any](t testing.TB, th *throttle.Throttle, fetch func(context.Context, string, []byte) (T, error), opts ...Option) *Cache[T] {
	c := New(th, "test", fetch, opts...)
	t.Cleanup(c.Close)
	return c
}

func (f *fixture) want(image, secret, want string) {
	f.Helper()
	if got, err := f.cache.Lookup(f.Context(), image, []byte(secret)); got != want || err != nil {
		f.Errorf("Lookup(%q, %q) = %q, %v; want %q", image, secret, got, err, want)
	}
}

func (f *fixture) wantErr(image, secret string, want error) {
	f.Helper()
	if got, err := f.cache.Lookup(f.Context(), image, []byte(secret)); got != "" || !errors.Is(err, want) {
		f.Errorf("Lookup(%q, %q) = %q, %v; want error %q", image, secret, got, err, want)
	}
}

func (f *fixture) wantFetches(want int) {
	f.Helper()
	if got, _ := f.calls(); got != want {
		f.Errorf("%d fetches, want %d", got, want)
	}
}

func (f *fixture) wantResolves(want int) {
	f.Helper()
	if _, got := f.calls(); got != want {
		f.Errorf("%d resolves, want %d", got, want)
	}
}

func (f *fixture) wantCalls(want int) {
	f.Helper()
	if fetches, resolves := f.calls(); fetches+resolves != want {
		f.Errorf("%d fetches and %d resolves, want %d in all", fetches, resolves, want)
	}
}

func together(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}

func wantMessage(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("error is %v, want one with %q", err, want)
	}
}

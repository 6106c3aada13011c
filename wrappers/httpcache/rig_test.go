package httpcache_test

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
)

func TestMain(m *testing.M) {
	ctrllog.SetLogger(logr.Discard())
	goleak.VerifyTestMain(m)
}

const (
	item    = "https://api.test/item"
	latency = 50 * time.Millisecond
	reuse   = 30 * time.Second
)

var (
	defaults  = throttle.Options{}
	withReuse = throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"*": {Reuse: reuse}}}
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A rig is a cache in front of an upstream in memory.
type rig struct {
	*testing.T
	throttle *throttle.Throttle
	metrics  *prometheus.Registry
	cache    *httpcache.Cache

	mu      sync.Mutex
	handler http.HandlerFunc
	alter   func(*http.Response) // changes each response as no handler can; may be nil
	seen    []*http.Request
	log     strings.Builder
}

// run plays a test in virtual time. The upstream starts with one version of every URL.
func run(t *testing.T, o throttle.Options, test func(*rig), opts ...wrappers.TransportOption) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newRig(t, o, opts...)) })
}

func newRig(t *testing.T, o throttle.Options, opts ...wrappers.TransportOption) *rig {
	r := &rig{T: t, metrics: prometheus.NewRegistry(), handler: tagged("one")}
	o.Registerer = r.metrics
	o.Logger = funcr.New(func(_, line string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.log.WriteString(line + "\n")
	}, funcr.Options{Verbosity: 9})
	var err error
	if r.throttle, err = throttle.New(o); err != nil {
		t.Fatal(err)
	}
	engine.Of(r.throttle).Seed(1)
	r.use(r, opts...)
	return r
}

// use puts a new cache in front of next.
func (r *rig) use(next http.RoundTripper, opts ...wrappers.TransportOption) {
	r.cache = httpcache.New(r.throttle, next, opts...)
	r.Cleanup(r.cache.Close)
}

// RoundTrip is the upstream, which answers at once, and the way back, which takes time.
func (r *rig) RoundTrip(req *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
	r.mu.Lock()
	r.seen = append(r.seen, req)
	r.handler(w, req)
	resp := w.Result()
	resp.Request = req
	if req.Method == http.MethodHead {
		resp.Body = http.NoBody
	}
	if r.alter != nil {
		r.alter(resp)
	}
	r.mu.Unlock()
	select {
	case <-time.After(latency):
		return resp, nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

func (r *rig) serve(h http.HandlerFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.handler = h
}

func (r *rig) alterResponses(alter func(*http.Response)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.alter = alter
}

// tagged serves a body with an ETag, and with further headers given as names and values.
func tagged(body string, header ...string) http.HandlerFunc {
	etag := fmt.Sprintf(`"%x"`, crc32.ChecksumIEEE([]byte(body)))
	return func(w http.ResponseWriter, req *http.Request) {
		setAll(w.Header(), header)
		w.Header().Set("ETag", etag)
		if req.Header.Get("If-None-Match") == etag {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		_, _ = io.WriteString(w, body)
	}
}

// fixed serves a body whatever the request's conditions.
func fixed(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		setAll(w.Header(), header)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func setAll(h http.Header, pairs []string) {
	for pair := range slices.Chunk(pairs, 2) {
		h.Set(pair[0], pair[1])
	}
}

// A reply is all that a caller got.
type reply struct {
	status int
	header http.Header
	body   string
	err    error
}

func request(ctx context.Context, method, url string, header ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		panic(err)
	}
	setAll(req.Header, header)
	return req
}

// open returns a response whose body has not been read.
func (r *rig) open(req *http.Request) *http.Response {
	r.Helper()
	resp, err := r.cache.RoundTrip(req)
	if err != nil {
		r.Fatal(err)
	}
	return resp
}

func (r *rig) do(req *http.Request) reply {
	before := req.Header.Clone()
	resp, err := r.cache.RoundTrip(req)
	if !reflect.DeepEqual(req.Header, before) {
		r.Errorf("the caller's headers have changed from %v to %v", before, req.Header)
	}
	if err != nil {
		return reply{err: err}
	}
	if resp.Request != req {
		r.Errorf("the response to %s is not that of the caller's request", req.URL)
	}
	body, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, resp.Header, string(body), errors.Join(err, resp.Body.Close())}
}

func (r *rig) get(url string, header ...string) reply {
	return r.do(request(r.Context(), http.MethodGet, url, header...))
}

// want gets a URL, and checks that it is served with a body.
func (r *rig) want(url, body string, header ...string) reply {
	r.Helper()
	got := r.get(url, header...)
	if got.err != nil || got.status != http.StatusOK || got.body != body {
		r.Errorf("%s gave %d, %.80q and %v, want %.80q", url, got.status, got.body, got.err, body)
	}
	return got
}

// wantSent checks the requests that reached the upstream since the last check.
func (r *rig) wantSent(plain, conditional int) {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	withCondition := 0
	for _, req := range r.seen {
		if req.Header.Get("If-None-Match") != "" || req.Header.Get("If-Modified-Since") != "" {
			withCondition++
		}
	}
	if without := len(r.seen) - withCondition; without != plain || withCondition != conditional {
		r.Errorf("sent %d plain and %d conditional requests, want %d and %d", without, withCondition, plain, conditional)
	}
	r.seen = nil
}

func together(n int, f func(i int)) {
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { f(i) })
	}
	running.Wait()
}

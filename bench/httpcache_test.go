package bench

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/go-logr/logr"
	gregjones "github.com/gregjones/httpcache"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
)

// An httpCase is one request, sent again and again to an upstream in memory.
type httpCase struct {
	name    string
	method  string
	etag    bool
	chunked bool // the body's length is not announced
	reuse   bool
	size    int64 // of the cache, or zero for the default, which keeps no body of 10 MB
}

var httpCases = []httpCase{
	{name: "hit", method: http.MethodGet, etag: true, reuse: true, size: 256 << 20},
	{name: "etag", method: http.MethodGet, etag: true},
	{name: "etag-chunked", method: http.MethodGet, etag: true, chunked: true},
	{name: "no-etag", method: http.MethodGet},
	{name: "write", method: http.MethodPost},
}

// upstream sends the headers of a typical API.
func (c httpCase) upstream(body []byte) http.RoundTripper {
	header := http.Header{
		"Content-Type": {"application/json"}, "Date": {time.Now().UTC().Format(http.TimeFormat)}, "Server": {"bench"},
		"Vary": {"Accept, Authorization"}, "X-Request-Id": {"0123456789abcdef"}, "Strict-Transport-Security": {"max-age=31536000"},
		"X-Content-Type-Options": {"nosniff"}, "X-Frame-Options": {"deny"},
	}
	if c.etag {
		header.Set("Etag", `"1"`)
	}
	if c.reuse { // the peer takes its lifetime from the upstream
		header.Set("Cache-Control", "max-age=3600")
	}
	length := int64(-1)
	if !c.chunked {
		length = int64(len(body))
		header.Set("Content-Length", strconv.Itoa(len(body)))
	}
	return sim.RoundTripper(func(req *http.Request) (*http.Response, error) {
		resp := &http.Response{StatusCode: http.StatusOK, ProtoMajor: 1, ProtoMinor: 1, Header: header.Clone(), ContentLength: length, Request: req}
		resp.Body = io.NopCloser(bytes.NewReader(body))
		if req.Header.Get("If-None-Match") != "" {
			resp.StatusCode, resp.Body = http.StatusNotModified, http.NoBody
		}
		return resp, nil
	})
}

func (c httpCase) transport(b *testing.B, name string, next http.RoundTripper) http.RoundTripper {
	o := throttle.Options{Logger: logr.Discard(), Registerer: prometheus.NewRegistry(), HTTPCacheSize: c.size}
	if c.reuse {
		o.Upstreams = map[string]throttle.UpstreamOptions{"api.test": {Reuse: time.Hour}}
	}
	switch t := must(throttle.New(o)); name {
	case "Transport":
		return wrappers.Transport(t, next)
	case "httpcache":
		cache := httpcache.New(t, next)
		b.Cleanup(cache.Close)
		return cache
	case "gregjones-httpcache":
		return &gregjones.Transport{Transport: next, Cache: gregjones.NewMemoryCache()}
	}
	return next
}

// BenchmarkHTTPCache times a request and the reading of its body. io.Discard takes a body in memory
// without copying it, so what grows with the size is the cache's own work.
func BenchmarkHTTPCache(b *testing.B) {
	for _, c := range httpCases {
		for _, size := range []int{1e3, 10e6} {
			body := bytes.Repeat([]byte("x"), size)
			for _, name := range []string{"stock", "Transport", "httpcache", "gregjones-httpcache"} {
				b.Run(fmt.Sprintf("%s/%dB/%s", c.name, size, name), func(b *testing.B) {
					transport := c.transport(b, name, c.upstream(body))
					req := must(http.NewRequest(c.method, "https://api.test/repos/owner/name/releases?per_page=100", nil))
					req.Header = http.Header{
						"Authorization": {"Bearer 0123456789abcdef0123456789abcdef01234567"},
						"Accept":        {"application/json"}, "User-Agent": {"bench/1"}, "X-Api-Version": {"2022-11-28"},
					}
					send := func() {
						resp := must(transport.RoundTrip(req))
						if n := must(io.Copy(io.Discard, resp.Body)); n != int64(size) {
							b.Fatalf("read %d bytes", n)
						}
						sim.Check(resp.Body.Close())
					}
					send()
					b.ReportAllocs()
					for b.Loop() {
						send()
					}
				})
			}
		}
	}
}

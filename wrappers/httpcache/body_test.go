package httpcache_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// pipeNextBody lets a test write the body of the next response by itself.
func (r *rig) pipeNextBody() *io.PipeWriter {
	reader, writer := io.Pipe()
	r.alterResponses(func(resp *http.Response) { resp.Body, r.alter = reader, nil })
	return writer
}

func TestAStreamArrivesAtOnceAndHoldsNobodyForLong(t *testing.T) {
	run(t, withReuse, func(r *rig) {
		stream := r.pipeNextBody()
		go func() { _, _ = io.WriteString(stream, "x") }()
		start := time.Now()
		resp := r.open(request(r.Context(), http.MethodGet, item))
		if n, err := resp.Body.Read(make([]byte, 100)); n != 1 || err != nil || time.Since(start) != latency {
			r.Errorf("read %d bytes and %v after %v", n, err, time.Since(start))
		}
		r.want(item, "one")
		if took := time.Since(start); took > 3*time.Second {
			r.Errorf("an identical request was held for %v", took)
		}
		_ = resp.Body.Close()
	})
}

func TestCloseEndsAStalledBodyAndStoresNoPartOfIt(t *testing.T) {
	for _, whileReading := range []bool{false, true} {
		run(t, withReuse, func(r *rig) {
			stream := r.pipeNextBody()
			go func() { _, _ = io.WriteString(stream, "x") }()
			resp := r.open(request(r.Context(), http.MethodGet, item))
			if whileReading {
				go func() { _, _ = io.ReadAll(resp.Body) }()
				time.Sleep(time.Millisecond)
			}
			start := time.Now()
			if err := resp.Body.Close(); err != nil || time.Since(start) > 50*time.Millisecond {
				r.Errorf("Close gave %v after %v", err, time.Since(start))
			}
			r.want(item, "one")
		})
	}
}

func TestABodyThatADecoderLeavesUnfinishedIsStored(t *testing.T) {
	run(t, withReuse, func(r *rig) {
		r.serve(tagged("{}\n"))
		r.alterResponses(func(resp *http.Response) { resp.Body = io.NopCloser(iotest.OneByteReader(resp.Body)) })
		resp := r.open(request(r.Context(), http.MethodGet, item))
		if err := errors.Join(json.NewDecoder(resp.Body).Decode(&struct{}{}), resp.Body.Close()); err != nil {
			r.Fatal(err)
		}
		r.want(item, "{}\n")
		r.wantSent(1, 0)
	})
}

func sized(bytes int64) throttle.Options {
	o := withReuse
	o.HTTPCacheSize = bytes
	return o
}

func TestABodyOverASixteenthOfTheSizeArrivesWholeAndIsNotKept(t *testing.T) {
	const largest = 64 << 10
	for _, announced := range []bool{false, true} {
		for size, sent := range map[int]int{0: 1, largest: 1, largest + 1: 2, 100 * largest: 2} {
			run(t, sized(16*largest), func(r *rig) {
				body := strings.Repeat("x", size)
				r.serve(tagged(body))
				if announced {
					r.serve(tagged(body, "Content-Length", fmt.Sprint(size)))
				}
				r.want(item, body)
				r.want(item, body)
				r.wantSent(sent, 0)
			})
		}
	}
}

func TestABodyThatWasTooLargeIsTriedAgainLater(t *testing.T) {
	run(t, sized(64<<10), func(r *rig) {
		r.serve(tagged(strings.Repeat("x", 1<<20)))
		r.get(item)
		r.serve(tagged("small"))
		for range 11 {
			r.want(item, "small")
			time.Sleep(time.Minute)
		}
		r.want(item, "small")
		r.wantSent(12, 1)
	})
}

func TestIdleAnswersExpire(t *testing.T) {
	run(t, defaults, func(r *rig) {
		for _, idle := range []time.Duration{time.Hour, time.Hour, time.Hour, 3 * time.Hour, 0} {
			r.want(item, "one")
			time.Sleep(idle)
		}
		r.wantSent(2, 3)
	})
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// instant answers every request with a body of some size, and remembers none.
func instant(size int) roundTripper {
	body := strings.Repeat("x", size)
	return func(req *http.Request) (*http.Response, error) {
		header := http.Header{"Etag": {req.URL.RawQuery}}
		return &http.Response{StatusCode: http.StatusOK, Header: header, ContentLength: -1, Body: io.NopCloser(strings.NewReader(body)), Request: req}, nil
	}
}

func TestMemoryStaysWithinTheSize(t *testing.T) {
	const size = 8 << 20
	for urls, bodyBytes := range map[int]int{1_000_000: 10, 5000: 33 << 10, 200: size / 16} {
		r := newRig(t, throttle.Options{HTTPCacheSize: size})
		r.use(instant(bodyBytes))
		before, req := heap(), request(t.Context(), http.MethodGet, item)
		for i := range urls {
			req.URL.RawQuery = strconv.Itoa(i)
			resp := r.open(req)
			_, _ = io.Copy(io.Discard, resp.Body)
			_ = resp.Body.Close()
		}
		grown := heap() - before
		t.Logf("%d bodies of %d bytes take %.1f MiB", urls, bodyBytes, float64(grown)/(1<<20))
		if grown > size || grown < size/4 {
			t.Errorf("want between a quarter of %d MiB and all of it", size>>20)
		}
	}
}

func TestBodiesThatAreLeftOpenTakeBoundedMemoryAndOnlyForAWhile(t *testing.T) {
	const size = 8 << 20
	run(t, sized(size), func(r *rig) {
		r.use(instant(size / 16))
		before := heap()
		for i := range 100 {
			resp := r.open(request(r.Context(), http.MethodGet, fmt.Sprint(item, i)))
			defer func() { _ = resp.Body.Close() }()
			_, _ = io.CopyN(io.Discard, resp.Body, size/16-1)
		}
		if grown := heap() - before; grown > size/2 {
			r.Errorf("they take %d bytes", grown)
		}
		time.Sleep(time.Minute)
		r.get(item)
		if r.get(item).header.Get("X-From-Cache") == "" {
			r.Error("the cache has no room left")
		}
	})
}

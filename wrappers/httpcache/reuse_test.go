package httpcache_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
)

func TestAnAnswerIsReusedForSoLongAndNoLonger(t *testing.T) {
	run(t, withReuse, func(r *rig) {
		r.serve(tagged("one", "X-RateLimit-Remaining", "9", "RateLimit", "r=9", "Set-Cookie", "a=1"))
		r.want(item, "one")
		r.serve(tagged("two"))
		time.Sleep(reuse - latency - time.Nanosecond)
		got := r.want(item, "one", "Traceparent", "another")
		for _, name := range []string{"X-RateLimit-Remaining", "RateLimit", "Set-Cookie"} {
			if value := got.header.Get(name); value != "" {
				r.Errorf("a hit repeats %s: %s", name, value)
			}
		}
		time.Sleep(time.Nanosecond)
		r.want(item, "two")
		time.Sleep(reuse)
		r.want(item, "two")
		r.want(item, "two") // the 304 has renewed it
		r.wantSent(1, 2)
	})
}

func TestRequestsThatDifferShareNothing(t *testing.T) {
	run(t, withReuse, func(r *rig) {
		for range 2 {
			r.want(item, "one")
			r.want(item+"?a", "one")
			r.want(item, "one", "Accept", "text/x")
			r.want(item, "one", "X-Unheard-Of", "alice")
			r.want(item, "one", "X-Unheard-Of", "bob")
			r.want("https://alice:pw@api.test/item", "one")
			if got := r.do(request(r.Context(), http.MethodHead, item)); got.status != http.StatusOK || got.body != "" {
				r.Errorf("a HEAD got %+v", got)
			}
		}
		r.wantSent(7, 0)
	})
}

func TestReuseFollowsTheUpstreamsNameAndAnUpdate(t *testing.T) {
	o := throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"named": {Reuse: reuse}, "API.test:443": {Reuse: reuse}}}
	byHeader := wrappers.WithUpstream(func(req *http.Request) string { return req.Header.Get("X-Upstream") })
	run(t, o, func(r *rig) {
		for range 2 {
			r.want(item, "one")
			r.want("https://other.test", "one", "X-Upstream", "named")
			r.want("https://other.test", "one")
		}
		r.wantSent(3, 1)
		if err := r.throttle.Update(defaults); err != nil {
			r.Fatal(err)
		}
		r.want(item, "one")
		r.wantSent(0, 1)
	}, byHeader)
}

func TestFreshReachesTheUpstreamAndRenewsTheAnswer(t *testing.T) {
	run(t, withReuse, func(r *rig) {
		r.want(item, "one")
		r.serve(tagged("two"))
		if got := r.do(request(httpcache.Fresh(r.Context()), http.MethodGet, item)); got.body != "two" {
			r.Errorf("got %+v", got)
		}
		r.want(item, "two")
		r.wantSent(1, 1)
	})
}

func TestAnAnswerThatWasOvertakenIsNotStored(t *testing.T) {
	run(t, withReuse, func(r *rig) {
		slow := r.open(request(r.Context(), http.MethodGet, item))
		r.serve(tagged("two"))
		r.do(request(httpcache.Fresh(r.Context()), http.MethodGet, item))
		_ = slow.Body.Close()
		r.want(item, "two")
	})
}

func TestAWriteEndsReuseWhenItStartsAndWhenItEnds(t *testing.T) {
	run(t, withReuse, func(r *rig) {
		r.want(item, "one")
		r.serve(tagged("two"))
		written := make(chan *http.Response)
		go func() { written <- r.open(request(r.Context(), http.MethodPatch, "https://API.test:443/other")) }()
		time.Sleep(time.Millisecond)
		time.AfterFunc(time.Millisecond, func() { r.serve(tagged("three")) })
		r.want(item, "two")
		resp := <-written
		r.want(item, "three")
		r.serve(tagged("four"))
		_ = resp.Body.Close()
		r.want(item, "four")
	})
}

func TestIdenticalRequestsInFlightAreSentOnceOnlyWithReuse(t *testing.T) {
	for sent, o := range map[int]throttle.Options{1: withReuse, 20: defaults} {
		run(t, o, func(r *rig) {
			together(20, func(int) { r.want(item, "one") })
			r.wantSent(sent, 0)
		})
	}
}

func TestACallerThatCancelsHarmsNobody(t *testing.T) {
	for _, leaver := range []int{0, 1} {
		run(t, withReuse, func(r *rig) {
			together(5, func(i int) {
				time.Sleep(time.Duration(i) * time.Millisecond)
				if i != leaver {
					r.want(item, "one")
					return
				}
				ctx, cancel := context.WithCancel(r.Context())
				time.AfterFunc(latency/2, cancel)
				for range 2 { // the second finds an answer
					if got := r.do(request(ctx, http.MethodGet, item)); !errors.Is(got.err, context.Canceled) {
						r.Errorf("the caller that left got %+v", got)
					}
					time.Sleep(time.Second)
				}
			})
		})
	}
}

func TestARequestThatHangsHoldsOthersOnlyForAWhile(t *testing.T) {
	for deadline, want := range map[time.Duration]time.Duration{time.Hour: 10 * time.Second, 4 * time.Second: 3 * time.Second} {
		run(t, withReuse, func(r *rig) {
			r.use(roundTripper(func(req *http.Request) (*http.Response, error) {
				if req.Header.Get("X-Request-Id") == "hangs" {
					time.Sleep(time.Minute)
				}
				return r.RoundTrip(req)
			}))
			start := time.Now()
			together(2, func(i int) {
				if i == 0 {
					r.want(item, "one", "X-Request-Id", "hangs")
					return
				}
				time.Sleep(time.Second)
				ctx, cancel := context.WithTimeout(r.Context(), deadline)
				defer cancel()
				if got := r.do(request(ctx, http.MethodGet, item)); got.body != "one" || time.Since(start) != want+latency {
					r.Errorf("got %+v after %v, want an answer after %v", got, time.Since(start), want+latency)
				}
			})
		})
	}
}

func TestAPanicWedgesNothing(t *testing.T) {
	run(t, withReuse, func(r *rig) {
		crash := func() { panic("in the transport") }
		r.use(roundTripper(func(req *http.Request) (*http.Response, error) {
			crash()
			return r.RoundTrip(req)
		}))
		func() {
			defer func() { _ = recover() }()
			r.get(item)
		}()
		crash = func() {}
		start := time.Now()
		r.want(item, "one")
		if took := time.Since(start); took != latency {
			r.Errorf("the next request took %v", took)
		}
	})
}

func TestWhatIsForOneRequestIsNeitherStoredNorShared(t *testing.T) {
	for name, alter := range map[string]func(*http.Response){
		"no-store":        func(resp *http.Response) { resp.Header.Set("Cache-Control", "private, No-Store") },
		"Vary":            func(resp *http.Response) { resp.Header.Set("Vary", "*") },
		"events":          func(resp *http.Response) { resp.Header.Set("Content-Type", "text/event-stream") },
		"trailers":        func(resp *http.Response) { resp.Trailer = http.Header{"Checksum": nil} },
		"no end":          func(resp *http.Response) { resp.Close = true },
		"a short body":    func(resp *http.Response) { resp.ContentLength = 100 },
		"another success": func(resp *http.Response) { resp.StatusCode = http.StatusAccepted },
		"a redirect":      func(resp *http.Response) { resp.StatusCode = http.StatusFound },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, withReuse, func(r *rig) {
				r.alterResponses(alter)
				together(3, func(int) { r.get(item) })
				r.get(item)
				r.wantSent(4, 0)
			})
		})
	}
}

func TestWhatTheCacheCannotAnswerIsPassedOnUnchanged(t *testing.T) {
	for name, change := range map[string]func(*http.Request){
		"Range":       func(req *http.Request) { req.Header.Set("Range", "bytes=1-") },
		"Upgrade":     func(req *http.Request) { req.Header["upgrade"] = []string{"websocket"} },
		"a condition": func(req *http.Request) { req.Header.Set("If-Match", "*") },
		"no-cache":    func(req *http.Request) { req.Header.Set("Cache-Control", "no-cache") },
		"a signature": func(req *http.Request) { req.Header.Set("X-Ms-Date", "now") },
		"events":      func(req *http.Request) { req.Header.Set("Accept", "text/event-stream") },
		"a watch":     func(req *http.Request) { req.URL.RawQuery = "limit=1&watch=true" },
		"a body":      func(req *http.Request) { req.Body = io.NopCloser(strings.NewReader("query")) },
		"OPTIONS":     func(req *http.Request) { req.Method = http.MethodOptions },
		"DELETE":      func(req *http.Request) { req.Method = http.MethodDelete },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, withReuse, func(r *rig) {
				for range 2 {
					req := request(r.Context(), http.MethodGet, item)
					change(req)
					r.do(req)
				}
				r.wantSent(2, 0)
			})
		})
	}
}

func TestTheCallersOwnConditionGetsIts304(t *testing.T) {
	run(t, withReuse, func(r *rig) {
		etag := r.want(item, "one").header.Get("ETag")
		if got := r.get(item, "If-None-Match", etag); got.status != http.StatusNotModified {
			r.Errorf("got %+v", got)
		}
	})
}

func TestACredentialThatIsAddedInsideTheCacheIsNotCachedAndIsLoggedOnce(t *testing.T) {
	type user struct{}
	run(t, withReuse, func(r *rig) {
		r.serve(func(w http.ResponseWriter, req *http.Request) { tagged(req.Header.Get("Authorization"))(w, req) })
		r.use(roundTripper(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.Header.Set("Authorization", req.Context().Value(user{}).(string))
			return r.RoundTrip(req)
		}))
		for _, name := range []string{"alice", "bob"} {
			if got := r.do(request(context.WithValue(r.Context(), user{}, name), http.MethodGet, item)); got.body != name {
				r.Errorf("%s got %+v", name, got)
			}
		}
		if log := r.log.String(); strings.Count(log, "authenticator in the cache") != 1 || strings.Contains(log, "alice") {
			r.Errorf("the log is %s", log)
		}
	})
}

package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func header(lines ...string) http.Header {
	h := http.Header{}
	for _, line := range lines {
		key, value, _ := strings.Cut(line, ": ")
		h.Add(key, value)
	}
	return h
}

func answering(resp *http.Response) http.RoundTripper {
	return roundTripper(func(*http.Request) (*http.Response, error) { return resp, nil })
}

func request(url string) *http.Request { return must(http.NewRequest(http.MethodGet, url, nil)) }

func TestTransportReadsResponses(t *testing.T) {
	// Virtual time begins at midnight on 1 January 2000, which is 946684800.
	spentGraphQL := header("X-RateLimit-Resource: graphql", "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 946685400")
	for _, c := range []struct {
		why     string
		status  int
		header  http.Header
		body    string
		refused bool
		hold    time.Duration
		narrow  bool // whether the hold is on one resource only
	}{
		{why: "a bare 429", status: 429, refused: true},
		{why: "seconds", status: 429, header: header("Retry-After: 90"), refused: true, hold: 90 * time.Second},
		{why: "a date", status: 429, header: header("Retry-After: Sat, 01 Jan 2000 00:02:00 GMT"), refused: true, hold: 2 * time.Minute},
		{why: "a date on a clock that is off", status: 429, refused: true, hold: time.Minute,
			header: header("Date: Sat, 01 Jan 2000 05:00:00 GMT", "Retry-After: Sat, 01 Jan 2000 05:01:00 GMT")},
		{why: "a Unix time", status: 429, header: header("Retry-After: 946684860"), refused: true, hold: time.Minute},
		{why: "a tiny hint is raised to the floor", status: 429, header: header("Retry-After: 0.0004"), refused: true, hold: 500 * time.Millisecond},
		{why: "a huge one is cut to the ceiling", status: 429, header: header("Retry-After: 1e300"), refused: true, hold: time.Hour},
		{why: "nonsense is no hint", status: 429, header: header("Retry-After: NaN"), refused: true},
		{why: "nor is a negative one", status: 429, header: header("Retry-After: -5"), refused: true},
		{why: "503 with a hint", status: 503, header: header("Retry-After: 30"), refused: true, hold: 30 * time.Second},
		{why: "503 without", status: 503},
		{why: "GitHub's primary limit", status: 403, refused: true, hold: 10 * time.Minute,
			header: header("X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 946685400")},
		{why: "GitHub's secondary limit", status: 403, header: header("Retry-After: 60"), refused: true, hold: time.Minute},
		{why: "the same with only a body", status: 403, header: header("X-GitHub-Request-Id: A1"), refused: true, hold: time.Minute,
			body: `{"message":"You have exceeded a secondary rate limit. Please wait a few minutes before you try again."}`},
		{why: "GitHub's ordinary 403", status: 403, body: `{"message":"Resource not accessible by integration"}`,
			header: header("X-GitHub-Request-Id: A1", "X-RateLimit-Remaining: 4000", "X-RateLimit-Reset: 946685400")},
		{why: "GraphQL refuses with a 200", status: 200, header: spentGraphQL, refused: true, hold: 10 * time.Minute, narrow: true,
			body: `{"errors":[{"type":"RATE_LIMITED","message":"API rate limit exceeded"}]}`},
		{why: "in its other wording too", status: 200, header: spentGraphQL, refused: true, hold: 10 * time.Minute, narrow: true,
			body: `{"errors":[{"type":"RATE_LIMIT","code":"graphql_rate_limit"}]}`},
		{why: "its last query is served, whatever the data says", status: 200, header: spentGraphQL, hold: 10 * time.Minute,
			body: `{"data":{"type":"RATE_LIMITED"}}`},
		{why: "no other 200 has its body read", status: 200, body: `{"errors":[{"type":"RATE_LIMITED"}]}`},
		{why: "an eviction that a budget blocks", status: 429, header: header("Audit-Id: 1", "Retry-After: 10"),
			body: `{"kind":"Status","message":"Cannot evict pod as it would violate the pod's disruption budget.","reason":"TooManyRequests","code":429}`},
		{why: "an API server under load", status: 429, header: header("Audit-Id: 1", "Retry-After: 4"), refused: true, hold: 4 * time.Second,
			body: "Too many requests, please try again later.\n"},
		{why: "a spent quota", status: 200, header: header("RateLimit-Remaining: 0", "RateLimit-Reset: 40"), hold: 40 * time.Second},
		{why: "a reset in milliseconds", status: 200, header: header("X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 946684820000"), hold: 20 * time.Second},
		{why: "the structured header", status: 200, header: header(`RateLimit: "day";r=900;t=80000, "burst";r=0;t=25`), hold: 25 * time.Second},
		{why: "its older draft", status: 200, header: header("RateLimit: limit=100, remaining=0, reset=15"), hold: 15 * time.Second},
		{why: "Docker Hub's window", status: 200, header: header("RateLimit-Limit: 100;w=21600", "RateLimit-Remaining: 0;w=21600"), hold: 216 * time.Second},
		{why: "plenty left", status: 200, header: header("RateLimit-Limit: 100;w=21600", "RateLimit-Remaining: 76;w=21600")},
		{why: "a count that is nonsense", status: 200, header: header("RateLimit-Remaining: -1", "RateLimit-Reset: 40")},
	} {
		t.Run(c.why, func(t *testing.T) {
			once(t, throttle.Options{}, func(t *testing.T, r *rig) {
				sent := &http.Response{StatusCode: c.status, Header: c.header, Body: io.NopCloser(strings.NewReader(c.body))}
				got, err := wrappers.Transport(r.Throttle, answering(sent)).RoundTrip(request("https://api.test/"))
				equal(t, "error", err, nil)
				equal(t, "response", got, sent)
				equal(t, "body", string(must(io.ReadAll(got.Body))), c.body)

				u := r.upstream("api.test")
				equal(t, "refused", u.Refusals == 1, c.refused)
				if c.hold > 0 {
					between(t, "hold", time.Until(u.Until), c.hold, c.hold+time.Second)
				} else if !c.refused {
					equal(t, "hold", u.Until, time.Time{})
				}
				equal(t, "open", u.State == throttle.Open, c.refused && c.hold > 0 && !c.narrow)
			})
		})
	}
}

func TestTransportKeepsABodysReadError(t *testing.T) {
	once(t, throttle.Options{}, func(t *testing.T, r *rig) {
		body := io.MultiReader(strings.NewReader("part"), iotest.ErrReader(errOrdinary))
		sent := &http.Response{StatusCode: http.StatusForbidden, Header: header("X-GitHub-Request-Id: A1"), Body: io.NopCloser(body)}
		text, err := io.ReadAll(must(wrappers.Transport(r.Throttle, answering(sent)).RoundTrip(request("https://api.test/"))).Body)
		equal(t, "text", string(text), "part")
		equal(t, "error", err, errOrdinary)
	})
}

func TestTransportSlowsBeforeTheQuotaIsGone(t *testing.T) {
	each(t, controllers, throttle.Options{}, func(t *testing.T, r *rig) {
		used := make(chan map[time.Duration]int, 1)
		used <- map[time.Duration]int{}
		g := &registry{transport: wrappers.Transport(r.Throttle, roundTripper(func(*http.Request) (*http.Response, error) {
			counts, minute := <-used, r.now().Truncate(time.Minute)
			counts[minute]++
			left, reset := 200-counts[minute], minute+time.Minute-r.now()
			used <- counts
			time.Sleep(50 * time.Millisecond)
			return &http.Response{StatusCode: map[bool]int{true: 200, false: 429}[left >= 0], Header: header(
				"X-RateLimit-Limit: 200", "X-RateLimit-Remaining: "+strconv.Itoa(max(left, 0)), fmt.Sprint("X-RateLimit-Reset: ", int(reset.Seconds())+1),
			)}, nil
		}))}
		r.start("c", 10, g.byKey).add(keys("k", 700)...)
		pass(4 * time.Minute)
		equal(t, "done", len(r.done("k")), 700)
		equal(t, "refusals", r.upstream("good.test").Refusals, 0)
	})
}

type closeRecorder struct {
	io.Reader
	closed bool
}

func (c *closeRecorder) Close() error { c.closed = true; return nil }

func TestTransportKeepsSecretsAndClosesARefusedBody(t *testing.T) {
	once(t, throttle.Options{}, func(t *testing.T, r *rig) {
		const url = "https://robot:s3cret@Registry.test:443/v2/?token=s3cret"
		transport := wrappers.Transport(r.Throttle, answering(&http.Response{StatusCode: 429, Header: header("Retry-After: 60")}))
		must(transport.RoundTrip(request(url)))
		body := &closeRecorder{Reader: strings.NewReader("layer")}
		_, err := transport.RoundTrip(must(http.NewRequest(http.MethodPut, url, body)))
		equal(t, "body closed", body.closed, true)
		equal(t, "error", err.Error(), `held back to respect the rate limit of upstream "registry.test"`)
		var temporary interface{ Temporary() bool }
		equal(t, "invites the client to retry", errors.As(err, &temporary), false)

		named := r.Do(t.Context(), url, func(context.Context) error { return refusedFor(time.Minute) })
		status := httptest.NewRecorder()
		r.StatusHandler().ServeHTTP(status, request("http://localhost/"))
		everything := fmt.Sprint(named, r.lines, status.Body, must(r.registry.Gather()))
		equal(t, "the secret shows", strings.Contains(everything, "s3cret"), false)
	})
}

func TestWithUpstreamSplitsAHost(t *testing.T) {
	once(t, throttle.Options{}, func(t *testing.T, r *rig) {
		inner := wrappers.Transport(r.Throttle, answering(&http.Response{StatusCode: 429, Header: header("Retry-After: 60")}))
		transport := wrappers.Transport(r.Throttle, inner, wrappers.WithUpstream(func(req *http.Request) string { return req.URL.RawQuery }))
		for _, tenant := range []string{"blue", "green", ""} {
			_, err := transport.RoundTrip(request("https://registry.test/?" + tenant))
			equal(t, "error", err, nil)
		}
		for _, name := range []string{"blue", "green", "registry.test"} {
			equal(t, "refusals by "+name, r.upstream(name).Refusals, 1)
		}
	})
}

func TestANetworkErrorDoesNotCloseTheBreaker(t *testing.T) {
	once(t, throttle.Options{}, func(t *testing.T, r *rig) {
		_ = r.registry429(time.Hour, "1").get(t.Context(), "bad.test")
		pass(time.Minute)
		down := wrappers.Transport(r.Throttle, roundTripper(func(*http.Request) (*http.Response, error) { return nil, errOrdinary }))
		_, err := down.RoundTrip(request("https://bad.test/"))
		equal(t, "error", err, errOrdinary)
		equal(t, "state", r.upstream("bad.test").State, throttle.Open)
	})
}

func TestSpellingsOfAHostAgree(t *testing.T) {
	for name, url := range map[string]string{
		"quay.io:443":     "https://Quay.io/v2/",
		"quay.io":         "https://quay.io:443/v2/",
		"mirror.test:80":  "http://mirror.test/v2/",
		"docker.io":       "https://index.docker.io/v2/",
		"index.docker.io": "https://registry-1.docker.io/v2/",
	} {
		once(t, throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{name: {QPS: 2}}}, func(t *testing.T, r *rig) {
			transport := wrappers.Transport(r.Throttle, answering(&http.Response{StatusCode: http.StatusOK, Body: http.NoBody}))
			for range 5 {
				_ = must(transport.RoundTrip(request(url))).Body.Close()
			}
			between(t, "time for five requests under "+name, r.now(), 1900*time.Millisecond, 2100*time.Millisecond)
		})
	}
}

func TestAnUpdateShortensTheWaitForAQuota(t *testing.T) {
	once(t, throttle.Options{}, func(t *testing.T, r *rig) {
		spent := header("RateLimit-Remaining: 0", "RateLimit-Reset: 3000")
		transport := wrappers.Transport(r.Throttle, answering(&http.Response{StatusCode: http.StatusOK, Header: spent, Body: http.NoBody}))
		_ = must(transport.RoundTrip(request("https://quay.io/"))).Body.Close()
		equal(t, "wait", time.Until(r.upstream("quay.io").Until), 3000*time.Second)
		equal(t, "error", r.Update(throttle.Options{BreakerMaxRetryAfter: time.Minute}), nil)
		equal(t, "wait after the update", time.Until(r.upstream("quay.io").Until), time.Minute)
	})
}

func TestAnswersWithNoQuotaHeadersDoNotSpendTheQuota(t *testing.T) {
	once(t, throttle.Options{}, func(t *testing.T, r *rig) {
		transport := wrappers.Transport(r.Throttle, roundTripper(func(req *http.Request) (*http.Response, error) {
			resp := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
			if req.URL.Path == "/manifest" {
				resp.Header = header("RateLimit-Limit: 100;w=21600", "RateLimit-Remaining: 76;w=21600")
			}
			return resp, nil
		}))
		for _, path := range append([]string{"manifest"}, keys("blob", 100)...) {
			_ = must(transport.RoundTrip(request("https://hub.test/" + path))).Body.Close()
		}
		equal(t, "time", r.now(), 0)
	})
}

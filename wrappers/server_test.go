package wrappers_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

const (
	apiHost, otherHost = "api.test", "other.test"
	root               = "/repos/org/" // what comes before a key in a URL
	callTime           = 100 * time.Millisecond
)

var errRefused = errors.New("429 Too Many Requests")

func refusedFor(d time.Duration) error { return fmt.Errorf("%w, retry after %s", errRefused, d) }

// A server stands for every host, and answers from memory as its policy says.
type server struct {
	began time.Time

	lock   sync.Mutex
	policy policy
	calls  []call
}

// A call is a request that reached the server. Its path leaves out the root, and so begins with its key.
type call struct {
	method, host, path string
	at                 time.Duration
	refused            bool
}

func (c call) time() time.Duration { return c.at }

// The zero reply is a plain 200.
type reply struct {
	status     int
	retryAfter time.Duration
	header     []string // lines such as "Name: value"
}

type policy func(call) reply

func (s *server) now() time.Duration { return time.Since(s.began) }

// follow sets the policy. With nil, everything is served.
func (s *server) follow(p policy) {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.policy = p
}

func (s *server) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	answer := s.decide(call{method: req.Method, host: req.URL.Host, path: strings.TrimPrefix(req.URL.Path, root), at: s.now()})
	resp := &http.Response{StatusCode: cmp.Or(answer.status, http.StatusOK), Header: http.Header{}, Body: http.NoBody, Request: req}
	for _, line := range answer.header {
		name, value, _ := strings.Cut(line, ": ")
		resp.Header.Add(name, value)
	}
	if answer.retryAfter > 0 {
		resp.Header.Set("Retry-After", fmt.Sprint(int(math.Ceil(answer.retryAfter.Seconds()))))
	}
	time.Sleep(callTime)
	return resp, nil
}

func (s *server) decide(c call) (answer reply) {
	s.lock.Lock()
	defer s.lock.Unlock()
	if s.policy != nil {
		answer = s.policy(c)
	}
	c.refused = answer.status == http.StatusTooManyRequests
	s.calls = append(s.calls, c)
	return answer
}

// reached returns the calls whose path has a prefix.
func (s *server) reached(prefix string) []call {
	s.lock.Lock()
	defer s.lock.Unlock()
	return where(s.calls, func(c call) bool { return strings.HasPrefix(c.path, prefix) })
}

func (s *server) refused(prefix string) []call {
	return where(s.reached(prefix), func(c call) bool { return c.refused })
}

func (s *server) forgetCalls() {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.calls = nil
}

// refusing refuses the paths with a prefix. A retryAfter of zero sends no header.
func refusing(prefix string, retryAfter time.Duration) policy {
	return policy(func(call) reply { return reply{status: http.StatusTooManyRequests, retryAfter: retryAfter} }).
		when(func(c call) bool { return strings.HasPrefix(c.path, prefix) })
}

var outage = refusing("", 0)

// countdown refuses the paths with a prefix until a time, and says how long that is.
func countdown(prefix string, end time.Duration) policy {
	return policy(func(c call) reply { return refusing(prefix, end-c.at)(c) }).until(end)
}

// bucket is a token bucket that sends no headers.
func bucket(qps, burst float64) policy {
	tokens, last := burst, time.Duration(0)
	return func(c call) reply {
		tokens, last = min(burst, tokens+qps*(c.at-last).Seconds()), c.at
		if tokens < 0.999 { // a client at exactly this rate is not refused for a rounding error
			return outage(c)
		}
		tokens--
		return reply{}
	}
}

// window serves n calls in any minute, with an exact Retry-After.
func window(n int) policy {
	var served []time.Duration
	return func(c call) reply {
		if len(served) >= n {
			if wait := served[len(served)-n] + time.Minute - c.at; wait > 0 {
				return refusing("", wait)(c)
			}
		}
		served = append(served, c.at)
		return reply{}
	}
}

// quota serves n calls in each period, and announces that in headers as GitHub does.
func quota(resource string, n int, period time.Duration) policy {
	const epoch = 946684800 // when virtual time begins
	used := map[time.Duration]int{}
	return func(c call) (answer reply) {
		reset := c.at.Truncate(period) + period
		if used[reset]++; used[reset] > n {
			answer.status = http.StatusTooManyRequests
		}
		answer.header = []string{
			"X-RateLimit-Resource: " + resource,
			fmt.Sprint("X-RateLimit-Limit: ", n),
			fmt.Sprint("X-RateLimit-Remaining: ", max(n-used[reset], 0)),
			fmt.Sprint("X-RateLimit-Reset: ", epoch+int(reset.Seconds())),
		}
		return answer
	}
}

// when leaves the calls that do not match to another policy, or else serves them.
func (p policy) when(match func(call) bool, otherwise ...policy) policy {
	return func(c call) reply {
		switch {
		case match(c):
			return p(c)
		case len(otherwise) > 0:
			return otherwise[0](c)
		}
		return reply{}
	}
}

func (p policy) until(end time.Duration, then ...policy) policy {
	return p.when(func(c call) bool { return c.at < end }, then...)
}

func (p policy) on(host string, others ...policy) policy {
	return p.when(func(c call) bool { return c.host == host }, others...)
}

func (p policy) under(prefix string, others ...policy) policy {
	return p.when(func(c call) bool { return strings.HasPrefix(c.path, prefix) }, others...)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func request(ctx context.Context, method, host, path string) *http.Request {
	return must(http.NewRequestWithContext(ctx, method, "https://"+host+root+path, nil))
}

// fetch turns a 429 into an error, as an SDK does, and accepts any other answer.
func fetch(client *http.Client, req *http.Request) error {
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, resp.Body)
	if err = errors.Join(err, resp.Body.Close()); err != nil || resp.StatusCode != http.StatusTooManyRequests {
		return err
	}
	if seconds := resp.Header.Get("Retry-After"); seconds != "" {
		return refusedFor(must(time.ParseDuration(seconds + "s")))
	}
	return errRefused
}

// send sends a request to the server through the rig's guard.
func (r *rig) send(req *http.Request) error {
	bare := &http.Client{Transport: r.server}
	switch r.guard {
	case viaTransport:
		return fetch(&http.Client{Transport: wrappers.Transport(r.Throttle, r.server)}, req)
	case viaDo:
		return r.Do(req.Context(), req.URL.Host, func(ctx context.Context) error { return fetch(bare, req.WithContext(ctx)) })
	}
	return fetch(bare, req)
}

func (r *rig) get(ctx context.Context, host, path string) error {
	return r.send(request(ctx, http.MethodGet, host, path))
}

// call is work of one GET. Keys that begin with "other" go to otherHost, and the rest to apiHost.
func (r *rig) call(ctx context.Context, key string) error {
	if strings.HasPrefix(key, "other") {
		return r.get(ctx, otherHost, key)
	}
	return r.get(ctx, apiHost, key)
}

// api returns the name of the upstream that answers for apiHost.
func (r *rig) api() string {
	if r.guard == unguarded {
		return "default"
	}
	return apiHost
}

// ceiling returns options with a ceiling on apiHost.
func ceiling(qps float64, burst int) throttle.Options {
	return throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{apiHost: {QPS: qps, Burst: burst}}}
}

// steps is work that does w for n paths under its key, and stops at the first error.
func steps(n int, w work) work {
	return func(ctx context.Context, key string) error {
		for i := range n {
			if err := w(ctx, fmt.Sprint(key, "/", i)); err != nil {
				return err
			}
		}
		return nil
	}
}

// retrying tries again one and three seconds after a 429, as go-containerregistry does.
func retrying(w work) work {
	return func(ctx context.Context, key string) error {
		err := w(ctx, key)
		for _, sleep := range []time.Duration{time.Second, 3 * time.Second} {
			if errors.Is(err, errRefused) {
				time.Sleep(sleep)
				err = w(ctx, key)
			}
		}
		return err
	}
}

// lingering is work that goes on for a while after w, whatever w returned.
func lingering(d time.Duration, w work) work {
	return func(ctx context.Context, key string) error {
		defer time.Sleep(d)
		return w(ctx, key)
	}
}

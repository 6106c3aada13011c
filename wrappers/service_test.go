package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// This file has an upstream in memory, and the ways in which work can call it.

const (
	apiHost  = "api.test"
	callTime = 50 * time.Millisecond
)

// harmless is the longest that work may take which takes so long with no library.
func harmless(without time.Duration) time.Duration { return without*3/2 + 5*time.Second }

// callsTake is how long so many calls take when none is refused.
func callsTake(calls, workers int) time.Duration {
	return time.Duration(calls) * callTime / time.Duration(workers)
}

// guard is how the library gets to see a call.
type guard string

const (
	unguarded    guard = "unguarded" // it sees only the error that the work returns
	viaTransport guard = "Transport"
	viaDo        guard = "Do"
)

// reply is what the service decides. The zero value serves the call.
type reply struct {
	refused    bool
	retryAfter time.Duration
	header     http.Header
}

// refusal is the error that a client makes of a refusing reply.
type refusal struct {
	retryAfter time.Duration
	quoted     bool // whether the text has the Retry-After, which registry clients drop
}

func (e refusal) Error() string {
	if e.quoted && e.retryAfter > 0 {
		return refusedFor(e.retryAfter).Error()
	}
	return errRefused.Error()
}

// serviceCall is a call that reached the service.
type serviceCall struct {
	key, host string
	at        time.Duration
	refused   bool
}

// policy decides a call. It runs under the service's lock.
type policy func(serviceCall) reply

// service is every host. It serves all calls until it is given a policy.
type service struct {
	*rig
	guard     guard
	transport http.RoundTripper

	lock   sync.Mutex
	policy policy
	calls  []serviceCall
}

func (r *rig) service(g guard) *service {
	s := &service{rig: r, guard: g}
	s.transport = wrappers.Transport(r.Throttle, s)
	return s
}

// eachGuard runs a test with each guard, on the kinds that give work a context.
func eachGuard(t *testing.T, kinds []kind, o throttle.Options, test func(*testing.T, *service)) {
	t.Helper()
	withContext := slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool { return !slices.Contains(controllers, k) })
	eachWith(t, viaTransport, withContext, o, test)
	eachWith(t, viaDo, withContext, o, test)
}

// eachWay is eachGuard, and also every one of the kinds with no guard.
func eachWay(t *testing.T, kinds []kind, o throttle.Options, test func(*testing.T, *service)) {
	t.Helper()
	eachWith(t, unguarded, kinds, o, test)
	eachGuard(t, kinds, o, test)
}

func eachWith(t *testing.T, g guard, kinds []kind, o throttle.Options, test func(*testing.T, *service)) {
	t.Helper()
	t.Run(string(g), func(t *testing.T) {
		each(t, kinds, o, func(t *testing.T, r *rig) { test(t, r.service(g)) })
	})
}

// ceilingOf limits the service, under whichever name the library knows it.
func ceilingOf(qps float64, burst int) throttle.Options {
	ceiling := throttle.UpstreamOptions{QPS: qps, Burst: burst}
	return throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{apiHost: ceiling, "default": ceiling}}
}

// guardedCeilingOf is ceilingOf for work that has a guard, and so must not be counted twice.
func guardedCeilingOf(qps float64, burst int) throttle.Options {
	o := ceilingOf(qps, burst)
	delete(o.Upstreams, "default")
	return o
}

// status is that of the upstream which stands for the service.
func (s *service) status() throttle.UpstreamStatus {
	if s.guard == unguarded {
		return s.upstream("default")
	}
	return s.upstream(apiHost)
}

func (s *service) follow(p policy) {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.policy = p
}

// refusing refuses the keys with a prefix.
func refusing(prefix string, retryAfter time.Duration) policy {
	return func(c serviceCall) reply {
		return reply{refused: strings.HasPrefix(c.key, prefix), retryAfter: retryAfter}
	}
}

// tokenBucket refuses the calls that are over a rate, and can say when to come back.
func tokenBucket(qps float64, burst int, hints bool) policy {
	limiter := rate.NewLimiter(rate.Limit(qps), burst)
	return func(serviceCall) reply {
		if limiter.Allow() {
			return reply{}
		}
		if !hints {
			return reply{refused: true}
		}
		return reply{refused: true, retryAfter: time.Duration(math.Ceil((1-limiter.Tokens())/qps)) * time.Second}
	}
}

// until serves every call from a time on.
func (p policy) until(end time.Duration) policy {
	return func(c serviceCall) reply {
		if c.at >= end {
			return reply{}
		}
		return p(c)
	}
}

// on serves every call to another host.
func (p policy) on(host string) policy {
	return func(c serviceCall) reply {
		if c.host != host {
			return reply{}
		}
		return p(c)
	}
}

func (s *service) answer(key, host string) (r reply) {
	defer time.Sleep(callTime)
	s.lock.Lock()
	defer s.lock.Unlock()
	c := serviceCall{key: key, host: host, at: s.now()}
	if s.policy != nil {
		r = s.policy(c)
	}
	c.refused = r.refused
	s.calls = append(s.calls, c)
	return r
}

func (s *service) RoundTrip(req *http.Request) (*http.Response, error) {
	r := s.answer(req.URL.Path[1:], req.URL.Host)
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}
	if r.header != nil {
		resp.Header = r.header
	}
	if r.refused {
		resp.StatusCode = http.StatusTooManyRequests
	}
	if r.refused && r.retryAfter > 0 {
		resp.Header.Set("Retry-After", strconv.Itoa(int(r.retryAfter.Seconds())))
	}
	return resp, nil
}

// callHost makes one call for a key, through the service's guard.
func (s *service) callHost(ctx context.Context, key, host string) error {
	direct := func(context.Context) error {
		if r := s.answer(key, host); r.refused {
			return refusal{retryAfter: r.retryAfter, quoted: true}
		}
		return nil
	}
	switch s.guard {
	case unguarded:
		return direct(ctx)
	case viaDo:
		return s.Do(ctx, host, direct)
	}
	resp, err := s.transport.RoundTrip(must(http.NewRequestWithContext(ctx, http.MethodGet, "https://"+host+"/"+key, nil)))
	if err != nil || resp.StatusCode == http.StatusOK {
		return err
	}
	seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After")) // zero if there is none
	return refusal{retryAfter: time.Duration(seconds) * time.Second}
}

// call is work that makes one call.
func (s *service) call(ctx context.Context, key string) error { return s.callHost(ctx, key, apiHost) }

// repeating does w so many times in a row, and stops at the first error.
func repeating(times int, w work) work {
	return func(ctx context.Context, key string) error {
		for range times {
			if err := w(ctx, key); err != nil {
				return err
			}
		}
		return nil
	}
}

// retrying is a client that tries again after the service's own refusals, as soon
// as their Retry-After allows.
func retrying(retries int, w work) work {
	return func(ctx context.Context, key string) error {
		err := w(ctx, key)
		for range retries {
			var r refusal
			if !errors.As(err, &r) {
				break
			}
			time.Sleep(r.retryAfter)
			err = w(ctx, key)
		}
		return err
	}
}

// swallowing is work that keeps its errors to itself, as in a condition.
func swallowing(w work) work {
	return func(ctx context.Context, key string) error {
		_ = w(ctx, key)
		return nil
	}
}

// reached returns the calls that the keys with a prefix made.
func (s *service) reached(prefix string) []serviceCall {
	s.lock.Lock()
	defer s.lock.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c serviceCall) bool { return !strings.HasPrefix(c.key, prefix) })
}

// refusals counts the calls of the keys with a prefix that were refused.
func (s *service) refusals(prefix string) int {
	return len(slices.DeleteFunc(s.reached(prefix), func(c serviceCall) bool { return !c.refused }))
}

// served counts the keys with a prefix that have had a call served.
func (s *service) served(prefix string) int {
	seen := map[string]bool{}
	for _, c := range s.reached(prefix) {
		if !c.refused {
			seen[c.key] = true
		}
	}
	return len(seen)
}

// doneSince counts the keys with a prefix that have succeeded in a run begun at or after a time.
func (r *rig) doneSince(prefix string, since time.Duration) int {
	seen := map[string]bool{}
	for _, x := range r.ran(prefix) {
		if x.ok && x.at >= since {
			seen[x.key] = true
		}
	}
	return len(seen)
}

// finishes gives a loop so many new keys, and checks that all succeed in time.
func (r *rig) finishes(t *testing.T, l *loop, prefix string, n int, within time.Duration) {
	t.Helper()
	l.add(keys(prefix, n)...)
	pass(within)
	equal(t, fmt.Sprintf("%q keys done within %v", prefix, within), r.doneSince(prefix, 0), n)
}

// cases runs a test for each of some named values.
func cases[V any](t *testing.T, all map[string]V, test func(*testing.T, V)) {
	t.Helper()
	for name, v := range all {
		t.Run(name, func(t *testing.T) { test(t, v) })
	}
}

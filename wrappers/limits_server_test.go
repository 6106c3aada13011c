package wrappers_test

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A host with a reserve announces a quota of so many requests in each period, and charges for every method.
const limitQuota, limitQuotaPeriod = 60, time.Minute

// A limitServer answers as a limitPlan says, and keeps the record that the limits are checked against.
type limitServer struct {
	plan  *limitPlan
	began time.Time

	mu       sync.Mutex
	requests []*limitRequest
	inFlight map[*limitHost][]*limitRequest
	seen     map[*limitStep]int
	used     map[limitWindow]int
}

type limitWindow struct {
	host  *limitHost
	reset time.Duration
}

type limitRequest struct {
	step     *limitStep
	arrived  time.Duration
	answered time.Duration // zero if the client left first
	beside   []*limitStep  // the others that were in flight at its host when it arrived

	// The quota that its answer announced, if any.
	remaining int
	reset     time.Duration
}

func newLimitServer(plan *limitPlan) *limitServer {
	return &limitServer{
		plan: plan, began: time.Now(),
		inFlight: map[*limitHost][]*limitRequest{}, seen: map[*limitStep]int{}, used: map[limitWindow]int{},
	}
}

func (s *limitServer) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	id, _, _ := strings.Cut(strings.TrimPrefix(req.URL.Path, root), "-")
	step := s.plan.steps[must(strconv.Atoi(id))]
	r, resp := s.arrive(step)
	resp.Request = req
	select {
	case <-time.After(step.latency):
		s.leave(r, time.Since(s.began))
		return resp, nil
	case <-req.Context().Done():
		s.leave(r, 0)
		return nil, req.Context().Err()
	}
}

func (s *limitServer) arrive(step *limitStep) (*limitRequest, *http.Response) {
	s.mu.Lock()
	defer s.mu.Unlock()
	host, now := step.host, time.Since(s.began)
	r := &limitRequest{step: step, arrived: now}
	for _, other := range s.inFlight[host] {
		r.beside = append(r.beside, other.step)
	}
	s.requests, s.inFlight[host] = append(s.requests, r), append(s.inFlight[host], r)
	s.seen[step]++

	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}
	if host.limits.Reserve > 0 {
		s.charge(r, resp)
	}
	isOut := now >= host.outFrom && now < host.outUntil
	if isOut || s.seen[step] <= step.refusals {
		resp.StatusCode = http.StatusTooManyRequests
		if host.retryAfter > 0 {
			resp.Header.Set("Retry-After", fmt.Sprint(math.Ceil(host.retryAfter.Seconds())))
		}
	}
	return r, resp
}

func (s *limitServer) charge(r *limitRequest, resp *http.Response) {
	r.reset = r.arrived.Truncate(limitQuotaPeriod) + limitQuotaPeriod
	window := limitWindow{r.step.host, r.reset}
	s.used[window]++
	if s.used[window] > limitQuota {
		resp.StatusCode = http.StatusTooManyRequests
	}
	r.remaining = max(limitQuota-s.used[window], 0)
	resp.Header.Set("X-RateLimit-Limit", strconv.Itoa(limitQuota))
	resp.Header.Set("X-RateLimit-Remaining", strconv.Itoa(r.remaining))
	resp.Header.Set("X-RateLimit-Reset", fmt.Sprint(s.began.Add(r.reset).Unix()))
}

func (s *limitServer) leave(r *limitRequest, answered time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.answered = answered
	s.inFlight[r.step.host] = slices.DeleteFunc(s.inFlight[r.step.host], func(other *limitRequest) bool { return other == r })
}

// record returns the requests in the order of their arrival.
func (s *limitServer) record() (requests []limitRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.requests {
		requests = append(requests, *r)
	}
	return requests
}

package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	tags    = 5
	burst   = 20
	latency = 10 * time.Millisecond

	// accountHeader says whose request it is, as a credential would.
	accountHeader = "X-Account"
	// spentRetryAfter is what an account that has used up its quota is told, in seconds.
	spentRetryAfter = "3600"
)

// steps are the requests that it takes to read an image's metadata.
var steps = []string{"/token", "/v2/release/manifests/tag", "/v2/release/blobs/config"}

// registry is an HTTP server on loopback with a token bucket in front.
type registry struct {
	*httptest.Server
	refused atomic.Int64
}

// startRegistry returns a registry that also refuses every request of the spent
// account, if that is not empty.
func startRegistry(qps float64, spent string) *registry {
	r, limiter := &registry{}, rate.NewLimiter(rate.Limit(qps), burst)
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		isSpent := spent != "" && req.Header.Get(accountHeader) == spent
		if isSpent {
			w.Header().Set("Retry-After", spentRetryAfter)
		}
		allowed := !isSpent && limiter.Allow()
		time.Sleep(latency)
		if !allowed {
			r.refused.Add(1)
			http.Error(w, "toomanyrequests", http.StatusTooManyRequests)
		}
	}))
	return r
}

// lookUp reads an image's metadata, and flattens errors as registry clients do.
func (r *registry) lookUp(ctx context.Context, client *http.Client, image, account string) (string, error) {
	for _, step := range steps {
		if err := get(ctx, client, r.URL+step, account); err != nil {
			return "", fmt.Errorf("failed to look up release image %s: %v", image, err)
		}
	}
	return "metadata of " + image, nil
}

func get(ctx context.Context, client *http.Client, url, account string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	req.Header.Set(accountHeader, account)
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s", body)
	}
	return err
}

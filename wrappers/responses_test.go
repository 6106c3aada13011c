package wrappers_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// labelledResponse is a response at the start of virtual time. If it is a refusal,
// the key's next request must come between NotBefore and By.
type labelledResponse struct {
	Name, Method, Path, Body string
	Status                   int
	Headers                  map[string]string
	Refusal                  bool
	NotBefore                string `json:"not_before"`
	By                       string
}

// TestResponseCorpus checks files of labelled responses, one JSON object a line:
// the repository's own, which is model-labelled, and any that RESPONSE_CORPUS names.
func TestResponseCorpus(t *testing.T) {
	files := map[string]string{"own": "testdata/responses.jsonl"}
	if path := os.Getenv("RESPONSE_CORPUS"); path != "" {
		files["external"] = path
	}
	for name, path := range files {
		data, err := os.ReadFile(path)
		if err != nil || len(data) == 0 {
			t.Fatalf("%s is missing or empty: %v", path, err)
		}
		for line := range strings.Lines(string(data)) {
			var c labelledResponse
			if err := json.Unmarshal([]byte(line), &c); err != nil {
				t.Fatalf("%s: %v", path, err)
			}
			t.Run(name+"/"+c.Name, func(t *testing.T) { once(t, throttle.Options{}, c.check) })
		}
	}
}

// check gives one key the response once and 200 after that. Its reconciler
// swallows every error, so only the transport can bring the key back.
func (c labelledResponse) check(t *testing.T, r *rig) {
	requests := make(chan time.Duration, 100)
	bodies := make(chan string, cap(requests))
	client := &http.Client{Transport: wrappers.Transport(r.Throttle, roundTripper(func(*http.Request) (*http.Response, error) {
		resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}
		if len(requests) == 0 {
			resp.StatusCode = c.Status
			resp.Body = io.NopCloser(strings.NewReader(c.Body))
			for key, value := range c.Headers {
				resp.Header.Set(key, value)
			}
		}
		requests <- r.now()
		return resp, nil
	}))}
	r.start("c", 1, func(ctx context.Context, _ string) error {
		if resp, err := client.Do(must(http.NewRequestWithContext(ctx, c.Method, "https://api.test"+c.Path, nil))); err == nil {
			bodies <- string(must(io.ReadAll(resp.Body)))
			_ = resp.Body.Close()
		}
		return nil
	}).add("key")
	pass(3 * time.Hour)

	equal(t, "body", <-bodies, c.Body)
	if !c.Refusal {
		equal(t, "runs", len(r.ran("key")), 1)
		return
	}
	if len(requests) != 2 {
		t.Fatalf("got %d requests, want 2", len(requests))
	}
	first := <-requests
	between(t, "time to the next request", <-requests-first, must(time.ParseDuration(c.NotBefore)), must(time.ParseDuration(c.By)))
}

package services

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
)

func TestNoClientRetriesAHeldRequest(t *testing.T) {
	for name, client := range map[string]func(http.RoundTripper) call{
		"aws-sdk-go-v2": awsSDK, "azcore": azureSDK, "client-go": kubernetesClient, "go-containerregistry": pullConfig, "go-github": goGitHub,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tries, began := 0, time.Now()
				err := client(roundTripper(func(*http.Request) (*http.Response, error) {
					tries++
					return nil, &breaker.RefusedError{Upstream: "a.test"}
				}))(t.Context(), keys("a", "item", 1)[0])
				if tries != 1 || time.Since(began) != 0 {
					t.Errorf("%d tries in %v", tries, time.Since(began))
				}
				if got := breaker.Classify(err); got != (breaker.Signal{Throttled: true, Local: true, Upstream: "a.test"}) {
					t.Errorf("Classify(%q) = %+v", err, got)
				}
			})
		})
	}
}

func TestAnOutageCostsAnSDKNoRetriesAndNoErrorLines(t *testing.T) {
	const outage = time.Minute
	for _, s := range []scenario{awsScenarios[0], azureScenario} {
		t.Run(s.name, func(t *testing.T) {
			healthy := s.service
			s.keys = keys("a", "item", 100)
			s.service = func() model {
				serve, back := healthy(), time.Now().Add(outage)
				return func(w http.ResponseWriter, r *http.Request) bool {
					if left := time.Until(back); left > 0 {
						set(w, "Retry-After", seconds(left))
						return serveOr429(w, false, "")
					}
					return serve(w, r)
				}
			}
			r := run(s, withTransport)
			ended := 0
			for _, err := range r.errs {
				if breaker.Classify(err).Local {
					ended++
				}
			}
			if r.took > 2*outage || r.refusals == 0 || r.errorLines != 0 || r.held != ended {
				t.Errorf("%v, %d error lines, and %d requests held in %d reconciles", r, r.errorLines, r.held, ended)
			}
		})
	}
}

// azcore's errors keep the whole response, so Classify sees all that Transport does.
func TestClassifyAndTransportAgreeOnAnSDKsError(t *testing.T) {
	for _, c := range []struct {
		why    string
		status int
		header http.Header
		wait   time.Duration
	}{
		{"503 with Retry-After", 503, http.Header{"Retry-After": {"90"}}, 90 * time.Second},
		{"a skewed Date", 429, http.Header{"Date": {"Sat, 01 Jan 2000 07:00:00 GMT"}, "Retry-After": {"Sat, 01 Jan 2000 07:02:00 GMT"}}, 2 * time.Minute},
		{"a spent policy", 429, http.Header{"Ratelimit": {`"a";r=0;t=50`}}, 50 * time.Second},
		{"a bare window", 403, http.Header{"Ratelimit-Limit": {"100;w=21600"}, "Ratelimit-Remaining": {"0;w=21600"}}, 0},
	} {
		t.Run(c.why, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var reading httplimit.Reading
				err := azureSDK(roundTripper(func(req *http.Request) (*http.Response, error) {
					resp := &http.Response{StatusCode: c.status, Header: c.header, Body: http.NoBody, Request: req}
					reading = httplimit.Read(resp, time.Now())
					return resp, nil
				}))(t.Context(), keys("a", "item", 1)[0])
				signal := breaker.Classify(err)
				if !reading.Refused || reading.RetryAfter != c.wait || signal != (breaker.Signal{Throttled: true, RetryAfter: c.wait}) {
					t.Errorf("the response reads %+v and the error %+v, want a refusal for %v", reading, signal, c.wait)
				}
			})
		})
	}
}
